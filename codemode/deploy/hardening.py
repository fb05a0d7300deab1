"""What each container may do. docker/docker-compose.yml says the same for Compose, and a test compares them."""

import json
import math
from typing import Any

from codemode.deploy.settings import DockerSettings
from codemode.errors import ConfigError
from executor_sidecar.settings import container
from executor_sidecar.settings.executor import MIB, ExecutorSettings

# These are the bodies of the Engine API's request to create a container.
Spec = dict[str, Any]

_NO_NEW_PRIVILEGES = "no-new-privileges:true"
_DRAIN_MARGIN_SECONDS = 10


def stop_seconds(executor: ExecutorSettings) -> int:
    """Long enough for any script to finish."""
    return math.ceil(executor.max_timeout) + _DRAIN_MARGIN_SECONDS


def executor_spec(
    image: str, volume: str | None, docker: DockerSettings, executor: ExecutorSettings, cores: int
) -> Spec:
    """Without a `volume` to share, the socket is reached through `docker exec` alone."""
    spec = _hardened(image, docker.memory_bytes, min(docker.cpus, cores), docker.pids)
    spec["StopTimeout"] = stop_seconds(executor)
    spec["HostConfig"] |= {
        "NetworkMode": "none",
        "Runtime": docker.runtime or "",
        "SecurityOpt": [_NO_NEW_PRIVILEGES, *_seccomp_option(docker)],
        "Tmpfs": {"/tmp": f"rw,noexec,nosuid,nodev,mode=1777,size={docker.tmpfs_bytes}"},
        # Unnamed volumes go with the container. The settings belong to root, so the executor can only read them.
        "Mounts": [
            {"Type": "volume", "Target": container.SETTINGS_DIRECTORY},
            {"Type": "volume", "Target": container.LIBRARY_DIRECTORY},
            {"Type": "volume", "Target": container.SOCKET_DIRECTORY, "Source": volume or ""},
        ],
    }
    return spec


def relay_spec(image: str, volume: str, host: str, port: int) -> Spec:
    inner = f"{container.RELAY_PORT}/tcp"
    spec = _hardened(image, 256 * MIB, cpus=1, pids=4096)
    spec |= {
        "Cmd": ["python", "-m", "executor_sidecar.container.relay"],
        "Healthcheck": {"Test": ["NONE"]},
        "ExposedPorts": {inner: {}},
    }
    spec["HostConfig"] |= {
        "NetworkMode": "bridge",
        "PortBindings": {inner: [{"HostIp": host, "HostPort": str(port or "")}]},
        "Mounts": [{"Type": "volume", "Target": container.SOCKET_DIRECTORY, "Source": volume, "ReadOnly": True}],
    }
    return spec


def _hardened(image: str, memory: int, cpus: float, pids: int) -> Spec:
    return {
        "Image": image,
        "User": f"{container.USER_ID}:{container.USER_ID}",
        "HostConfig": {
            "ReadonlyRootfs": True,
            "CapDrop": ["ALL"],
            "SecurityOpt": [_NO_NEW_PRIVILEGES],
            "Init": True,
            "Memory": memory,
            "MemorySwap": memory,
            "NanoCpus": round(cpus * 1e9),
            "PidsLimit": pids,
            "RestartPolicy": {"Name": "unless-stopped"},
            "LogConfig": {"Type": "json-file", "Config": {"max-size": "10m", "max-file": "3"}},
        },
    }


def _seccomp_option(docker: DockerSettings) -> list[str]:
    """The API takes the profile itself, since the daemon may be on another machine."""
    if (path := docker.seccomp_profile_file) is None:
        return []
    try:
        return [f"seccomp={json.dumps(json.loads(path.read_bytes()))}"]
    except (OSError, ValueError) as error:
        raise ConfigError(f"seccomp_profile_file: can't read {path} as JSON: {error}") from None
