"""The sidecar's handle on a zygote process, and on the workers that it forks."""

import os
import select
import signal
import socket
import subprocess
import threading
import time
from contextlib import suppress

from msgspec import msgpack

from executor_sidecar.frames import Frame, FrameReader
from executor_sidecar.launch import python_command
from executor_sidecar.worker.plan import AskExit, Born, Order, Plan, Retire, Spare, Special

_ENVIRONMENT = {
    "LANG": "C.UTF-8",
    "USER": "codemode",
    "PYTHONHASHSEED": "0",  # Sets iterate alike on every replica, which replay needs.
    "PYTHONUNBUFFERED": "1",  # A kill loses no output.
    "MPLBACKEND": "Agg",
    "JOBLIB_MULTIPROCESSING": "0",
    # Each of these threads would cost memory, and none may exist in a zygote.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "NUMEXPR_NUM_THREADS": "1",
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
}
_RECEIVE_BYTES = 1 << 18
_PATIENCE_SECONDS = 300  # For a worker that was killed before it could report.
_decode_born = msgpack.Decoder(Born).decode


class ZygoteLostError(Exception):
    """The zygote has died, and its workers with it."""


class Zygote:
    def __init__(self) -> None:
        """Start the process. It loads while the sidecar does, and then waits for `begin`."""
        self._orders, their_orders = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._spares, their_spares = socket.socketpair(type=socket.SOCK_SEQPACKET)
        for ours in (self._orders, self._spares):
            ours.settimeout(_PATIENCE_SECONDS)
        self._asking = threading.Lock()
        self._fetching = threading.Lock()
        self._at_hand: list[Worker] = []
        self._broken = False
        self.spare_count = 0
        self.directory = ""
        # Where this interpreter itself is found; none of the rest is the workers' business.
        location = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
        with their_orders, their_spares:
            descriptors = [their_orders.fileno(), their_spares.fileno()]
            self._process = subprocess.Popen(
                [*python_command("executor_sidecar.worker.zygote"), *map(str, descriptors)],
                env=_ENVIRONMENT | location,
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,
            )

    def begin(self, plan: Plan, spare_count: int) -> None:
        self.spare_count, self.directory = spare_count, plan.directory
        self._send(plan)
        for _ in range(spare_count):
            self._send(Spare())

    def take_spare(self) -> "Worker":
        """The socket of spares is the pool: this blocks only if it is empty."""
        if self._process.poll() is not None:  # Its spares are dying with it.
            raise ZygoteLostError
        while (worker := self._next_spare()).has_hung_up():
            if worker.wait_for_exit(1) == 1:  # It failed to confine itself, and the next one would too.
                return worker
            worker.close()
        return worker

    def fetch_spare(self) -> None:
        """Have a spare at hand, if one is ready. Between runs nobody waits for this."""
        if not self._fetching.acquire(blocking=False):
            return
        try:
            if not self._at_hand and _poll(self._spares, select.POLLIN, 0):
                self._at_hand.append(self._receive_worker(self._spares, spare=True))
        except (ZygoteLostError, ValueError):  # ValueError: the socket has been closed.
            self._broken = True
        finally:
            self._fetching.release()

    def _next_spare(self) -> "Worker":
        with self._fetching:
            if self._broken:
                raise ZygoteLostError
            return self._at_hand.pop() if self._at_hand else self._receive_worker(self._spares, spare=True)

    def fork_special(self, order: Special) -> "Worker":
        with self._asking:
            self._send(order)
            return self._receive_worker(self._orders, spare=False)

    def exit_code(self, pid: int) -> int | None:
        with self._asking:
            self._send(AskExit(pid))
            with suppress(OSError):
                if answer := self._orders.recv(64):
                    return msgpack.decode(answer, type=int | None)
        return -signal.SIGKILL

    def order(self, order: Order) -> None:
        self._send(order)

    def close(self) -> None:
        """The zygote ends its workers and removes their directories."""
        self._orders.close()
        self._spares.close()
        self._process.wait()
        for worker in self._at_hand:
            worker.close()

    def _send(self, message: Plan | Order) -> None:
        with suppress(OSError):  # Whoever waits for an answer learns that the zygote is gone.
            self._orders.send(msgpack.encode(message))

    def _receive_worker(self, source: socket.socket, *, spare: bool) -> "Worker":
        with suppress(OSError):
            message, descriptors, _, _ = socket.recv_fds(source, 8192, 3)
            for descriptor in descriptors:
                os.set_inheritable(descriptor, False)
            if len(descriptors) == 3:
                return Worker(self, _decode_born(message), descriptors, spare)
        raise ZygoteLostError


