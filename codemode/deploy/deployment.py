"""A named executor on one daemon: its container, the relay that publishes its port, and the socket between them."""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from http import HTTPStatus
from pathlib import Path

from docker.errors import APIError, NotFound
from docker.models.containers import Container

from codemode.deploy import containers, hardening
from codemode.deploy.engine import DockerError, attempting
from codemode.deploy.settings import DockerSettings
from codemode.deploy.status import Status, read_status
from docker import DockerClient
from executor_sidecar.settings.container import SETTINGS_DIRECTORY
from executor_sidecar.settings.executor import ExecutorSettings

_NAME, _PROJECT, _FINGERPRINT = "codemode.name", "codemode.project", "codemode.fingerprint"
_NEXT = "-next"  # Marks a container until it has proved that it can replace the present one.
_PORT_TAKEN = re.compile("port is already allocated|address already in use|ports are not available", re.IGNORECASE)


class Deployment:
    """One named executor on a Docker daemon, with its relay."""

    def __init__(self, client: DockerClient, name: str) -> None:
        self.name = name
        self._client = client
        self._volume = f"{name}-socket"
        self._names = (name, f"{name}-relay")

    def start(self, docker: DockerSettings, executor: ExecutorSettings) -> bool:
        """Have a healthy executor with these settings. Returns False if there was one already.

        One with other settings or another image is replaced once its scripts have finished. If the new one
        can't start, all is put back as it was.
        """
        with attempting(f"start {self.name}"):
            archive = containers.settings_archive(executor)
            image, daemon = containers.image_id(self._client, docker.image), self._client.info()
            specs = [
                hardening.executor_spec(image, self._volume, docker, executor, daemon),
                hardening.relay_spec(image, self._volume, str(docker.publish_host), executor.sidecar_port, daemon),
            ]
            fingerprint = hashlib.sha256(json.dumps(specs).encode() + archive).hexdigest()
            labels = {_NAME: self.name, _PROJECT: str(docker.config_file), _FINGERPRINT: fingerprint}
            present = self._present()
            self.refuse_other_project(docker)
            for leftover in self._present(leftovers=True)[len(present) :]:
                containers.remove(leftover)
            try:
                if [container.labels[_FINGERPRINT] for container in present] == [fingerprint] * 2:
                    return self._resume(present)
                self._replace(present, [spec | {"Labels": labels} for spec in specs], archive)
            except APIError as error:
                if _PORT_TAKEN.search(str(error)):
                    raise DockerError(
                        f"port {executor.sidecar_port} is taken on {docker.publish_host}; "
                        "free it, or choose another with --port or executor.sidecar_port"
                    ) from None
                raise
            return True

    def status(self) -> Status:
        with attempting(f"inspect {self.name}"):
            return read_status(self.name, *map(self._find, self._names))

    def stop(self, timeout: int | None = None) -> bool:
        """Let running scripts finish, for `timeout` seconds at most. Returns False if nothing was running."""
        with attempting(f"stop {self.name}"):
            running = _running(self._present(leftovers=True))
            _stop(running, timeout)
            return bool(running)

    def remove(self) -> bool:
        """Stop, and remove the containers and their volumes. The image stays. Returns False if there were none."""
        with attempting(f"remove {self.name}"):
            present = self._present(leftovers=True)
            _stop(_running(present))
            for container in present:
                containers.remove(container)
            self._remove_volume()
            return bool(present)

    def logs(self, *, follow: bool = False, tail: int | None = None) -> Iterator[bytes]:
        with attempting(f"read the log of {self.name}"):
            if (executor := self._find(self.name)) is None:
                raise DockerError(f"there is no executor named {self.name}; start it with `codemode docker start`")
            yield from executor.logs(stream=True, follow=follow, tail="all" if tail is None else tail)

    def _resume(self, present: list[Container]) -> bool:
        executor = present[0]
        if executor.status == "restarting" or (executor.status == "running" and executor.health == "unhealthy"):
            _stop([executor], timeout=0)
            executor.reload()
        for container in present:
            if container.status == "paused":
                container.unpause()
        stopped = [container for container in present if container not in _running(present)]
        with ExitStack() as on_failure:
            on_failure.callback(_stop, stopped)
            _start(*present)
            on_failure.pop_all()
        return bool(stopped)

    def _replace(self, old: list[Container], specs: list[hardening.Spec], archive: bytes) -> None:
        with ExitStack() as on_failure:
            if not old:
                on_failure.callback(self._remove_volume)
            displaced: list[Container] = []
            on_failure.callback(_put_back, displaced)
            self._client.volumes.create(self._volume, labels={_NAME: self.name})
            new = []
            for name, spec in zip(self._names, specs, strict=True):
                new.append(containers.create(self._client, name + _NEXT, spec))
                on_failure.callback(containers.remove, new[-1])
            new[0].put_archive(SETTINGS_DIRECTORY, archive)
            displaced += _running(old)
            _stop(displaced)
            _start(*new)
            on_failure.pop_all()
        for container in old:
            containers.remove(container)
        for container, name in zip(new, self._names, strict=True):
            container.rename(name)

    def _present(self, *, leftovers: bool = False) -> list[Container]:
        """The executor comes first. Leftovers are those of a start that was killed."""
        names = [*self._names, *(name + _NEXT for name in self._names if leftovers)]
        return [container for container in map(self._find, names) if container]

    def _find(self, name: str) -> Container | None:
        found = containers.find(self._client, name)
        if found and found.labels.get(_NAME) != self.name:
            raise DockerError(f"the container {name} wasn't made by `codemode docker start`; choose another --name")
        return found

    def refuse_other_project(self, docker: DockerSettings) -> None:
        """Raise if containers of this name belong to another project."""
        with attempting(f"inspect {self.name}"):
            owners = {Path(container.labels[_PROJECT]) for container in self._present()}
        for owner in owners:
            if os.path.exists(owner) and owner.resolve().parent != docker.config_file.resolve().parent:
                raise DockerError(
                    f"{self.name} belongs to the project in {owner.parent}; choose another docker.name and port, "
                    f"or remove it with `codemode docker remove --name {self.name}`"
                )

    def _remove_volume(self) -> None:
        try:
            volume = self._client.volumes.get(self._volume)
            if (volume.attrs.get("Labels") or {}).get(_NAME) == self.name:
                volume.remove()
        except APIError as error:
            # An application that still mounts it keeps it, and finds the next executor there.
            if not isinstance(error, NotFound) and error.status_code != HTTPStatus.CONFLICT:
                raise


def _running(group: list[Container]) -> list[Container]:
    return [container for container in group if container.status in ("running", "restarting", "paused")]


def _start(executor: Container, relay: Container) -> None:
    relay.start()  # First, so that a taken port is found at once.
    executor.start()
    containers.wait_until_healthy(executor)
    containers.wait_for_event(relay, "relaying")


def _stop(group: list[Container], timeout: int | None = None) -> None:
    """In order: the relay must outlast the executor's last results."""
    for container in group:
        container.stop(timeout=container.attrs["Config"].get("StopTimeout", 10) if timeout is None else timeout)


def _put_back(group: list[Container]) -> None:
    with suppress(APIError, DockerError, OSError):  # The first failure is the one to report.
        _stop(group)  # After an interrupt one may still be draining, and starting that would do nothing.
        for container in group:
            container.start()
        if group[1:]:
            _start(*group)
