"""The image's own programs, outside a container."""

import os
import socket
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from support.server import Sidecar

from codemode import ClientConfig, ExecutorConnectionError
from codemode.project import certificates
from executor_sidecar.container import relay, slots
from executor_sidecar.settings import container
from executor_sidecar.settings.executor import ExecutorSettings
from executor_sidecar.settings.loading import SettingsError

TLS = {"tls_enabled": True, "tls_ca_file": "ca.crt", "tls_cert_file": "server.crt", "tls_key_file": "server.key"}


@pytest.fixture
def relay_to():
    listener = socket.create_server(("127.0.0.1", 0))

    def serve(path):
        with suppress(OSError):
            relay.serve(listener, str(path))

    def relay_to(path):
        threading.Thread(target=serve, args=(path,), daemon=True).start()
        return listener.getsockname()

    yield relay_to
    listener.shutdown(socket.SHUT_RDWR)
    listener.close()


def test_the_relay_carries_runs_and_outlives_the_executor(relay_to, connect):
    with Sidecar(unix=True) as sidecar:
        host, port = relay_to(sidecar.settings["sidecar_socket"])
        client = connect(executor_url=f"http://{host}:{port}", executor_api_key=sidecar.key, retry_max_attempts=2)
        data = os.urandom(5 << 20)
        assert client.run("data[::-1]", inputs={"data": data}).value == data[::-1]
        sidecar.kill()
        with pytest.raises(ExecutorConnectionError):
            client.run("1")
        sidecar.restart()
        assert client.execute("6 * 7") == "42"


def test_the_relay_delivers_last_words_and_then_lets_go(relay_to):
    with socket.create_server("executor.sock", family=socket.AF_UNIX) as listener:
        client = socket.create_connection(relay_to("executor.sock"), timeout=30)
        with listener.accept()[0] as executor:
            executor.sendall(b"goodbye")
        with client, client.makefile("rb") as replies:
            assert replies.read() == b"goodbye"


def test_each_replica_claims_a_socket_of_its_own(monkeypatch, tmp_path):
    monkeypatch.setattr(slots, "SOCKET_DIRECTORY", str(tmp_path))
    monkeypatch.setenv("CODEMODE_COMPOSE_REPLICAS", "2")
    for role in slots.ROLES:
        for slot in range(2):
            Path(slots.lock_path(role, slot)).touch()
        assert [Path(slots.claim_socket(role)).name for _ in range(2)] == ["executor.sock", "executor-1.sock"]


def test_the_container_gets_the_executors_settings_and_no_others(tmp_path):
    certificates.generate(tmp_path)
    own = {"api_key": "0123: #$'", "max_code_length": 99, "code_timeout": 1e-5, "allowed_imports": ["no"]}
    foreign = {"continuation_secret": "host", "executor_api_key": "host", "sidecar_host": "host", "work_dir": "host"}
    files = container.settings_files(ClientConfig(**TLS, tls_require_client_auth=True, **own, **foreign))
    assert files.keys() == {"codemode.yaml", "ca.crt", "server.crt", "server.key"}
    assert b"host" not in files["codemode.yaml"]

    (inner := tmp_path / "inner").mkdir()
    (inner / "codemode.yaml").write_bytes(files["codemode.yaml"])
    received = ExecutorSettings.from_file(inner / "codemode.yaml")
    assert received.model_dump(include=set(own)) == ExecutorSettings(**own).model_dump(include=set(own))
    assert received.tls_key_file == inner / "server.key"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({}, "no authentication"),
        ({"api_key": "key", "tls_enabled": True}, "tls_cert_file"),
        ({"api_key": "key", **TLS}, "can't read .*server.crt"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_a_container_exists(settings, cause):
    with pytest.raises(SettingsError, match=cause):
        container.settings_files(ExecutorSettings(**settings))
