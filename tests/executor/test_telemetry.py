"""OpenTelemetry's providers are global, so these run in processes of their own."""

import json
import subprocess
import sys

PROGRAM = """
import json
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from codemode import Codemode

trace.set_tracer_provider(provider := TracerProvider())
provider.add_span_processor(SimpleSpanProcessor(exporter := InMemorySpanExporter()))
metrics.set_meter_provider(MeterProvider([reader := InMemoryMetricReader()]))
tracer = trace.get_tracer("app")

client = Codemode()
client.registry.register_tool("query", lambda secret: tracer.start_span("database").end())
with tracer.start_as_current_span("request"):
    client.with_options(tenant="acme").run("tools.query('hunter2'); 1 / 0")

spans = exporter.get_finished_spans()
names = {span.context.span_id: span.name for span in spans}
print(json.dumps({
    "parents": {span.name: span.parent and names[span.parent.span_id] for span in spans},
    "failed": [span.name for span in spans if not span.status.is_ok],
    "tenants": {span.name: span.attributes.get("codemode.tenant") for span in spans if span.attributes},
    "all metrics": reader.get_metrics_data().to_json(),
    "everything": [span.to_json() for span in spans],
    "metrics": {
        metric.name: getattr(point, "value", None) or getattr(point, "count", 0)
        for metric in reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
        for point in metric.data.data_points
    },
}))
"""


def output_of(program):
    return subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True, check=True).stdout


def test_spans_nest_under_the_callers_and_metrics_count_runs_queue_and_pool():
    seen = json.loads(output_of(PROGRAM))
    assert seen["parents"] == {
        "request": None,
        "codemode.run": "request",
        "execute_tool query": "codemode.run",
        "database": "execute_tool query",
    }
    assert seen["failed"] == ["codemode.run"]
    assert seen["tenants"] == {"codemode.run": "acme", "execute_tool query": "acme"}
    assert "acme" not in seen["all metrics"]
    assert "hunter2" not in str(seen["everything"])
    expected = {"runs": 1, "run.duration": 1, "tool_calls": 1, "executor.queued": 0, "executor.warm_workers": 3}
    assert {name: seen["metrics"][f"codemode.{name}"] for name in expected} == expected


def test_a_failed_span_has_an_error_type_that_no_script_makes_up():
    more_runs = """
client.registry.register_tool("find", lambda: {}["key"])
for code in ("tools.find()", "class Secret(Exception): pass\\nraise Secret", "1 +", "1"):
    client.run(code)
print([span.attributes.get("error.type") for span in exporter.get_finished_spans()[4:]])
"""
    types = output_of(PROGRAM + more_runs).splitlines()[-1]
    assert types == str(["KeyError", "ToolError", "error", "rejected", None])


def test_an_application_without_it_never_loads_it():
    program = "import sys, codemode; codemode.Codemode().run('1'); print('opentelemetry' in sys.modules)"
    assert output_of(program) == "False\n"
