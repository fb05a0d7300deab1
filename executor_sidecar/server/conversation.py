"""One stream: a series of runs, or the steps of one session.

Two threads serve it. The reader takes the host's events, prepares each run and passes replies to the worker.
gRPC's own thread, in `messages`, relays what the worker sends. Either blocks when its receiver is slow,
so nothing piles up in between.
"""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING

import grpc

from executor_sidecar.frames import Kind, frame
from executor_sidecar.server import endings, intake
from executor_sidecar.server.refusals import RefusalError, invalid
from executor_sidecar.server.run import Run
from executor_sidecar.server.workspace import Workspace
from executor_sidecar.server.zygotes import Worker, ZygoteLostError
from executor_sidecar.wire import HEARTBEAT_SECONDS
from executor_sidecar.wire import executor_pb2 as pb

if TYPE_CHECKING:
    from executor_sidecar.server.executor import Executor

_IDLE_STREAM_SECONDS = 60
_HEAD_START_SECONDS = 0.001
# Refusing a stream would end its session, so these only reject the step.
_STEP_REFUSALS = (grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.RESOURCE_EXHAUSTED)


class Conversation:
    def __init__(self, executor: Executor, requests: Iterator[pb.HostMessage], context: grpc.ServicerContext) -> None:
        self._executor = executor
        self._context = context
        self._events = intake.Events(requests)
        self._outbox: SimpleQueue[tuple[Run, ExitStack] | pb.ExecutorMessage | Exception | None] = SimpleQueue()
        self._run: Run | None = None
        self._session: tuple[Worker, Workspace] | None = None
        self._session_scope = ExitStack()
        self._busy = threading.Lock()  # Held from a run's Start until its last message is ready.
        self._idle_since = time.monotonic()
        self._closed = False
        self._closing = threading.Lock()

    def messages(self) -> Iterator[pb.ExecutorMessage]:
        self._context.add_callback(self._hang_up)
        threading.Thread(target=self._read, name="reader", daemon=True).start()
        try:
            while True:
                try:
                    item = self._outbox.get(timeout=HEARTBEAT_SECONDS)
                except Empty:
                    if self._busy.locked():
                        yield pb.ExecutorMessage()
                    else:
                        yield from self._while_idle()
                    continue
                match item:
                    case None:
                        return
                    case Exception():
                        raise item
                    case pb.ExecutorMessage():
                        yield item
                    case (run, scope):
                        yield from self._relay(run, scope)
        except RefusalError as refusal:
            self._context.abort(refusal.code, str(refusal))
        finally:
            self._close()

    def _relay(self, run: Run, scope: ExitStack) -> Iterator[pb.ExecutorMessage]:
        began = time.monotonic()
        try:
            with scope:
                yield from run.relay()
            if not run.worker_survives:
                self._end_session()
        finally:
            self._idle_since = time.monotonic()
            self._busy.release()
            duration_ms = round(1000 * (self._idle_since - began), 1)
            self._executor.log("run_finished", correlation_id=run.correlation_id, status=run.status, ms=duration_ms)

    def _while_idle(self) -> Iterator[pb.ExecutorMessage]:
        idle = time.monotonic() - self._idle_since
        if self._session is None:
            if idle > _IDLE_STREAM_SECONDS:
                raise RefusalError(grpc.StatusCode.UNAVAILABLE, "the stream was idle")
        elif idle > (limit := self._executor.settings.session_idle_timeout):
            raise RefusalError(grpc.StatusCode.NOT_FOUND, f"it was idle for {limit:g} s (session_idle_timeout)")
        elif int(idle) % 20 == 19:  # Sparingly: the host reads these only at its next step.
            yield pb.ExecutorMessage()

    def _hang_up(self) -> None:
        self._outbox.put(None)
        if run := self._run:
            run.end(endings.crash("the host hung up"))

    def _close(self) -> None:
        """Release everything, also a run that the reader has prepared and nobody will relay."""
        with self._closing:
            self._closed = True
            while not self._outbox.empty():
                if isinstance(item := self._outbox.get(), tuple):
                    item[1].close()
            self._end_session()

    def _end_session(self) -> None:
        self._session = None
        self._session_scope.close()

    # The reader's thread.

    def _read(self) -> None:
        try:
            for event in self._events:
                if event.HasField("start"):
                    self._begin(event.start)
                elif self._run and self._run.worker.listening:
                    self._forward(event, self._run)
            self._hang_up()
        except grpc.RpcError:
            self._hang_up()
        except ZygoteLostError:
            self._outbox.put(RefusalError(grpc.StatusCode.UNAVAILABLE, "the executor can't fork a worker"))
        except Exception as error:
            self._outbox.put(error)
        finally:
            if self._closed:
                self._close()

    def _forward(self, event: pb.HostEvent, run: Run) -> None:
        match event.WhichOneof("kind"):
            case "reply":
                replies = [event.reply, *self._events.replies_at_hand()]
                run.worker.send(b"".join([frame(Kind.REPLY, reply.data, reply.id, reply.more) for reply in replies]))
            case "probe":
                run.worker.send(frame(Kind.PROBE))
            case "hold":
                run.hold(event.hold)
                run.worker.send(frame(Kind.HOLD, frame_id=event.hold))
            case "stop":
                run.stop(event.stop.reason)

    def _begin(self, start: pb.Start) -> None:
        if self._run and self._run.worker.listening:
            raise invalid("a stream carries one run at a time")
        while not self._busy.acquire(timeout=HEARTBEAT_SECONDS):
            if self._closed:
                return
        has_state = self._session is not None
        try:
            if reason := intake.check(self._executor, start):
                self._reject(start, "ValidationError", reason)
            else:
                self._admit(start)
        except RefusalError as refusal:
            if not has_state or refusal.code not in _STEP_REFUSALS:
                raise
            self._reject(start, refusal.code.name, str(refusal))

    def _reject(self, start: pb.Start, kind: str, reason: str) -> None:
        """End a run and keep the stream. The reader skips what is left of the run's uploads."""
        error = pb.Error(type=kind, message=reason)
        finished = pb.Finished(status=pb.REJECTED, exit_code=1, error=error, session_alive=start.session)
        self._outbox.put(pb.ExecutorMessage(events=[pb.ExecutorEvent(finished=finished)]))
        self._busy.release()

    def _admit(self, start: pb.Start) -> None:
        executor = self._executor
        unhurried = executor.admission.is_quiet and not start.session
        with ExitStack() as scope:
            executor.admission.enter(start.depth, abandoned=lambda: self._closed)
            scope.callback(executor.admission.leave)
            worker, workspace = self._session or self._new_worker(start, scope)
            limits = intake.agree_limits(executor.settings, start.limits)
            timeout = min(start.timeout or executor.settings.code_timeout, executor.settings.max_timeout)
            job = intake.receive_uploads(start, limits, self._events, workspace, timeout)
            worker.listening = True
            worker.send(job, wait=False)  # First, so that it works while we get ready to listen.
            if start.session:
                worker.signal(signal.SIGCONT)
            self._run = run = Run(executor, start, limits, worker, workspace)
            executor.monitor.add(run)
            scope.callback(executor.monitor.remove, run)
            if unhurried:  # Killing and forking take a core each. Let the host read its result first.
                scope.callback(time.sleep, _HEAD_START_SECONDS)
            with self._closing:
                if self._closed:
                    return
                self._outbox.put((run, scope.pop_all()))
        worker.send()

    def _new_worker(self, start: pb.Start, scope: ExitStack) -> tuple[Worker, Workspace]:
        if start.session:
            scope = self._session_scope
            self._executor.admission.open_session()
            scope.callback(self._executor.admission.close_session)
        worker = intake.take_worker(self._executor, start, self._events, self._outbox.put, scope)
        scope.callback(worker.close)
        place = (worker, Workspace(worker.work))
        if start.session:
            worker.replace()
            self._session = place
        return place
