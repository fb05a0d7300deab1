"""Who may use an executor, and what the others are told."""

import ssl
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from support.server import CannotStartError, Doorman, Sidecar, free_port, wait_until

from codemode import (
    ClientConfig,
    Codemode,
    ConfigError,
    ExecutorAuthError,
    ExecutorConnectionError,
)
from codemode.project import certificates, private_files
from codemode.transport.diagnosis import find_mismatch
from executor_sidecar.wire import SERVICE, executor_pb2


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pki")
    ours, theirs = certificates.new_authority(), certificates.new_authority()
    identities = {
        "ca": ours,
        "foreign-ca": theirs,
        "server": certificates.issue_server(ours, certificates.DEFAULT_NAMES),
        "expired-server": certificates.issue_server(ours, certificates.DEFAULT_NAMES, days=-1),
        "misnamed-server": certificates.issue_server(ours, ["elsewhere.test"]),
        "client": certificates.issue_client(ours),
        "expired-client": certificates.issue_client(ours, days=-1),
        "foreign-client": certificates.issue_client(theirs),
    }
    for role, identity in identities.items():
        for path, content in identity.files(directory, role).items():
            private_files.write(path, content)
    return directory


def as_executor(pki, role="server"):
    files = {"tls_ca_file": pki / "ca.crt", "tls_cert_file": pki / f"{role}.crt", "tls_key_file": pki / f"{role}.key"}
    return {"tls_enabled": True, "tls_require_client_auth": True, **files}


def as_client(pki, role="client", ca="ca"):
    own = {"tls_client_cert_file": pki / f"{role}.crt", "tls_client_key_file": pki / f"{role}.key"} if role else {}
    return {"tls_enabled": True, "tls_ca_file": pki / f"{ca}.crt", **own}


@pytest.fixture(scope="module", params=["tcp", "unix"])
def mutual(request, pki):
    with Sidecar(unix=request.param == "unix", **as_executor(pki)) as sidecar:
        yield sidecar


@pytest.fixture
def refusal(connect, registry, client_log):
    """The message that a client gets. Checks that it came without a retry, and that nothing ran."""

    def refusal(sidecar, **settings):
        calls = []
        registry.register_tool("mark", lambda: calls.append(1), overwrite=True)
        client = connect(**sidecar.client_settings | settings)
        with pytest.raises(ExecutorAuthError) as caught:
            client.run("tools.mark()", correlation_id="refused")
        with pytest.raises(ExecutorAuthError):
            client.packages()
        assert not client.health_check()
        assert not calls and not client_log("run_retried")
        assert "refused" not in [line.get("correlation_id") for line in sidecar.logs]
        message = str(caught.value)
        assert client.config.executor_url in message and "\n" not in message
        assert sidecar.key not in message and "the-wrong-key" not in message
        return message

    return refusal


def test_a_client_with_key_and_certificate_runs_scripts_and_serves_their_calls(mutual, pki, connect, registry):
    registry.register_tool("double", lambda n: 2 * n)
    assert connect(**mutual.client_settings, **as_client(pki)).run("tools.double(21)").value == 42


@pytest.mark.parametrize(
    ("identity", "changes", "expected"),
    [
        ({}, {"executor_api_key": "the-wrong-key"}, "the API key is wrong"),
        ({}, {"executor_api_key": None}, "no API key was sent"),
        ({}, {"tls_enabled": False}, "expects TLS, and this client sent plain text"),
        ({"role": None}, {}, "requires a client certificate, and none is set"),
        ({"role": "expired-client"}, {}, "expired-client.crt, which expired on"),
        ({"role": "foreign-client"}, {}, "isn't a client's certificate from the CA that the executor trusts"),
        ({"role": "server"}, {}, "isn't a client's certificate"),
        ({"ca": "foreign-ca"}, {}, "from a CA that this client doesn't trust"),
        ({}, {"tls_ca_file": None}, "checked against the public authorities"),
    ],
)
def test_each_fault_of_a_client_has_its_own_message(mutual, pki, refusal, identity, changes, expected):
    assert expected in refusal(mutual, **as_client(pki, **identity) | changes)


