"""What each container may do. docker/docker-compose.yml says the same for Compose, and a test compares them."""

import json
import math
from collections.abc import Mapping
from typing import Any

from codemode.deploy.settings import DockerSettings
from codemode.errors import ConfigError
from executor_sidecar.settings import container
from executor_sidecar.settings.executor import MIB, ExecutorSettings

# These are the bodies of the Engine API's request to create a container.
Spec = dict[str, Any]

_NO_NEW_PRIVILEGES = "no-new-privileges:true"
_DRAIN_MARGIN_SECONDS = 10
_LIMITS = {"CpuCfsQuota": "CPUs", "MemoryLimit": "memory", "PidsLimit": "pids"}
_DELEGATE = (
    "Rootless Docker needs cgroup v2 and delegation: run `sudo systemctl edit user@.service`, add "
    "`Delegate=cpu cpuset io memory pids` under `[Service]`, and log in again"
)


def stop_seconds(executor: ExecutorSettings) -> int:
    """Long enough for any script to finish."""
    return math.ceil(executor.max_timeout) + _DRAIN_MARGIN_SECONDS


def executor_spec(
    image: str, volume: str | None, docker: DockerSettings, executor: ExecutorSettings, daemon: Mapping[str, Any]
) -> Spec:
    """Without a `volume` to share, the socket is reached through `docker exec` alone. `daemon` is its `docker info`."""
    spec = _hardened(image, docker.memory_bytes, _cpus(docker.cpus, daemon), docker.pids)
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


def relay_spec(image: str, volume: str, host: str, port: int, daemon: Mapping[str, Any]) -> Spec:
    """The container that publishes a port for the executor, which has no network itself."""
    inner = f"{container.RELAY_PORT}/tcp"
    spec = _hardened(image, 256 * MIB, _cpus(1, daemon), pids=4096)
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


def missing_limits(daemon: Mapping[str, Any]) -> str:
    """What to tell someone whose daemon can't apply some of a container's limits. Empty if it can apply all."""
    missing = " or ".join(limit for key, limit in _LIMITS.items() if daemon.get(key) is False)
    is_rootless = "name=rootless" in (daemon.get("SecurityOptions") or ())
    remedy = _DELEGATE if is_rootless else "It needs a kernel with those cgroup controllers"
    return missing and f"this Docker daemon can't limit a container's {missing}. {remedy}"


def _cpus(wanted: float, daemon: Mapping[str, Any]) -> float:
    """A daemon skips the other limits that it can't apply, but refuses a container that asks for this one."""
    return 0 if daemon.get("CpuCfsQuota") is False else min(wanted, daemon["NCPU"])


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
