"""The supervisor's handle on a zygote process, and on the workers that it forks."""

from __future__ import annotations

import os
import select
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from executor_sidecar.directories import remove_tree
from executor_sidecar.frames.channel import Channel
from executor_sidecar.launch import start_zygote
from executor_sidecar.worker.plan import AskExit, Exit, Fork, Plan, Report, Retire

# How long it may leave a fork undone: while it loads its packages, and afterwards.
_PATIENCE_SECONDS = {False: 300, True: 10}
_STOP_SECONDS = 5


class Zygote:
    """The process, and what it has been asked. The pool reads its channel."""

    def __init__(self, started: tuple[subprocess.Popen[bytes], int] | None = None) -> None:
        """Start the process, or adopt one. It loads while the supervisor does, and then waits for `begin`."""
        self.directory = ""
        self.is_fertile = False  # Whether it has forked a worker yet.
        self.is_lost = False
        self.unborn: dict[int, Callable[[Worker | str, list[int]], object] | None] = {}  # None is for a spare.
        self.workers: set[Worker] = set()
        self.exit_askers: dict[int, Callable[[Exit], object]] = {}
        self.silent_since = 0.0
        self._process, descriptor = started or start_zygote()
        self.channel = Channel(descriptor, Report)

    def begin(self, plan: Plan) -> None:
        """Tell it how to set its workers up."""
        self.directory = plan.directory
        self.channel.send(plan)

    def fork(self, order: Fork, then: Callable[[Worker | str, list[int]], object] | None) -> None:
        """Order a worker. `then` gets it with its descriptors, or else the reason why there is none."""
        if not self.unborn:
            self.silent_since = time.monotonic()
        self.unborn[order.number] = then
        self.channel.send(order)

    def ask_exit(self, pid: int, then: Callable[[Exit], object]) -> None:
        """`then` gets the answer, also while the worker lives."""
        self.exit_askers[pid] = then
        self.channel.send(AskExit(pid))

    def is_stuck(self) -> bool:
        """Whether it owes a worker, and is stopped or has been silent for too long."""
        if not self.unborn:
            return False
        with suppress(OSError), open(f"/proc/{self._process.pid}/stat", "rb") as status:
            if status.read().rpartition(b") ")[2][:1] in b"Tt":
                return True
        return time.monotonic() - self.silent_since > _PATIENCE_SECONDS[self.is_fertile]

    def nudge(self) -> None:
        """Let it go on, if it was stopped."""
        self._process.send_signal(signal.SIGCONT)

    def close(self) -> None:
        """End it and its workers, wait for that, and remove their directories."""
        self.channel.close()
        self.nudge()
        if self._process.poll() is None:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_SECONDS if self.is_fertile else 0)
            self._process.kill()
            self._process.wait()
        if self.directory:
            with suppress(OSError):  # A dying worker may still write. The executor's own end removes the rest.
                remove_tree(self.directory)


@dataclass(eq=False, slots=True)
class Worker:
    """One confined process. Its pid stays its own until `retire`, as the zygote reaps it only then."""

    id: int
    pid: int
    work: str
    home: str
    max_data_bytes: int
    zygote: Zygote
    link: int  # A copy of the conversation's end. It is never read.

    def signal(self, number: int) -> None:
        """Send it a signal. SIGKILL also reaches the children of an unconfined one."""
        if self in self.zygote.workers and not self.zygote.is_lost:
            with suppress(ProcessLookupError):
                (os.killpg if number == signal.SIGKILL else os.kill)(self.pid, number)

    def slow_down(self, nice_level: int) -> None:
        """Put all its threads this far below the executor's own priority. Only root could raise them again."""
        if self in self.zygote.workers and not self.zygote.is_lost:
            with suppress(OSError):
                if (level := os.nice(0) + nice_level) > os.getpriority(os.PRIO_PGRP, self.pid):
                    os.setpriority(os.PRIO_PGRP, self.pid, level)

    def has_unread_frames(self) -> bool:
        """Whether it has said something that its conversation has yet to read."""
        poller = select.poll()
        poller.register(self.link, select.POLLIN)
        return bool(poller.poll(0))

    def retire(self) -> None:
        """Kill it, and have it reaped and its directories removed."""
        self.signal(signal.SIGKILL)
        self.zygote.workers.remove(self)
        self.zygote.exit_askers.pop(self.pid, None)
        os.close(self.link)
        self.zygote.channel.send(Retire(self.pid, (self.work, self.home)))