@pytest.mark.parametrize(
    ("role", "expected"),
    [("expired-server", "has an expired certificate"), ("misnamed-server", "doesn't cover the name 'localhost'")],
)
def test_each_fault_of_the_executors_certificate_has_its_own_message(pki, refusal, role, expected):
    with Sidecar(**as_executor(pki, role)) as sidecar:
        settings = as_client(pki) | {"executor_url": f"http://localhost:{sidecar.port}"}
        assert expected in refusal(sidecar, **settings)
        # gRPC may report the name's other address, where nothing listens.
        assert expected in find_mismatch(ClientConfig(**settings), "ipv6:[::1]: Connection refused")


def test_tls_never_falls_back_to_plain_text(keyed, pki, refusal):
    assert "doesn't speak TLS" in refusal(keyed, **as_client(pki))
    assert "doesn't speak TLS" in refusal(keyed, executor_url=keyed.url.replace("http", "https"))


def test_https_turns_tls_on_and_a_client_certificate_is_needed_only_where_required(pki, connect):
    with Sidecar(**as_executor(pki) | {"tls_require_client_auth": False}) as sidecar:
        url = f"https://localhost:{sidecar.port}"
        assert connect(executor_url=url, executor_api_key=sidecar.key, tls_ca_file=pki / "ca.crt").execute("1") == "1"


def test_a_certificate_alone_is_enough_where_no_key_is_set(pki, connect):
    with Sidecar(api_key=None, **as_executor(pki)) as sidecar:
        assert connect(executor_url=sidecar.url, **as_client(pki)).execute("1") == "1"
        with pytest.raises(ExecutorAuthError, match="requires a client certificate"):
            connect(executor_url=sidecar.url, **as_client(pki, role=None)).execute("1")


def test_a_refused_client_works_once_its_certificate_is_replaced(mutual, pki, connect, tmp_path):
    def install(role):
        for kind in ("crt", "key"):
            Path(f"own.{kind}").write_bytes((pki / f"{role}.{kind}").read_bytes())

    install("expired-client")
    client = connect(**mutual.client_settings, **as_client(pki, role=tmp_path / "own"))
    with pytest.raises(ExecutorAuthError):
        client.run("1")
    install("client")
    assert client.execute("1") == "1"


@pytest.mark.parametrize("tls", [False, True])
def test_a_relay_with_no_executor_behind_it_is_worth_a_retry(pki, connect, tls):
    with Doorman() as relay, pytest.raises(ExecutorConnectionError, match="codemode docker status"):
        connect(executor_url=relay.url, retry_enabled=False, **as_client(pki) | {"tls_enabled": tls}).run("1")


def test_so_is_a_proxy_that_ends_tls_itself(pki, connect):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pki / "server.crt", pki / "server.key")
    context.set_alpn_protocols(["h2"])
    with Doorman(context) as proxy, pytest.raises(ExecutorConnectionError):
        connect(executor_url=proxy.url, retry_enabled=False, **as_client(pki, role=None)).run("1")


@pytest.mark.parametrize(
    ("setting", "file", "expected"),
    [
        ("tls_ca_file", "absent", "tls_ca_file: can't read"),
        ("tls_ca_file", "ca.key", "isn't a PEM certificate"),
        ("tls_client_key_file", "server.key", "its own unencrypted key"),
        ("tls_client_cert_file", "client.key", "its own unencrypted key"),
    ],
)
def test_an_unusable_file_is_named_before_anything_is_dialled(pki, connect, setting, file, expected):
    with Doorman() as port, pytest.raises(ConfigError, match=expected):
        connect(executor_url=port.url, **as_client(pki) | {setting: pki / file}).run("1")
    assert port.visitors == 0


def test_two_keys_are_valid_at_once_and_nothing_near_them(keyed, connect, refusal):
    for key in (keyed.key, "the-previous-key"):
        assert connect(executor_url=keyed.url, executor_api_key=key).execute("1") == "1"
    for key in (keyed.key[:-1], keyed.key + "x", "THE-PREVIOUS-KEY"):
        assert "the API key is wrong" in refusal(keyed, executor_api_key=key)


