"""Randomness and clocks that repeat when the host replays a script.

Randomness derives from the run's secret seed, so separate runs stay unrelated. Clocks are real; their
readings go to the host with the next tool call and are handed back on replay. Each thread, pool job and
asyncio task is a strand with its own randomness and readings, so scheduling can't shuffle them.
"""

import asyncio
import concurrent.futures
import ctypes
import datetime
import functools
import gc
import hashlib
import os
import random
import sys
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, as_completed
from contextvars import Context, ContextVar, copy_context
from itertools import count
from typing import Any

from msgspec import msgpack

from executor_sidecar.worker.termination import Life, exposed_lives

_MAX_READINGS_A_PLACE = 10_000  # A busy wait would otherwise fill the journal.
_MAX_READINGS = 500_000
_POOLS = ("concurrent.futures.thread", f"{__package__}.bridge", f"{__package__}.processes.executor")


class _Strand:
    def __init__(self, key: bytes, step: int = 0, owners: frozenset[Life] = frozenset()) -> None:
        self.key = key
        self.step = step  # The step of a session that started it.
        self.owners = owners  # The stand-in processes that it would end with.
        self._draws = count()
        self._children = count()

    def draw(self, size: int) -> bytes:
        if size < 0:
            raise ValueError("negative argument not allowed")
        return hashlib.shake_256(b"%b draw %d" % (self.key, next(self._draws))).digest(size)

    def branch(self) -> "_Strand":
        key = hashlib.shake_256(b"%b branch %d" % (self.key, next(self._children))).digest(32)
        return _Strand(key, self.step, self.owners | exposed_lives())


_strand: ContextVar[_Strand] = ContextVar("strand")
_stray = _Strand(os.urandom(32))  # For threads that started outside the threading module.


def current_strand() -> _Strand:
    return _strand.get(_stray)


Place = tuple[bytes, str, str | int]  # The strand, the clock, and the script's line or the calling module.


class _Readings:
    def __init__(self) -> None:
        self.restart([], False)

    def restart(self, earlier: list[bytes], recording: bool) -> None:
        self.recording = recording
        self.unsent: deque[tuple[Place, int]] = deque()
        self.earlier: defaultdict[Place, deque[int]] = defaultdict(deque)
        self._counts: defaultdict[Place, int] = defaultdict(int)
        self._left = _MAX_READINGS
        for batch in earlier:
            for place, reading in msgpack.decode(batch):
                self.earlier[tuple(place)].append(reading)

    def read(self, place: Place, live: int) -> int:
        if earlier := self.earlier.get(place):
            return earlier.popleft()
        if self._left and self._counts[place] < _MAX_READINGS_A_PLACE:
            self._left -= 1
            self._counts[place] += 1
            self.unsent.append((place, live))
        return live


_readings = _Readings()


class _Clock:
    """Its bound methods stand in for built-in functions: neither binds again as a class attribute."""

    def __init__(self, name: str, *, wall: bool) -> None:
        self._name = name
        self._real: Callable[[], int] = getattr(time, f"{name}_ns")
        self._wall = wall
        self._lead = 0

    def read(self) -> int:
        """Nanoseconds, for the caller of the function that calls this."""
        live = self._real()
        if not _readings.recording:
            return live
        caller = sys._getframe(1).f_back
        module = caller.f_globals.get("__name__", "") if caller else ""
        if caller and module == "__main__":
            reading = _readings.read((current_strand().key[:8], self._name, caller.f_lineno), live + self._lead)
            if not self._wall:  # Another machine's steady clock may be behind the one replayed.
                self._lead = max(self._lead, reading - live)
            return reading
        # Libraries time their waits with the steady clocks, which must stay real for that.
        return _readings.read((current_strand().key[:8], self._name, module), live) if self._wall else live

    def nanoseconds(self) -> int:
        return self.read()

    def seconds(self) -> float:
        return self.read() / 1e9


class _Sources:
    """Stand-ins, as bound methods, for built-in functions that read the wall clock or the kernel's randomness."""

    def __init__(self, wall: _Clock) -> None:
        self._wall = wall
        self._localtime, self._gmtime, self._strftime = time.localtime, time.gmtime, time.strftime

    def urandom(self, size: int, /) -> bytes:
        return current_strand().draw(size)

    def localtime(self, seconds: float | None = None, /) -> time.struct_time:
        return self._localtime(self._wall.read() / 1e9 if seconds is None else seconds)

    def gmtime(self, seconds: float | None = None, /) -> time.struct_time:
        return self._gmtime(self._wall.read() / 1e9 if seconds is None else seconds)

    def strftime(self, pattern: str, moment: Any = None, /) -> str:
        return self._strftime(pattern, self._localtime(self._wall.read() / 1e9) if moment is None else moment)


