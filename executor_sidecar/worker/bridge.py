"""Tool calls in flight, for any mix of threads and event loops.

Whichever waiting thread comes first reads the link for all, so a lone blocking call costs no hand-off.
Event loops can't block, so the first awaited call starts a thread that waits on their behalf.
"""

import asyncio
import builtins
import functools
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import count
from typing import Any

from executor_sidecar.frames import Job, Kind
from executor_sidecar.wire import codec
from executor_sidecar.worker import loop_clock, repeatable, stalls
from executor_sidecar.worker.link import Link, Message
from executor_sidecar.worker.stand_ins import LookAhead
from executor_sidecar.worker.termination import shielded


class ToolError(RuntimeError):
    """A tool call failed."""

    __module__ = "builtins"

    def __str__(self) -> str:
        return Exception.__str__(self)  # KeyError, as a second base, would quote the message.


@functools.cache
def _error_class(builtin_name: str | None) -> type[ToolError]:
    """A ToolError that `except ValueError`, say, catches too."""
    builtin = getattr(builtins, builtin_name or "", None)
    misleading = (StopIteration, StopAsyncIteration, MemoryError, BaseExceptionGroup)
    if not isinstance(builtin, type) or issubclass(builtin, misleading) or issubclass(ToolError, builtin):
        return ToolError
    return type("ToolError", (ToolError, builtin), {"__module__": "builtins"})


class Call:
    __slots__ = ("futures", "id", "reply")

    def __init__(self, call_id: int) -> None:
        self.id = call_id
        self.reply: bytes | None = None
        self.futures: list[asyncio.Future[None]] = []


class Bridge:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._changed = threading.Condition(threading.Lock())
        self._starting = threading.Lock()
        self._reading = False
        self._unanswered: dict[int, Call] = {}
        self._ids = count(1)
        self._job: Job | None = None
        self._calls_left = 0
        self._uploads: list[Message] = []
        self._has_proxy = False
        self._interrupted_steps: set[int] = set()
        self.look_ahead: LookAhead | None = None

    def next_job(self) -> list[Message]:
        """Wait for the messages that begin a run. The last one is the job."""
        self._wait_until(lambda: bool(self._uploads) and self._uploads[-1][0] == Kind.JOB)
        messages, self._uploads = self._uploads, []
        return messages

    def open(self, job: Job) -> None:
        self._job, self._calls_left = job, job.max_tool_calls
        repeatable.current_strand().step += 1

    def awaits_reply(self) -> bool:
        return bool(self._unanswered)

    def drain(self) -> None:
        """Wait for calls that were started and never awaited."""
        self._wait_until(lambda: not self._unanswered)

    def close(self, *, interrupted: bool) -> None:
        """Fail the calls of threads that outlive a session's step."""
        with self._starting, self._changed:
            loop_clock.hold(False)
            if interrupted:
                self._interrupted_steps.add(repeatable.current_strand().step)
            self._job = None
            if self._unanswered:
                self._fail(list(self._unanswered), "the run ended before the tool answered")

    @shielded
    def start(self, name: str, arguments: Sequence[tuple[tuple[Any, ...], dict[str, Any]]]) -> list[Call]:
        limit = job.max_value_bytes if (job := self._job) else 1 << 20
        dialect = codec.unpack_dialect(job.dialect) if job else None
        payloads = [_encode_call(name, args, kwargs, limit, dialect) for args, kwargs in arguments]
        if self.look_ahead:
            self.look_ahead.check_calls(payloads)
        with self._starting:
            if self._job is None:
                raise ToolError("tools can be called only while a run is under way")
            strand = repeatable.current_strand()
            if strand.step in self._interrupted_steps:
                raise ToolError("the step that started this thread or task was interrupted")
            if strand.owners and any(life.terminated for life in strand.owners):
                raise ToolError("the process that started this thread or task was terminated")
            if len(payloads) > self._calls_left:
                raise ToolError(f"a run may make {self._job.max_tool_calls:,} tool calls (max_tool_calls)")
            self._calls_left -= len(payloads)
            calls = [Call(next(self._ids)) for _ in payloads]
            self._unanswered.update((call.id, call) for call in calls)
            readings = repeatable.take_readings()
            messages = [(Kind.CLOCK, 0, readings)] if readings else []
            messages += [(Kind.CALL, call.id, payload) for call, payload in zip(calls, payloads, strict=True)]
            if messages:
                self._link.send(messages)
        return calls

    def wait(self, call: Call) -> None:
        if call.reply is None:
            self._wait_until(lambda: call.reply is not None)

    def result(self, call: Call) -> Any:
        self.wait(call)
        succeeded, *body = codec.decode_trusted(call.reply or b"")
        if not succeeded:
            raise _error_class(body[1])(body[0])
        if not body and self.look_ahead:
            return self.look_ahead.stand_in()
        if len(body) > 1:
            repeatable.reseed(body[1], repeatable.current_strand().step)
        return body[0]

    @shielded
    def future_for(self, call: Call) -> asyncio.Future[None] | None:
        """A future of the running loop that is done when the reply is in; None if it already is."""
        with self._changed:
            if call.reply is not None:
                return None
            call.futures.append(future := asyncio.get_running_loop().create_future())
            needs_proxy, self._has_proxy = not self._has_proxy, True
        if needs_proxy:
            threading.Thread(target=self._wait_until, args=(bool,), name="codemode", daemon=True).start()
        return future

    @shielded
    def abandon(self, calls: list[Call]) -> None:
        with self._changed:
            abandoned = [call.id for call in calls if call.id in self._unanswered]
            self._fail(abandoned, "the call was cancelled")
        if abandoned:
            self._link.send((Kind.ABANDONED, call_id, b"") for call_id in abandoned)

    @shielded
    def _wait_until(self, done: Callable[[], bool]) -> None:
        with self._changed:
            while not done():
                if self._reading:
                    self._changed.wait()
                    continue
                self._reading = True
                self._changed.release()
                try:
                    self._link.wait_for_data()
                    messages = self._link.receive()
                finally:
                    self._changed.acquire()
                    self._reading = False
                    self._changed.notify_all()
                self._deliver(messages)

    def _deliver(self, messages: list[Message]) -> None:
        woken: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}
        answered = False
        for kind, message_id, payload in messages:
            if kind == Kind.REPLY:
                answered = True
                if call := self._unanswered.pop(message_id, None):
                    call.reply = payload
                    for future in call.futures:
                        woken.setdefault(future.get_loop(), []).append(future)
            elif kind == Kind.HOLD:
                loop_clock.hold(bool(message_id))
            elif kind == Kind.PROBE:
                self._link.send([(Kind.STALLED, not answered and stalls.others_wait_forever(), b"")])
            else:
                self._uploads.append((kind, message_id, payload))
        for loop, futures in woken.items():
            with suppress(RuntimeError):  # The loop is closed.
                loop.call_soon_threadsafe(_resolve, futures)

    def _fail(self, call_ids: list[int], message: str) -> None:
        reply = codec.encode([False, message, None], 1024)
        self._deliver([(Kind.REPLY, call_id, reply) for call_id in call_ids])
        self._changed.notify_all()


def _encode_call(
    name: str, args: tuple[Any, ...], kwargs: dict[str, Any], limit: int, dialect: codec.Dialect | None
) -> bytes:
    try:
        return codec.encode_call(name, args, kwargs, limit, dialect)
    except codec.CodecError as error:
        raise _error_class("ValueError")(str(error)) from None


def _resolve(futures: list[asyncio.Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
