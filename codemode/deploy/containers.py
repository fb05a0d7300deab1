"""Making one of our containers, and waiting until it works."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

from docker.errors import APIError, ImageNotFound, NotFound
from docker.models.containers import Container

from codemode.deploy import assets
from codemode.deploy.engine import DockerError
from codemode.deploy.hardening import Spec
from codemode.deploy.images import IMAGE_LABEL
from codemode.errors import ConfigError
from docker import DockerClient
from executor_sidecar.settings import container as layout
from executor_sidecar.settings.executor import ExecutorSettings
from executor_sidecar.settings.loading import SettingsError

_START_SECONDS = 120
_POLL_SECONDS = 0.1


def image_id(client: DockerClient, image: str) -> str:
    try:
        found = client.images.get(image)
    except ImageNotFound:
        raise DockerError(f"there is no image {image}; make it with `codemode docker build`") from None
    if IMAGE_LABEL not in found.labels:
        raise DockerError(
            f"{image} isn't an executor's image; make one with `codemode docker build --base-image {image}`"
        )
    return str(found.id)


def settings_archive(settings: ExecutorSettings) -> bytes:
    """The executor's settings as a tar archive, for copying into its container."""
    try:
        return assets.archive(layout.settings_files(settings), mode=0o440, group=layout.USER_ID)
    except SettingsError as error:
        raise ConfigError(str(error)) from None


def find(client: DockerClient, name: str) -> Container | None:
    """The container with exactly this name."""
    with suppress(NotFound):
        found = client.containers.get(name)
        return found if found.name == name else None  # The daemon also takes a name for the start of an id.
    return None


def create(client: DockerClient, name: str, spec: Spec) -> Container:
    created = client.api.create_container_from_config(spec, name)  # type: ignore[no-untyped-call]
    return client.containers.get(created["Id"])


def remove(container: Container) -> None:
    with suppress(NotFound):
        container.remove(v=True, force=True)


def probe(executor: Container) -> dict[str, Any] | None:
    """What the executor says of itself now; None if it doesn't answer."""
    with suppress(APIError, ValueError):
        output: Any = executor.exec_run(["python", "-m", "executor_sidecar.container.probe"], stderr=False).output
        return dict(json.loads(output))
    return None


def wait_until_healthy(executor: Container) -> None:
    """For Docker's own verdict, which is what `docker ps` and other tools go by."""
    for _ in _while_starting(executor):
        if executor.health == "healthy":
            return


def wait_for_event(container: Container, event: str) -> None:
    """For a line in the log of this start of the container."""
    for _ in _while_starting(container):
        if any(line.get("event") == event for line in _log_of_this_start(container)):
            return


def wait_until_answering(executor: Container) -> None:
    for _ in _while_starting(executor):
        if probe(executor):
            return


def _while_starting(container: Container) -> Iterator[None]:
    container.reload()
    restarts, deadline = container.attrs["RestartCount"], time.monotonic() + _START_SECONDS
    while container.status == "running" and container.attrs["RestartCount"] == restarts:
        if time.monotonic() > deadline:
            raise DockerError(f"{container.name} wasn't healthy after {_START_SECONDS} s: {_last_words(container)}")
        yield
        time.sleep(_POLL_SECONDS)
        container.reload()
    if container.attrs["State"]["OOMKilled"]:
        raise DockerError("the executor can't start in so little memory; raise docker.memory_bytes")
    raise DockerError(f"the executor can't start: {_last_words(container)}")


def _log_of_this_start(container: Container) -> Iterator[dict[str, Any]]:
    started = datetime.fromisoformat(container.attrs["State"]["StartedAt"]).timestamp()
    return _events(container.logs(since=started))


def _last_words(container: Container) -> str:
    log = container.logs(tail=20)
    reasons = [line["reason"] for line in _events(log) if line.get("event") == "cannot_start"]
    return str(reasons[-1]) if reasons else log.decode(errors="replace").strip().rpartition("\n")[2] or "no log"


def _events(log: bytes) -> Iterator[dict[str, Any]]:
    for line in log.splitlines():
        with suppress(ValueError, TypeError):
            yield dict(json.loads(line))