def install() -> None:
    """Put the stand-ins in place. The zygote does this once."""
    clocks = {name: _Clock(name, wall=name == "time") for name in ("time", "monotonic", "perf_counter")}
    sources = _Sources(clocks["time"])
    for name, clock in clocks.items():
        setattr(time, name, clock.seconds)
        setattr(time, f"{name}_ns", clock.nanoseconds)
    for name in ("localtime", "gmtime", "strftime"):
        setattr(time, name, getattr(sources, name))
    os.urandom = random._urandom = sources.urandom  # type: ignore[attr-defined]
    _patch_datetime(clocks["time"])
    _seed_generators_from_strand()
    _branch_at_concurrency()
    concurrent.futures.as_completed = _as_completed  # type: ignore[assignment]


def begin(seed: bytes, earlier: list[bytes], *, record: bool) -> None:
    """Start a worker's randomness from `seed`, and queue the readings of earlier attempts."""
    reseed(seed, 0)
    _readings.restart(earlier, record)


def reseed(seed: bytes, step: int) -> None:
    """Start the randomness again. A second try does this with the seed of the first."""
    strand = _Strand(seed, step)
    _strand.set(strand)
    _stray.key = strand.draw(32)
    random.seed(strand.draw(32))
    numpy_seed = strand.draw(32)
    if numpy_random := sys.modules.get("numpy.random"):  # Inherited from the zygote, state and all.
        numpy_random.seed(memoryview(numpy_seed).cast("I").tolist())


def begin_step(seed: bytes, earlier: list[bytes]) -> None:
    """Start a later step of a stored session. `random` goes on from its state, and all else derives from `seed`.

    So a fork, or the step after one that was undone, doesn't draw the same `uuid4` again.
    """
    _strand.set(strand := _Strand(seed, current_strand().step))
    _stray.key = strand.draw(32)
    _readings.restart(earlier, True)


def take_readings() -> bytes:
    """The readings that the host doesn't have yet; empty if there are none."""
    unsent = _readings.unsent
    return msgpack.encode([unsent.popleft() for _ in range(len(unsent))]) if unsent else b""


def _patch_datetime(wall: _Clock) -> None:
    def now(cls: type[datetime.datetime], tz: datetime.tzinfo | None = None) -> datetime.datetime:
        return cls.fromtimestamp(wall.read() / 1e9, tz)

    def utcnow(cls: type[datetime.datetime]) -> datetime.datetime:
        moment = datetime.datetime.fromtimestamp(wall.read() / 1e9, datetime.UTC)
        return cls(*moment.timetuple()[:6], moment.microsecond)  # `replace` would skip a subclass's constructor.

    # The type is immutable, and a subclass would fail the exact type checks of pandas and of the codec.
    gc.get_referents(datetime.datetime.__dict__)[0].update(now=classmethod(now), utcnow=classmethod(utcnow))
    ctypes.pythonapi.PyType_Modified(ctypes.py_object(datetime.datetime))


def _seed_generators_from_strand() -> None:
    seed = random.Random.seed

    @functools.wraps(seed)
    def seed_repeatably(self: random.Random, a: Any = None, version: int = 2) -> None:
        seed(self, current_strand().draw(32) if a is None else a, version)

    random.Random.seed = seed_repeatably  # type: ignore[method-assign]


def _as_completed(fs: Iterable[Future[Any]], timeout: float | None = None) -> Iterator[Future[Any]]:
    """Threads finish in an order that no pace of replies can bring back, so it is recorded like a clock."""
    futures = list(dict.fromkeys(fs))
    positions = {future: position for position, future in enumerate(futures)}
    place = (current_strand().branch().key[:8], "as_completed", 0)
    for position in _readings.earlier.pop(place, ()):
        del positions[futures[position]]
        yield from as_completed([futures[position]])
    for future in as_completed(positions, timeout):
        if _readings.recording:
            _readings.read(place, positions[future])
        yield future


def in_new_strand(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, with randomness and clock readings of its own in whichever thread calls it."""
    strand = current_strand().branch()

    def run(*args: Any, **kwargs: Any) -> Any:
        _strand.set(strand)
        return function(*args, **kwargs)

    return run


def _branch_at_concurrency() -> None:
    start, submit, create_task = threading.Thread.start, ThreadPoolExecutor.submit, asyncio.BaseEventLoop.create_task

    def start_thread(self: threading.Thread) -> None:
        # How many threads a pool starts depends on timing, so those mustn't use up branches.
        if sys._getframe(1).f_globals.get("__name__") not in _POOLS:
            self.run = in_new_strand(self.run)  # type: ignore[method-assign]
        start(self)

    def submit_job(self: ThreadPoolExecutor, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return submit(self, in_new_strand(function), *args, **kwargs)

    def start_task(self: asyncio.BaseEventLoop, coro: Any, *, context: Context | None = None, **options: Any) -> Any:
        if context is not None:
            return create_task(self, coro, context=context, **options)
        # The task copies the context that it is made in. A task factory may not take one as an argument.
        context = copy_context()
        context.run(_strand.set, current_strand().branch())
        return context.run(lambda: create_task(self, coro, **options))

    threading.Thread.start = start_thread  # type: ignore[method-assign]
    ThreadPoolExecutor.submit = submit_job  # type: ignore[method-assign,assignment]
    asyncio.BaseEventLoop.create_task = start_task  # type: ignore[method-assign]
