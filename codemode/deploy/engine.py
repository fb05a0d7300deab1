"""Reaching a Docker daemon, and what its failures mean."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from docker.context import ContextAPI
from docker.errors import APIError, DockerException

import docker
from codemode.errors import CodemodeError
from docker import DockerClient

_TIMEOUT_SECONDS = 300  # Making a container can take minutes on a busy daemon.


class DockerError(CodemodeError):
    """Docker can't do what was asked; the message names the remedy."""


def connect(base_url: str | None = None) -> DockerClient:
    """A client of the daemon at this URL, or else of the one that the `docker` command would use."""
    host = base_url or os.environ.get("DOCKER_HOST")
    try:
        if host:  # DOCKER_CERT_PATH and DOCKER_TLS_VERIFY apply to both.
            return docker.from_env(environment={**os.environ, "DOCKER_HOST": host}, timeout=_TIMEOUT_SECONDS)
        context = ContextAPI.get_context(os.environ.get("DOCKER_CONTEXT"))
        if context is None:
            raise DockerError("the current Docker context doesn't exist; choose one with `docker context use`")
        host = context.Host
        return DockerClient(host, tls=context.TLSConfig or False, timeout=_TIMEOUT_SECONDS)
    except (DockerException, OSError, ValueError) as error:
        cause = _root_cause(error)
        remedy = (
            "add this user to the group `docker`, and log in again"
            if isinstance(cause, PermissionError)
            else "start Docker, or set DOCKER_HOST to where it runs"
        )
        reason = getattr(cause, "strerror", None) or cause
        raise DockerError(f"can't reach the Docker daemon at {host}: {reason}; {remedy}") from None


@contextmanager
def attempting(action: str) -> Iterator[None]:
    """Turn the SDK's errors into one line that begins "can't <action>"."""
    try:
        yield
    except APIError as error:
        raise DockerError(f"can't {action}: {error.explanation or error}") from None
    except (DockerException, OSError) as error:  # The errors of requests are OSErrors.
        raise DockerError(f"can't {action}: {_root_cause(error)}") from None


def _root_cause(error: BaseException) -> BaseException:
    while earlier := error.__cause__ or error.__context__:
        error = earlier
    return error
