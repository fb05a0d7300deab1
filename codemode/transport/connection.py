"""A client's way to its executor: made on first use, made anew after a failure, shared by all its runs."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any, Protocol

from codemode._util.addresses import Address
from codemode._util.locks import fork_safe_lock
from codemode.config import ClientConfig
from codemode.errors import CodemodeError, ConfigError, SandboxUnavailableError
from codemode.transport.link import FailedLink, Link

if TYPE_CHECKING:
    from executor_sidecar.wire.messages import Description

_DOCKER_ROUTE = "Run the executor in Docker instead: codemode init && codemode docker build && codemode docker start"
_grpc_user: int | None = None  # The process that first used gRPC.
_starting = fork_safe_lock()


class Executor(Protocol):
    """The embedded executor, or a remote one. Connection describes each method."""

    @property
    def is_open(self) -> bool: ...
    def open(self, *, session: bool) -> Link: ...
    def put_back(self, link: Any) -> None: ...
    def describe(self, timeout: float | None = None) -> Description: ...
    def is_healthy(self) -> bool: ...
    def close(self) -> None: ...


class Connection:
    """It starts or dials nothing until it is used."""

    def __init__(self, config: ClientConfig, *, embedded: bool, confined: bool = True) -> None:
        if embedded and config.require_remote:
            raise ConfigError("require_remote forbids the embedded executor; set executor_url and use from_env()")
        self._config = config
        self._address = None if embedded else Address.parse(config.executor_url or "")
        self._confined = confined
        self.is_remote = not embedded
        self.name = "the embedded executor" if embedded else f"the executor at {config.executor_url}"
        self._executor: Executor | None = None
        self._closed = False

    @property
    def is_open(self) -> bool:
        """Whether it has an executor that it takes to be working."""
        return bool((executor := self._executor) and executor.is_open)

    def open(self, *, session: bool) -> Link:
        """A link for one run, or for a session's steps. This neither waits nor raises: a failure arrives as Lost."""
        try:
            return self._reach().open(session=session)
        except CodemodeError as error:
            return FailedLink(error)

    def put_back(self, link: Link) -> None:
        """Take back the link of a run that has finished. It isn't used again, though what lies below it may be."""
        if executor := self._executor:
            executor.put_back(link)
        else:
            link.close()

    def describe(self, timeout: float | None = None) -> Description:
        """Ask the executor about itself, once. Raises what a run would."""
        return self._reach().describe(timeout)

    def is_serving(self) -> bool:
        """Whether the executor accepts this client, and can start runs."""
        try:
            self.describe()
            return self._reach().is_healthy()
        except CodemodeError:
            return False

    def close(self) -> None:
        """End its runs and sessions, and an embedded executor's processes."""
        # It takes no lock, as a finalizer may call it on a thread that holds one.
        self._closed = True
        executor, self._executor = self._executor, None
        if executor and not (self.is_remote and _was_forked_from_grpc()):
            executor.close()

    def _reach(self) -> Executor:
        if self.is_remote:
            _refuse_after_fork()
        if (executor := self._executor) and (self.is_remote or executor.is_open):
            return executor
        with _starting:
            if self._executor is executor and not self._closed:
                made = self._dial(self._address) if self._address else self._start_embedded()
                if self._executor is executor:
                    self._executor = made
                else:  # A lock that was made before gevent patched this process lets other greenlets in.
                    executor = made
            current = self._executor
        if executor:  # Its links have ended by themselves, in a way that lets their runs try again.
            executor.close()
        if self._closed or current is None:
            self.close()
            raise CodemodeError("the client was closed")
        return current

    def _dial(self, address: Address) -> Executor:
        # gRPC is imported late, so that a client that a pre-forking server has made but not used leaves it untouched.
        from codemode.transport.remote import Remote

        global _grpc_user
        _grpc_user = os.getpid()
        return Remote(address, self._config, self.name)

    def _start_embedded(self) -> Executor:
        if sys.platform != "linux":
            raise SandboxUnavailableError(f"the sandbox needs Linux, and this is {sys.platform}. {_DOCKER_ROUTE}")
        from codemode.transport.embedded import EmbeddedExecutor  # Its modules exist only on Linux.

        return EmbeddedExecutor(self._config, confined=self._confined, advice=_DOCKER_ROUTE)


def _was_forked_from_grpc() -> bool:
    return _grpc_user not in (None, os.getpid())


def _refuse_after_fork() -> None:
    """Raise if this process can't use gRPC."""
    if _was_forked_from_grpc():
        raise CodemodeError(
            "this process was forked after a Codemode client had connected to a remote executor, and gRPC doesn't "
            "survive that. Run nothing before the fork (making the client is fine), or start processes with 'spawn'"
        )