class Worker:
    """One confined process. Its pid stays its own until `close`, as the zygote reaps it only then."""

    def __init__(self, zygote: Zygote, born: Born, descriptors: list[int], spare: bool) -> None:
        self.pid, self.work, self.home = born.pid, born.work, born.home
        self.max_data_bytes = born.max_data_bytes
        link, self.stdout, self.stderr = descriptors
        self.link = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, link)
        self._zygote = zygote
        self._owes_spare = spare
        self._reader = FrameReader()
        self._unsent = memoryview(b"")
        self._sending = threading.Lock()
        self._signalling = threading.Lock()
        self._closed = False
        self.listening = False  # Whether `send` should wait for room.
        for pipe in (self.stdout, self.stderr):
            os.set_blocking(pipe, False)

    def send(self, data: bytes = b"", *, wait: bool = True) -> None:
        """Write frames. What doesn't fit at once, or before the worker stops listening, is kept for the next time."""
        with self._sending:
            if data:
                self._unsent = memoryview(b"".join([self._unsent, data]) if self._unsent else data)
            while self._unsent and self.listening:
                try:
                    self._unsent = self._unsent[self.link.send(self._unsent, socket.MSG_DONTWAIT) :]
                except BlockingIOError:
                    if not wait:
                        return
                    _poll(self.link, select.POLLOUT, 50)
                except OSError:  # It has died, which the reading side reports.
                    self._unsent = memoryview(b"")

    def receive(self) -> list[Frame] | None:
        """The frames that the next bytes complete; None once the worker has closed its end."""
        try:
            data = self.link.recv(_RECEIVE_BYTES)
        except ConnectionError:
            return None
        return self._reader.feed(data) if data else None

    def has_hung_up(self) -> bool:
        return _poll(self.link, select.POLLHUP, 0)

    def signal(self, number: int) -> None:
        with self._signalling, suppress(ProcessLookupError):
            if not self._closed:
                os.kill(self.pid, number)

    def wait_for_exit(self, seconds: float) -> int | None:
        """The exit code, negative for a signal; None if the worker is still there."""
        deadline = time.monotonic() + seconds
        while (code := self._zygote.exit_code(self.pid)) is None and time.monotonic() < deadline:
            time.sleep(0.001)
        return code

    def replace(self) -> None:
        """Have another spare forked. It is best done once the reply is out, as a fork takes a core."""
        if self._owes_spare:
            self._owes_spare = False
            self._zygote.order(Spare())

    def close(self) -> None:
        self.listening = False
        with self._sending, self._signalling:
            if self._closed:
                return
            self._closed = True
            for kill in (os.kill, os.killpg):  # An unconfined worker may have children.
                with suppress(ProcessLookupError):
                    kill(self.pid, signal.SIGKILL)
            self.link.close()
            os.close(self.stdout)
            os.close(self.stderr)
        self._zygote.order(Retire(self.pid, (self.work, self.home)))
        self.replace()
        self._zygote.fetch_spare()


def _poll(link: socket.socket, events: int, milliseconds: int) -> bool:
    poller = select.poll()
    poller.register(link, events)
    return bool(poller.poll(milliseconds))
