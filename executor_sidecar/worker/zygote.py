"""The process that workers are forked from. It has no gRPC, no threads and no secrets, and sees no code."""

import _socket
import gc
import os
import select
import signal
import socket
import struct
import sys
import traceback
from contextlib import suppress
from typing import NoReturn

from msgspec import msgpack

from executor_sidecar.directories import remove_tree
from executor_sidecar.worker import environment, garbage, kernel, runtime
from executor_sidecar.worker.confinement import LINK_DESCRIPTOR, Confinement
from executor_sidecar.worker.plan import AskExit, Born, Exit, Fork, Order, Plan, Retire, Special, Stillborn

_MAX_ORDER_BYTES = 1 << 17
_REAP_INTERVAL = 0.05
_RIGHTS = (_socket.SOL_SOCKET, _socket.SCM_RIGHTS)
_NO_EXTRAS = Special()
_REHEARSALS = 10  # Enough for the interpreter to specialise that code here, and not in each worker.


def main() -> None:
    # Both are inherited from the host. With SIGCHLD ignored, the kernel would free a worker's pid while it is in use.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    orders = _renumbered(int(sys.argv[1]))
    environment.load_runtime()  # While the supervisor is still starting.
    if not (message := orders.recv(_MAX_ORDER_BYTES)):
        return
    plan = msgpack.decode(message, type=Plan)
    environment.prepare_zygote(plan)
    gc.collect()
    gc.freeze()  # A collection in a worker would otherwise copy every page.
    zygote = Zygote(plan)
    garbage.freeze()
    try:
        with suppress(ConnectionError):
            zygote.serve(orders)
    finally:
        zygote.end_workers()
    os._exit(0)


def _renumbered(descriptor: int) -> socket.socket:
    """Move a socket to the lowest free number, where workers close it, and where it reserves their link's."""
    if (lowest := os.dup(descriptor)) > descriptor:
        lowest, descriptor = descriptor, lowest
    os.close(descriptor)
    return socket.socket(fileno=lowest)


class Zygote:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._pid = os.getpid()
        self._confinement = Confinement(plan)
        self._runtime = runtime.Runtime(plan)
        for _ in range(_REHEARSALS):
            self._runtime.rehearse()
        self._split = os.fork if plan.preload else kernel.fork  # Libraries may rely on their hooks.
        self._workers: set[int] = set()
        self._dying: dict[int, tuple[str, ...]] = {}  # With the directories to remove afterwards.

    def serve(self, orders: socket.socket) -> None:
        """Follow orders until the supervisor is gone."""
        decode = msgpack.Decoder(Order).decode
        while True:
            self._reap()
            if self._dying and not select.select([orders], [], [], _REAP_INTERVAL)[0]:
                continue
            if not (message := orders.recv(_MAX_ORDER_BYTES)):
                return
            match decode(message):
                case Fork() as order:
                    self._fork(order, orders)
                case AskExit(pid):
                    orders.send(msgpack.encode(_exit_of(pid)))
                case Retire(pid, directories):
                    self._dying[pid] = directories

    def end_workers(self) -> None:
        for pid in self._workers:
            os.kill(pid, signal.SIGKILL)
        for pid in {*self._workers, *self._dying}:
            os.waitpid(pid, 0)
        remove_tree(self._plan.directory)

    def _fork(self, order: Fork, recipient: socket.socket) -> None:
        try:
            pid = self._split()
        except OSError as error:
            recipient.send(msgpack.encode(Stillborn(order.number, str(error))))
            return
        if pid == 0:
            self._become_worker(order, recipient)
        self._workers.add(pid)

    def _become_worker(self, order: Fork, recipient: socket.socket) -> NoReturn:
        extra = order.special or _NO_EXTRAS
        try:
            # A session of its own would be a scheduling group too, where no priority counts against other workers.
            os.setpgid(0, 0)
            kernel.prctl(kernel.PR_SET_PDEATHSIG, signal.SIGKILL)
            if os.getppid() != self._pid:
                os._exit(1)
            work, home = self._move_in(order.number, recipient)
            self._confinement.apply([work, home], extra)
            environment.prepare_worker(work, home, extra.libraries)
            self._runtime.serve(extra, is_awaited=order.is_awaited)
        except ConnectionError:  # The supervisor has closed, and wants no worker.
            pass
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _move_in(self, number: int, recipient: socket.socket) -> tuple[str, str]:
        """Make this worker's directories and descriptors, and tell the supervisor of them."""
        # Landlock can't hide a path from stat. So the name is random, and later workers don't inherit it.
        work = f"{self._plan.directory}/{environment.real_urandom(12).hex()}"
        home = work + ".home"
        try:
            os.mkdir(work, 0o700)
            os.mkdir(home, 0o700)
            os.chdir(work)
            link = [end.detach() for end in _socket.socketpair()]  # The wrapper's classes would cost pages.
            far, own = zip(link, os.pipe(), os.pipe(), strict=True)
            for descriptor in far:
                os.set_blocking(descriptor, False)
            born = Born(number, os.getpid(), work, home, self._confinement.max_data_bytes)
            recipient.sendmsg([msgpack.encode(born)], [(*_RIGHTS, struct.pack("3i", *far))])
        except OSError as error:
            remains = Retire(os.getpid(), (work, home))
            recipient.send(msgpack.encode(Stillborn(number, error.strerror or "", remains)))
            os._exit(1)
        for descriptor, place in zip(own, (LINK_DESCRIPTOR, 1, 2), strict=True):
            os.dup2(descriptor, place)
        return work, home

    def _reap(self) -> None:
        for pid in [pid for pid in self._dying if os.waitpid(pid, os.WNOHANG)[0]]:
            self._workers.discard(pid)
            for directory in self._dying.pop(pid):
                self._remove(directory)

    def _remove(self, directory: str) -> None:
        try:
            os.rmdir(directory)
        except FileNotFoundError:
            pass
        except OSError:  # A child removes files, so that other runs needn't wait for it.
            try:
                cleaner = os.fork()
            except OSError:
                remove_tree(directory)
                return
            if cleaner == 0:
                try:
                    remove_tree(directory)
                finally:
                    os._exit(0)
            self._dying[cleaner] = ()


def _exit_of(pid: int) -> Exit:
    ended = os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT | os.WNOHANG)
    if ended is None:
        return Exit(pid)
    code = ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status
    return Exit(pid, code, kernel.peak_memory_of_ended(pid))
