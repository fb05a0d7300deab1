"""What is really in force, read back from Docker and from the running executor."""

import re
from dataclasses import dataclass, field
from typing import Any

from docker.models.containers import Container

from codemode.deploy import containers
from executor_sidecar.settings.container import RELAY_PORT


@dataclass(frozen=True)
class Status:
    """`codemode docker status --json` prints this, so fields are only ever added."""

    name: str
    state: str
    """healthy, starting, draining, unhealthy, unreachable (the relay is down), stopped or missing."""
    image: str | None = None
    url: str | None = None
    container: dict[str, Any] | None = None
    isolation: dict[str, Any] | None = None
    authentication: dict[str, bool] | None = None
    python: str | None = None
    javascript: bool | None = None
    load: dict[str, int] | None = None
    packages: dict[str, str] = field(default_factory=dict)

    @property
    def healthy(self) -> bool:
        return self.state == "healthy"


def read_status(name: str, executor: Container | None, relay: Container | None) -> Status:
    if executor is None:
        return Status(name, "missing")
    image = executor.image
    known: dict[str, Any] = {
        "image": next(iter(image.tags), image.short_id) if image else None,
        "container": _limits(executor),
    }
    if executor.status != "running":
        return Status(name, "unhealthy" if executor.status in ("restarting", "paused") else "stopped", **known)
    if (answer := containers.probe(executor)) is None:
        return Status(name, "starting" if executor.health == "starting" else "unhealthy", **known)
    url = _url(relay, answer["tls"])
    idle = "draining" if answer.get("draining", True) else "unhealthy"  # An older image stops serving only to drain.
    return Status(
        name,
        ("healthy" if url else "unreachable") if answer["serving"] else idle,
        url=url,
        isolation={
            "level": "per-run" if answer["landlock_abi"] else "single-tenant",
            "landlock_abi": answer["landlock_abi"],
            "seccomp": answer["seccomp"],
        },
        authentication={method: answer[method] for method in ("tls", "client_certificates", "api_key")},
        python=answer["python"],
        javascript=answer["javascript"],
        load=answer["load"],
        packages=answer["packages"],
        **known,
    )


def _limits(executor: Container) -> dict[str, Any]:
    host = executor.attrs["HostConfig"]
    tmpfs = re.search(r"size=(\d+)", host["Tmpfs"]["/tmp"])
    return {
        # `docker network connect` changes this one after the start.
        "network": ",".join(executor.attrs["NetworkSettings"]["Networks"]) or "none",
        "read_only": host["ReadonlyRootfs"],
        "user": executor.attrs["Config"]["User"],
        "capabilities_dropped": host["CapDrop"] == ["ALL"] and not host["CapAdd"],
        "no_new_privileges": any(option.startswith("no-new-privileges") for option in host["SecurityOpt"]),
        "runtime": host["Runtime"],
        # Docker clears a limit that the kernel can't enforce.
        "memory_bytes": host["Memory"] or None,
        "cpus": host["NanoCpus"] / 1e9 or None,
        "pids": host["PidsLimit"] or None,
        "tmpfs_bytes": int(tmpfs[1]) if tmpfs else None,
    }


def _url(relay: Container | None, tls: bool) -> str | None:
    bindings = relay.ports.get(f"{RELAY_PORT}/tcp") if relay and relay.status == "running" else None
    if not bindings:
        return None
    host, port = bindings[0]["HostIp"], bindings[0]["HostPort"]
    return f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"
