"""A worker's life after confinement: take a job, run it, report."""

import atexit
import linecache
import logging
import mmap
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType
from typing import NoReturn

from msgspec import msgpack

from executor_sidecar.frames import INTERRUPT, Failure, Job, Kind, Outcome
from executor_sidecar.wire import codec
from executor_sidecar.worker import (
    drawing,
    failures,
    figures,
    garbage,
    javascript,
    loop_clock,
    machine,
    repeatable,
    streams,
)
from executor_sidecar.worker.bridge import Bridge
from executor_sidecar.worker.hurrying import Hurry
from executor_sidecar.worker.link import Link, Message
from executor_sidecar.worker.plan import Plan, Special
from executor_sidecar.worker.script import Script
from executor_sidecar.worker.stand_ins import LookAhead
from executor_sidecar.worker.value import ValueReader

_RESERVE_BYTES = 4 << 20
_decode_job = msgpack.Decoder(Job).decode
_FRAGILE_FILES = tuple(f"{failures.OUR_FILES}{name}.py" for name in ("frames/__init__", "worker/bridge", "worker/link"))
_SAFE_WAITS = (Link.wait_for_data.__code__, threading.Condition.wait.__code__)

Report = list[tuple[Kind, int, bytes]]


class Runtime:
    """Made once, in the zygote. Each worker goes on with its copy."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._link = Link()
        self._bridge = Bridge(self._link)
        self._script = Script(plan, self._bridge)
        self._hurry = Hurry(self._bridge.awaits_reply)
        self._interruptible = False
        self._outcome = Outcome()
        self._rehearsal = msgpack.encode(Job(plan.rehearsal, session=True, dialect=codec.Dialect().pack()))
        # Given up when the script has used all its memory, so that this can still be reported.
        self._reserve = mmap.mmap(-1, _RESERVE_BYTES, access=mmap.ACCESS_COPY)
        signal.signal(INTERRUPT, self._interrupt)

    def rehearse(self) -> None:
        """Go through a run of fixed code, so that a real one doesn't wait for its pages to be copied."""
        with self._link.looped_back():
            self._link.send([(Kind.JOB, 0, self._rehearsal)])
            self._serve_job(Special(), first=True)
        logging.shutdown()  # Every run ends with these.
        self._script.join_threads()
        linecache.cache.pop(self._script.files[0], None)
        self._script = Script(self._plan, self._bridge)
        garbage.collect()
        garbage.freeze()

    def serve(self, extra: Special, *, is_awaited: bool) -> NoReturn:
        """A rehearsal shortens the run but adds to the work, so a worker that runs are waiting for has none."""
        if not (is_awaited or self._link.has_data()):
            self.rehearse()
        self._serve_job(extra, first=True)
        while True:
            self._serve_job(extra, first=False)

    def _serve_job(self, extra: Special, *, first: bool) -> None:
        *uploads, (_, _, encoded_job) = self._bridge.next_job()
        job = _decode_job(encoded_job)
        os.environ.update(job.env)
        if "TZ" in job.env:
            time.tzset()
        if job.language == "JAVASCRIPT":
            javascript.run(extra.node, job.code, min(self._plan.max_memory_bytes, machine.memory_bytes()))
        self._begin_repeatably(job, uploads, first=first)
        if job.looks_ahead:
            self._bridge.look_ahead = LookAhead(self._bridge.drain, self._hurry.sleep)
        self._bridge.open(job)
        report = self._run(job, uploads)
        self._bridge.close(interrupted=self._outcome.status == "TIMEOUT")
        if job.stored and (readings := repeatable.take_readings()):
            report.append((Kind.CLOCK, 0, readings))
        self._link.send([*report, (Kind.OUTCOME, 0, msgpack.encode(self._outcome))])

    def _begin_repeatably(self, job: Job, uploads: list[Message], *, first: bool) -> None:
        readings = [payload for kind, _, payload in uploads if kind == Kind.CLOCK]
        if first:
            repeatable.begin(job.seed, readings, record=job.stored or (not job.session and job.language == "PYTHON"))
            if job.stored or job.looks_ahead:
                self._hurry.install()
        elif job.stored:
            repeatable.begin_step(job.seed, readings)
        self._hurry.on = job.hurried or job.looks_ahead

    def _run(self, job: Job, uploads: list[Message]) -> Report:
        script, began = self._script, loop_clock.now()
        if script.files:
            streams.begin_later_step()
        verbatim = job.language == "PYTHON_VERBATIM"
        encoded_inputs = next((data for kind, _, data in uploads if kind == Kind.INPUTS), None)
        try:
            inputs = codec.decode_inputs(encoded_inputs) if encoded_inputs else {}
            code = script.compile_verbatim(job.code) if verbatim else script.compile(job.code, inputs)
        except Exception as error:
            self._outcome = failures.rejection(error)
            self._print_traceback(verbatim)
            return []

        self._outcome = Outcome()
        report: Report = []
        self._attempt(lambda: script.run_verbatim(code) if verbatim else script.run(code))
        if self._outcome.status in ("OK", "ERROR"):
            if not job.session:
                self._attempt(script.join_threads)
            self._attempt(figures.capture_open)
            if not job.session:
                self._attempt(atexit._run_exitfuncs)  # Only now, as matplotlib's closes every figure.
            self._attempt(self._bridge.drain)
            if not verbatim:
                self._attempt(lambda: self._add_value(report, job, began))
            if not job.session:
                streams.flush()  # An object that is released may close the descriptor.
                self._attempt(script.release)
        streams.flush()
        script.source.remove()
        drawing.end_step()
        return [*((Kind.IMAGE, 0, png) for png in figures.take()), *report]

    def _attempt(self, step: Callable[[], object]) -> None:
        """Run something that may run the script's code. The first failure is the run's outcome."""
        if self._outcome.status == "TIMEOUT":
            return
        try:
            try:
                self._interruptible = True
                step()
            finally:
                self._interruptible = False
        except BaseException as error:
            if isinstance(error, MemoryError):
                self._reserve.close()
            if self._outcome.status == "OK":
                self._outcome = failures.outcome_of(error, self._script.files)
                if self._outcome.error and self._script.has_lost_tools:
                    self._outcome.error.message += ". Note that `tools` was assigned to; `del tools` restores it."

    def _add_value(self, report: Report, job: Job, began: float) -> None:
        reader = ValueReader(self._script, job, began, _is_fragile)
        try:
            payload = reader.read()
        except codec.CodecError as error:
            if self._outcome.status == "OK":
                self._outcome = Outcome("ERROR", 1, Failure("ValueError", str(error)))
            return
        if payload is not None:
            report.append((Kind.VALUE, 0, payload))
        if self._outcome.status == "OK":
            self._outcome.value_note = reader.note
            with suppress(Exception):
                self._outcome.variables = self._script.describe_variables() if payload is None else []

    def _print_traceback(self, verbatim: bool) -> None:
        if verbatim and self._outcome.error:
            with suppress(Exception):
                sys.stderr.write(self._outcome.error.traceback)

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        """Stop the script, unless that would tear a frame of the link. The signal is sent again."""
        if self._interruptible and frame and (frame.f_code in _SAFE_WAITS or not _is_fragile(frame)):
            raise failures.TimeLimitReached


def _is_fragile(frame: FrameType | None) -> bool:
    while frame and not frame.f_code.co_filename.startswith(_FRAGILE_FILES):
        frame = frame.f_back
    return frame is not None and frame.f_code.co_name != "_encode_call"
