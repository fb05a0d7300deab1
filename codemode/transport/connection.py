"""A client's way to its executor: made on first use, made anew after a failure, shared by all its runs."""

from __future__ import annotations

import os
import threading
from typing import TYPE_CHECKING, cast

from codemode._util.addresses import Address
from codemode.config import ClientConfig
from codemode.errors import CodemodeError, ConfigError
from codemode.transport.embedded import EmbeddedExecutor
from codemode.transport.link import FailedLink, Link

# gRPC is imported late: an embedded executor starts while it loads, and a client that a
# pre-forking server has made but not used leaves it untouched.
if TYPE_CHECKING:
    from codemode.transport.remote import Remote
    from codemode.transport.remote_link import RemoteLink
    from executor_sidecar.wire.messages import Description

_grpc_user: int | None = None  # The process that first used gRPC.


class Connection:
    """It starts or dials nothing until it is used."""

    def __init__(self, config: ClientConfig, *, embedded: bool, confined: bool = True) -> None:
        if embedded and config.require_remote:
            raise ConfigError("require_remote forbids the embedded executor; set executor_url and use from_env()")
        self._config = config
        self._remote = None if embedded else Address.parse(config.executor_url or "")
        self._confined = confined
        self.is_remote = not embedded
        self.name = "the embedded executor" if embedded else f"the executor at {config.executor_url}"
        self._lock = threading.Lock()
        self._embedded: EmbeddedExecutor | None = None
        self._executor: Remote | None = None
        self._closed = False

    @property
    def is_open(self) -> bool:
        return bool(self._executor and self._executor.is_open)

    def open(self, *, session: bool) -> Link:
        """A link for one run, or for a session's steps. This neither waits nor raises: a failure arrives as Lost."""
        try:
            return self._reach().open(session=session)
        except CodemodeError as error:
            return FailedLink(error)

    def put_back(self, link: Link) -> None:
        """Take back the link of a run that has finished. It isn't used again, though what lies below it may be."""
        if self._executor:
            self._executor.put_back(cast("RemoteLink", link))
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
        if _grpc_user not in (None, os.getpid()):
            return
        with self._lock:
            self._closed = True
            self._let_go()

    def _let_go(self) -> None:
        if self._executor:
            self._executor.close()
        if self._embedded:
            self._embedded.close()
        self._executor = self._embedded = None

    def _reach(self) -> Remote:
        global _grpc_user
        refuse_after_fork()
        with self._lock:
            if self._closed:
                raise CodemodeError("the client was closed")
            if not (self._remote or (self._embedded and self._embedded.alive())):
                if self._embedded:  # Its links end by themselves, in a way that lets their runs try again.
                    self._embedded.close()
                self._executor = self._embedded = None
                self._embedded = EmbeddedExecutor(self._config, confined=self._confined)
            if self._executor is None:
                from codemode.transport.remote import Remote

                _grpc_user = os.getpid()
                if child := self._embedded:
                    self._executor = Remote(child.address, self._config, self.name, child.wait_until_ready)
                else:
                    self._executor = Remote(cast(Address, self._remote), self._config, self.name)
            return self._executor


def refuse_after_fork() -> None:
    if _grpc_user not in (None, os.getpid()):
        raise CodemodeError(
            "this process was forked after a Codemode client had connected, and gRPC doesn't survive that. "
            "Run nothing before the fork (making the client is fine), or start processes with 'spawn'"
        )