def test_only_the_health_check_needs_no_key(keyed):
    with grpc.insecure_channel(f"127.0.0.1:{keyed.port}", [("grpc.enable_http_proxy", 0)]) as channel:
        answer = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=SERVICE))
        assert answer.status == answer.SERVING
        for method in executor_pb2.DESCRIPTOR.services_by_name["Executor"].methods:
            with pytest.raises(grpc.RpcError) as caught:
                list(channel.stream_stream(f"/{SERVICE}/{method.name}")(iter([b""])))
            assert caught.value.code() is grpc.StatusCode.UNAUTHENTICATED


def test_an_executor_with_neither_key_nor_client_certificates_does_not_listen(pki):
    for tls in ({}, as_executor(pki) | {"tls_require_client_auth": False}):
        with pytest.raises(CannotStartError, match="without authentication"):
            Sidecar(api_key=None, **tls)


def test_a_key_with_the_line_break_that_echo_adds_works(connect):
    with Sidecar(api_key="a $key #1\n") as sidecar:
        assert connect(**sidecar.client_settings).execute("1") == "1"


def test_two_variables_are_all_that_a_client_needs_and_proxy_variables_are_ignored(keyed, monkeypatch):
    monkeypatch.setenv("CODEMODE_EXECUTOR_URL", f"http://localhost:{keyed.port}")
    monkeypatch.setenv("CODEMODE_EXECUTOR_API_KEY", keyed.key)
    with Doorman() as proxy:
        for name in ("http_proxy", "https_proxy", "grpc_proxy"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("no_proxy", "no_grpc_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        with Codemode.from_env() as client:
            assert client.run("1", correlation_id="two-variables").value == 1
        assert proxy.visitors == 0
    wait_until(lambda: "two-variables" in keyed.log_text)


def test_an_executor_that_is_down_is_never_replaced_by_the_embedded_one(connect):
    url = f"http://127.0.0.1:{free_port()}"
    with pytest.raises(ExecutorConnectionError, match=f"{url}.*refused.*codemode docker status"):
        connect(executor_url=url, retry_enabled=False).run("1")


def test_require_remote_forbids_the_embedded_executor(keyed, monkeypatch, connect):
    monkeypatch.setenv("CODEMODE_REQUIRE_REMOTE", "true")
    for make in (Codemode, Codemode.from_env, lambda: Codemode.from_client_config(ClientConfig())):
        with pytest.raises(ConfigError, match="require_remote"):
            make()
    assert connect(**keyed.client_settings).execute("1") == "1"


# The needles arrive reversed, and are compared that way, so that the search doesn't plant them.
SEARCH = """
import ctypes, os
found = []
for path in [*paths, f"/proc/{sidecar}/environ", f"/proc/{sidecar}/mem", f"/proc/{os.getppid()}/environ"]:
    try:
        open(path, "rb").close()
        found.append(path)
    except OSError:
        pass
for line in open("/proc/self/maps").read().splitlines():
    span, rights = line.split()[:2]
    start, end = (int(edge, 16) for edge in span.split("-"))
    if rights.startswith("rw") and ("[heap]" in line or "[stack]" in line or len(line.split()) == 5):
        memory = ctypes.string_at(start, end - start)
        for name, backwards in needles.items():
            at = -1
            while (at := memory.find(backwards[:-5:-1], at + 1)) >= 0:
                if memory[at : at + len(backwards)][::-1] == backwards:
                    found.append(name)
        del memory
sorted(set(found))
"""


def test_no_script_can_read_the_key_or_a_private_key(mutual, pki, connect):
    Path(".env").write_text(f"CODEMODE_EXECUTOR_API_KEY={mutual.key}\n")
    secrets = {name: (pki / name).read_bytes().splitlines()[2] for name in ("server.key", "client.key", "ca.key")}
    secrets |= {"api_key": mutual.key.encode(), "planted": b"a value that the script was given"}
    inputs = {
        "paths": [*(str(path) for path in pki.glob("*.key")), str(Path(".env").absolute())],
        "sidecar": mutual.process.pid,
        "needles": {name: secret[::-1] for name, secret in secrets.items()},
    }
    client = connect(**mutual.client_settings, **as_client(pki))
    result = client.run(SEARCH, inputs=inputs, env={"PLANTED": secrets["planted"].decode()})
    assert result.value == ["planted"], result.text
