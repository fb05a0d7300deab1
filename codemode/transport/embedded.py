"""The embedded executor: a supervisor process, and links that talk to its workers directly. It uses no gRPC."""

from __future__ import annotations

import _thread
import logging
import os
import select
import signal
import subprocess
import tempfile
import threading
from collections import deque
from contextlib import suppress
from typing import cast
from weakref import WeakSet

from codemode._util.logs import Log, logger
from codemode.config import ClientConfig
from codemode.errors import (
    CodemodeError,
    ConfigError,
    ExecutorConnectionError,
    ExecutorOverloadedError,
    InputError,
    SandboxUnavailableError,
)
from codemode.transport.link import MAX_UNSENT_BYTES, Backlog, LinkEvent, Lost
from executor_sidecar.conversation.conversation import Conversation
from executor_sidecar.conversation.desk import Desk
from executor_sidecar.conversation.intake import Terms
from executor_sidecar.conversation.orders import Setup
from executor_sidecar.conversation.refusals import RefusalError
from executor_sidecar.directories import remove_tree
from executor_sidecar.frames.channel import socket_pair
from executor_sidecar.launch import python_command
from executor_sidecar.settings.executor import ExecutorSettings
from executor_sidecar.wire.messages import Description

_NAME = "the embedded executor"
_CLOSED = RefusalError("CANCELLED", "the client was closed")
_STOP_SECONDS = 10
_living: WeakSet[EmbeddedExecutor] = WeakSet()


class EmbeddedExecutor:
    """One supervisor process. It serves the process that started it, and none that is forked from that."""

    def __init__(self, config: ClientConfig, *, confined: bool, advice: str) -> None:
        """Start the process, without waiting for it. `advice` is for a machine that turns out unable to confine."""
        self._owner = os.getpid()
        self._advice = advice
        self._patience = config.executor_timeout
        self._directory = _private_directory(config)
        settings = config.model_dump(mode="json", include=set(ExecutorSettings.model_fields))
        # Here no container stands behind the sandbox, so single_tenant has nothing to fall back on.
        settings |= {"single_tenant": False, "log_level": logging.getLevelName(Log(config.log_level).level)}
        try:
            near, log = self._start_process()
        except OSError as error:
            os.rmdir(self._directory)
            raise ExecutorConnectionError(f"can't start {_NAME}: {error}") from None
        self.terms = Terms(config)
        setup = Setup(settings, self._directory, self._owner, confined)
        self.desk = Desk(near, config.warm_workers, setup=setup, patience=config.executor_timeout)
        self._last_words: deque[str] = deque(maxlen=5)
        self._is_gone = threading.Event()
        self._listener = _thread.start_new_thread(self._pass_on_log, (log,))  # Not a Thread, as Desk explains.
        _living.add(self)

    @property
    def is_open(self) -> bool:
        """False once it has ended, and in a forked child."""
        return self.desk.failure is None and self._process.poll() is None

    def open(self, *, session: bool) -> EmbeddedLink:
        """A link for one run, or for a session's steps."""
        return EmbeddedLink(self)

    def put_back(self, link: EmbeddedLink) -> None:
        """Nothing of a finished run's link is worth keeping."""
        link.close()

    def is_healthy(self) -> bool:
        """Whether it can start runs, as of the latest `describe`."""
        return self.is_open and self.desk.can_start

    def describe(self, timeout: float | None = None) -> Description:
        """Ask the executor about itself. Raises what a run would."""
        try:
            return self.desk.describe(timeout or self._patience)
        except RefusalError as refusal:
            raise self.error_for(refusal) from None

    def error_for(self, refusal: RefusalError) -> CodemodeError:
        """The error for a refusal. Plain ExecutorConnectionError and its subclass are worth a retry."""
        match refusal.code:
            case "CANCELLED":
                return CodemodeError(str(refusal))
            case "RESOURCE_EXHAUSTED":
                return ExecutorOverloadedError(f"{_NAME}: {refusal}. Try again later, or add capacity")
            case "INVALID_ARGUMENT":
                return InputError(f"{_NAME} refused the run: {refusal}")
            case "FAILED_PRECONDITION":
                return SandboxUnavailableError(f"{refusal}. {self._advice}")
        if not self.desk.is_ready and os.getpid() == self._owner:
            self._is_gone.wait(1)
            cause = " ".join(self._last_words) or refusal
            return SandboxUnavailableError(f"the executor didn't start: {cause}. {self._advice}")
        return ExecutorConnectionError(f"can't reach {_NAME}: {refusal}")

    def close(self) -> None:
        """End its runs and processes, and wait until its directory is gone."""
        if os.getpid() != self._owner:
            return
        self.desk.fail(_CLOSED if self.is_open else RefusalError("UNAVAILABLE", "its process has ended"))
        self._process.send_signal(signal.SIGCONT)
        # A finalizer may run on any thread.
        if _thread.get_ident() != self._listener and not self._is_gone.wait(_STOP_SECONDS):
            self._process.kill()
            self._is_gone.wait(_STOP_SECONDS)

    def disown(self) -> None:
        """Leave it to the parent of this forked process."""
        self._process.returncode = 0  # It isn't this process's child, so there is nothing to wait for.
        self.desk.disown(RefusalError("UNAVAILABLE", "it belongs to the process that this one was forked from"))

    def _start_process(self) -> tuple[int, int]:
        """Returns the near ends of its channel and of its stderr."""
        ends: list[int] = []
        try:
            ends += socket_pair()
            ends += os.pipe()
            self._process = subprocess.Popen(
                python_command("executor_sidecar.embedded"),
                stdin=ends[1],
                stdout=subprocess.DEVNULL,
                stderr=ends[3],
                cwd="/",
                start_new_session=True,  # Ctrl-C is for the application, and the executor must outlive it to clean up.
            )
            return ends.pop(0), ends.pop(1)
        finally:
            for end in ends:
                os.close(end)

    def _pass_on_log(self, descriptor: int) -> None:
        """The pipe ends when the supervisor and its zygotes have."""
        poller, unfinished = select.poll(), b""
        poller.register(descriptor, select.POLLIN)
        while poller.poll():
            if os.getpid() != self._owner:  # A greenlet, unlike a thread, lives on after a fork.
                return
            if not (data := os.read(descriptor, 1 << 16)):
                break
            *lines, unfinished = (unfinished + data).split(b"\n")
            for line in (line.decode(errors="replace").rstrip() for line in lines):
                self._last_words.append(line.strip())
                level = logging.INFO if '"level": "info"' in line else logging.WARNING
                logger.getChild("executor").log(level, "%s", line)
        os.close(descriptor)
        self._process.wait()
        with suppress(OSError):  # The supervisor has removed it, unless it was killed.
            remove_tree(self._directory)
        self._listener = 0  # Another thread may now get its id.
        self._is_gone.set()


