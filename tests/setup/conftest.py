import json
import logging
import sys

import pytest
from click.testing import CliRunner
from support.server import Sidecar

from codemode import ClientConfig, Codemode
from codemode.cli import main


@pytest.fixture
def cli(monkeypatch):
    """Runs a command in this process. Any exception that would show as a traceback fails the test."""
    monkeypatch.setenv("GRPC_VERBOSITY", "NONE")  # As the command does, but undone afterwards.
    monkeypatch.setattr(sys, "path", sys.path.copy())
    runner = CliRunner()
    runner.mix_stderr = False  # Click 8.1 merges the streams.
    return lambda *words, input=None: runner.invoke(main, list(map(str, words)), input, catch_exceptions=False)


@pytest.fixture
def connect(registry):
    """Makes clients that read this test's folder, whatever --executor-config says."""
    clients = []

    def connect(**settings):
        clients.append(Codemode.from_client_config(ClientConfig(**settings), registry))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()


@pytest.fixture(scope="session")
def keyed():
    """An executor with a key and no TLS, for tests that leave it running."""
    with Sidecar(previous_api_key="the-previous-key", log_level="DEBUG", max_concurrent_runs=4) as sidecar:
        yield sidecar


@pytest.fixture
def client_log(caplog):
    """Gives the client's log lines of one event."""
    caplog.set_level(logging.DEBUG, "codemode")

    def lines(event):
        records = [json.loads(record.getMessage()) for record in caplog.records if record.name == "codemode"]
        return [record for record in records if record["event"] == event]

    return lines
