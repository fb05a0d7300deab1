"""What both sides log, and what they don't."""

import json
import logging
import socket
import subprocess
import sys

import pytest
from support.server import Sidecar, wait_until

from codemode import ExecutorAuthError
from codemode.project import certificates


def executor_lines(sidecar, correlation_id):
    return [line for line in sidecar.logs if line.get("correlation_id") == correlation_id]


@pytest.mark.parametrize("own", [None, "order-7", 'two\nlines, "quoted" and 100%s é'])
def test_a_runs_correlation_id_is_in_its_result_and_in_both_logs(keyed, connect, registry, client_log, own):
    registry.register_tool("ping", lambda: None)
    result = connect(**keyed.client_settings, log_level="DEBUG").run("tools.ping()", correlation_id=own)
    assert result.correlation_id == own or (own is None and result.correlation_id)
    for event in ("tool_called", "run_finished"):
        assert [line["correlation_id"] for line in client_log(event)] == [result.correlation_id]
    assert wait_until(lambda: executor_lines(keyed, result.correlation_id))[-1]["event"] == "run_finished"


def test_each_run_gets_an_id_of_its_own(keyed, connect):
    client = connect(**keyed.client_settings)
    assert len({client.run("1").correlation_id for _ in range(5)}) == 5


def test_the_embedded_executors_lines_reach_the_hosts_logging(connect, caplog):
    caplog.set_level(logging.INFO, "codemode")
    connect().run("1", correlation_id="embedded")
    wait_until(lambda: {r.name for r in caplog.records if "embedded" in r.getMessage()} >= {"codemode.executor"})


def test_log_level_silences_both_sides(connect, caplog):
    caplog.set_level(logging.DEBUG, "codemode")
    with connect(log_level="WARNING") as client:
        assert client.execute("1") == "1"
    assert not [record for record in caplog.records if record.name.startswith("codemode")]


def test_even_debug_logs_hold_no_key_code_argument_or_output(keyed, connect, registry, client_log, caplog):
    def fail(text: str):
        raise ValueError(text)

    registry.register(fail)
    registry.register_tool("echo", lambda text: text)
    client = connect(**keyed.client_settings, log_level="DEBUG")
    given = {"inputs": {"given": "PRIVATE"}, "env": {"PRIVATE": "PRIVATE"}, "files": {"PRIVATE": "PRIVATE"}}
    for code in (
        "print(tools.echo('PRIVATE')); given",
        "tools.fail('PRIVATE')",
        "tools.fail(PRIVATE=1)",
        "import os; os.write(2, b'PRIVATE'); os.abort()",
        "PRIVATE PRIVATE",
        "import socket as PRIVATE",
    ):
        client.run(code, **given)
    with pytest.raises(ExecutorAuthError):
        connect(executor_url=keyed.url, executor_api_key="PRIVATE").run("1")
    client.run("1", correlation_id="the-last")
    wait_until(lambda: executor_lines(keyed, "the-last"))
    assert len(client_log("run_finished")) == 7
    for text in (caplog.text, keyed.log_text):
        assert "PRIVATE" not in text and keyed.key not in text


def test_every_line_of_the_executors_log_is_json(tmp_path, monkeypatch):
    monkeypatch.delenv("GRPC_VERBOSITY", raising=False)
    certificates.generate(tmp_path)
    files = {"tls_cert_file": tmp_path / "server.crt", "tls_key_file": tmp_path / "server.key"}
    with Sidecar(tls_enabled=True, **files) as sidecar:
        with socket.create_connection(("127.0.0.1", sidecar.port)) as plain:
            plain.sendall(b"GET / HTTP/1.1\r\n\r\n")
            plain.recv(1)
        sidecar.terminate()
        sidecar.wait()
        lines = [json.loads(line) for line in sidecar.log_text.splitlines()]
    assert lines and all(line.keys() >= {"event", "level", "timestamp"} for line in lines)


HOST = """
import logging, sys, structlog
from codemode import ClientConfig, Codemode, CodemodeError

seen = []
structlog.configure(processors=[lambda *event: seen.append(event) or "host"])
state = lambda: (logging.root.handlers[:], logging.root.level, logging.getLoggerClass(), dict(structlog.get_config()))
before = state()
with Codemode() as client:
    assert client.run("print(1); 1 / 0").error
try:
    Codemode.from_client_config(ClientConfig(executor_url="unix://" + sys.argv[1], retry_backoff_base_ms=1)).run("1")
except CodemodeError:
    sys.exit(state() != before or bool(seen))
sys.exit("it connected")
"""


def test_the_library_neither_configures_nor_writes_to_its_hosts_logging(tmp_path):
    (tmp_path / ".env").write_text("another program's line\n")
    host = subprocess.run([sys.executable, "-c", HOST, tmp_path / "absent"], capture_output=True, text=True)
    assert (host.returncode, host.stdout, host.stderr) == (0, "", "")