class EmbeddedLink:
    """A conversation, with its end and its backlog as events. Link describes each method."""

    def __init__(self, executor: EmbeddedExecutor) -> None:
        self._executor = executor
        self._conversation = conversation = Conversation(executor.desk, executor.terms)
        self.send, self.flush, self.wake = conversation.send, conversation.flush, conversation.wake
        self.watch, self.unwatch = conversation.watch, conversation.unwatch
        self._error: CodemodeError | None = None
        self._is_full = self._is_lost = False

    def receive(self, timeout: float | None) -> list[LinkEvent]:
        """The events that are ready, waiting up to `timeout` for the first."""
        conversation = self._conversation
        if self._is_lost:
            return []
        is_full = conversation.unsent_bytes > MAX_UNSENT_BYTES
        events = cast("list[LinkEvent]", conversation.receive(timeout if is_full == self._is_full else 0))
        if self._is_full != (conversation.unsent_bytes > MAX_UNSENT_BYTES):
            self._is_full = not self._is_full
            events.insert(0, Backlog(self._is_full))
        if refusal := conversation.refusal:
            self._is_lost = True
            events += conversation.receive(0)
            events.append(Lost(self._error or self._executor.error_for(refusal), str(self._error or refusal)))
        return events

    def close(self, error: CodemodeError | None = None) -> None:
        """End the link. A run on it gets Lost, with `error` if given."""
        if not self._conversation.refusal:
            self._error = error
            self._conversation.close(RefusalError("CANCELLED", "the run was ended"))


def _private_directory(config: ClientConfig) -> str:
    parent = str(config.work_dir or tempfile.gettempdir())
    try:
        return tempfile.mkdtemp(prefix="codemode-", dir=parent)
    except OSError as error:
        raise ConfigError(f"work_dir: can't make a directory in {parent}: {error.strerror}") from None


def _disown_all() -> None:
    for executor in list(_living):
        executor.disown()
    _living.clear()


os.register_at_fork(after_in_child=_disown_all)
