"""OpenTelemetry spans and metrics. A process that hasn't imported OpenTelemetry pays nothing for them."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Container, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache, partial
from typing import TYPE_CHECKING, Any

from codemode.errors import CodemodeError
from codemode.registry.view import META_TOOLS

if TYPE_CHECKING:
    from codemode.result import ExecutionResult, ToolCall
    from codemode.transport.connection import Connection

_GAUGES = {
    "running": "Runs under way",
    "queued": "Runs that wait for a slot",
    "sessions": "Open sessions",
    "warm_workers": "Size of the pool of workers forked ahead",
    "max_running": "Slots for runs",
}
_BUCKETS = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 600)
_connections: weakref.WeakSet[Connection] = weakref.WeakSet()


def in_use() -> bool:
    return "opentelemetry.trace" in sys.modules or "opentelemetry.metrics" in sys.modules


def traced_run(connection: Connection, correlation_id: str, run: Callable[[], ExecutionResult]) -> ExecutionResult:
    if not in_use():
        return run()
    _connections.add(connection)
    instruments = _instruments()
    with instruments.span("codemode.run", {"codemode.correlation_id": correlation_id}) as span:
        status = "not_run"
        try:
            result = run()
            status = result.status.value
            instruments.run_duration.record(result.duration_ms / 1000, {"codemode.status": status})
            return result
        finally:
            instruments.runs.add(1, {"codemode.status": status})
            instruments.conclude(span, status)


@contextmanager
def traced_call(call: ToolCall, tools: Container[str]) -> Iterator[None]:
    name = call.name if call.name in tools or call.name in META_TOOLS else "unknown"  # Scripts can make up any number.
    instruments = _instruments()
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.id": call.id}
    with instruments.span(f"execute_tool {name}", tool) as span:
        yield
        instruments.calls.add(1, {"gen_ai.tool.name": name, "codemode.status": call.status})
        instruments.conclude(span, call.status)


class _Instruments:
    def __init__(self) -> None:
        from opentelemetry import metrics, trace

        self._tracer = trace.get_tracer("codemode")
        self._failed = trace.StatusCode.ERROR
        meter = metrics.get_meter("codemode")
        self.runs = meter.create_counter("codemode.runs", description="Runs, by status")
        self.run_duration = meter.create_histogram(
            "codemode.run.duration", unit="s", explicit_bucket_boundaries_advisory=_BUCKETS
        )
        self.calls = meter.create_counter("codemode.tool_calls", description="Tool calls, by tool and status")
        for name, description in _GAUGES.items():
            meter.create_observable_gauge(f"codemode.executor.{name}", [partial(_observe, name)], "", description)

    def span(self, name: str, attributes: dict[str, str]) -> AbstractContextManager[Any]:
        # An exception's message may hold arguments, so none is recorded.
        return self._tracer.start_as_current_span(
            name, attributes=attributes, record_exception=False, set_status_on_exception=False
        )

    def conclude(self, span: Any, status: str) -> None:
        span.set_attribute("codemode.status", status)
        if status not in ("ok", "awaiting_approval", "pending"):
            span.set_status(self._failed)


_instruments = cache(_Instruments)


def _observe(gauge: str, options: object) -> Iterator[Any]:
    from opentelemetry.metrics import Observation

    for connection in list(_connections):
        with suppress(CodemodeError):
            if connection.is_open:
                load = connection.describe(timeout=1).load
                yield Observation(getattr(load, gauge), {"codemode.executor": connection.name})
