"""OpenTelemetry spans and metrics. A process that hasn't imported OpenTelemetry pays nothing for them."""

import builtins
import sys
import weakref
from collections.abc import Callable, Container, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache, partial
from typing import Any

from codemode._util.steps import Steps
from codemode.calls.call import Outcome, Report
from codemode.errors import CodemodeError
from codemode.record.request import Request
from codemode.registry.view import META_TOOLS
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
    """Whether the application has imported OpenTelemetry."""
    return "opentelemetry.trace" in sys.modules or "opentelemetry.metrics" in sys.modules


@contextmanager
def traced_run(connection: Connection, request: Request) -> Iterator[Callable[[ExecutionResult], object]]:
    """The span of a run. It gives a function that takes the result, if there is one."""
    results: list[ExecutionResult] = []
    if not in_use():
        yield results.append
        return
    _connections.add(connection)
    instruments = _instruments()
    with instruments.span("codemode.run", {"codemode.correlation_id": request.correlation_id}, request.tenant) as span:
        raised = ""
        try:
            yield results.append
        except BaseException as error:
            raised = type(error).__name__
            raise
        finally:
            status = results[0].status.value if results else "not_run"
            if results:
                instruments.run_duration.record(results[0].duration_ms / 1000, {"codemode.status": status})
            instruments.runs.add(1, {"codemode.status": status})
            instruments.conclude(span, status, _raised_in_script(results[0]) if results else raised)


def _raised_in_script(result: ExecutionResult) -> str:
    """A script can make up any class name, and put data in it, so only well-known ones are told."""
    name = result.error.type if result.error and result.status == "error" else ""
    return name if name == "ToolError" or isinstance(getattr(builtins, name, None), type) else ""


def traced_call(call: ToolCall, tools: Container[str], tenant: str | None, invoking: Steps[Report]) -> Steps[Report]:
    """Invoke a tool inside a span."""
    with _call_span(call, tools, tenant) as conclude:
        report = yield from invoking
        conclude(*((report.status, report.raised) if isinstance(report, Outcome) else ("unknown", "")))
        return report


def note_call(call: ToolCall, tools: Container[str], tenant: str | None) -> None:
    """Leave a span for a call that didn't get as far as its tool."""
    with _call_span(call, tools, tenant) as conclude:
        conclude(call.status, "")


@contextmanager
def _call_span(call: ToolCall, tools: Container[str], tenant: str | None) -> Iterator[Callable[[str, str], None]]:
    name = call.name if call.name in tools or call.name in META_TOOLS else "unknown"  # Scripts can make up any number.
    instruments = _instruments()
    tool = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name, "gen_ai.tool.call.id": call.id}

    def conclude(status: str, raised: str) -> None:
        instruments.calls.add(1, {"gen_ai.tool.name": name, "codemode.status": status})
        instruments.conclude(span, status, raised)

    with instruments.span(f"execute_tool {name}", tool, tenant) as span:
        yield conclude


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

    def span(self, name: str, attributes: dict[str, str], tenant: str | None) -> AbstractContextManager[Any]:
        if tenant:  # Only spans have it. Metrics would grow with the number of tenants.
            attributes["codemode.tenant"] = tenant
        # An exception's message may hold arguments, so none is recorded.
        return self._tracer.start_as_current_span(
            name, attributes=attributes, record_exception=False, set_status_on_exception=False
        )

    def conclude(self, span: Any, status: str, raised: str) -> None:
        span.set_attribute("codemode.status", status)
        if status not in ("ok", "awaiting_approval", "pending"):
            span.set_status(self._failed)
            span.set_attribute("error.type", raised or status)


_instruments = cache(_Instruments)


def _observe(gauge: str, options: object) -> Iterator[Any]:
    from opentelemetry.metrics import Observation

    for connection in list(_connections):
        with suppress(CodemodeError):
            if connection.is_open:
                load = connection.describe(timeout=1).load
                yield Observation(getattr(load, gauge), {"codemode.executor": connection.name})
