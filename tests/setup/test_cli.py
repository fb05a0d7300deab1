"""`codemode run`, `serve`, `validate`, `doctor` and `--version`."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from support.server import Doorman

from codemode import __version__
from codemode.project import certificates, envfile, private_files

CODEMODE = [sys.executable, "-m", "codemode"]
TOOLS = """
from codemode import tool

@tool
def add(a: int, b: int) -> int:
    return a + b

@tool(requires_approval=True)
def pay(amount: int) -> str:
    return "paid"
"""


@pytest.fixture
def run(cli, keyed):
    envfile.update(".env", {"CODEMODE_EXECUTOR_URL": keyed.url, "CODEMODE_EXECUTOR_API_KEY": keyed.key})
    return lambda code, *options: cli("run", "-", *options, input=code)


def one_line(result):
    assert result.exit_code != 0 and result.stderr.count("\n") == 1, result.output
    return result.stderr


def test_version(cli):
    assert cli("--version").stdout == f"codemode, version {__version__}\n"


def test_run_needs_no_set_up():
    Path("script.py").write_bytes("print('é')\r\n6 * 7\r\n".encode("utf-8-sig"))
    done = subprocess.run([*CODEMODE, "run", "script.py"], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "é\n42\n", "")


def test_run_keeps_the_streams_apart_and_puts_the_value_on_its_own_line(run):
    result = run("import sys; print('\\x1b[1mout', end=''); print('err', file=sys.stderr); {'a': None}")
    assert (result.stdout, result.stderr) == ('\x1b[1mout\n{"a": null}\n', "err\n")


@pytest.mark.parametrize(
    ("code", "exit_code", "expected"),
    [
        ("print('kept')\n1 / 0", 1, "line 2: ZeroDivisionError"),
        ("print('kept'); exit(3)", 3, "code 3"),
        ("print('kept')\nwhile True: pass", None, "Timeout"),
    ],
)
def test_run_exits_as_the_script_does(run, code, exit_code, expected):
    result = run(code, "--timeout", "30" if exit_code else "1")
    assert result.exit_code == (exit_code or result.exit_code) != 0
    assert result.stdout == "kept\n" and expected in result.stderr


def test_run_takes_tools_from_modules_and_files_whatever_they_are_called(run):
    Path("shop_tools.py").write_text(TOOLS)
    Path("lib").mkdir()
    Path("lib/json.py").write_text(
        "import codemode\nr = codemode.ComponentRegistry()\nr.register_tool('two', lambda: 2)"
    )
    result = run("tools.add(1, tools.two())", "--tools", "shop_tools", "--tools", "lib/json.py")
    assert result.stdout == "3\n" and sys.modules["json"] is json


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("absent", "", "No module named"),
        ("absent.py", "", "no such file"),
        ("t.py", "", "no @tool"),
        ("t.py", "x", "Name"),
    ],
)
def test_run_names_what_is_wrong_with_the_tools(run, monkeypatch, name, content, expected):
    monkeypatch.delitem(sys.modules, "t", raising=False)
    Path("t.py").write_text(content)
    assert expected in one_line(run("1", "--tools", name))
    sys.modules.pop("t", None)


def test_run_asks_for_approval_in_a_terminal_and_stops_without_one(run):
    Path("paying.py").write_text(TOOLS)
    assert "pay({'amount': 5}) needs approval" in one_line(run("tools.pay(5)", "--tools", "paying.py"))
    Path("script.py").write_text("tools.pay(5)")
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\n")
    done = subprocess.run([*CODEMODE, "run", "script.py", "--tools", "paying.py"], stdin=terminal, capture_output=True)
    os.close(keyboard), os.close(terminal)
    assert done.stdout.strip() == b'"paid"' and b"Allow pay({'amount': 5})?" in done.stderr


def test_run_passes_files_in_and_out(run):
    Path("in.txt").write_text("text")
    code = "n = open('out.txt', 'w').write(open('in.txt').read().upper())"
    assert "--save-files" in run(code, "--file", "in.txt").stderr
    assert run(code, "--file", "in.txt", "--save-files", "made").exit_code == 0
    assert Path("made/out.txt").read_text() == "TEXT"


def test_run_refuses_what_it_cannot_run_in_one_line(run, cli, monkeypatch):
    assert "UTF-8" in one_line(run("1".encode("utf-16")))
    assert "allowed_libraries" in one_line(run("1", "--library", "left-pad"))
    assert "No such file" in cli("run", "absent.py").stderr
    monkeypatch.setenv("CODEMODE_MAX_CODE_LENGTH", "10")
    assert "max_code_length" in one_line(run("1" * 11)) and "max_code_length" in one_line(run("1" * 99))
    monkeypatch.setenv("CODEMODE_EXECUTOR_API_KEY", "wrong")
    assert "the API key is wrong" in one_line(run("1"))


@pytest.mark.parametrize("where", [["--port", "0"], ["--socket", "s"]])
def test_serve_runs_this_folders_executor_until_sigterm(cli, connect, where):
    cli("init")
    Path("grpc.py").write_text("raise SystemExit('the folder shadowed a package')")
    Path("codemode.yaml").rename("other.yaml")
    command = [sys.executable, "-P", *CODEMODE[1:], "serve", "--config", "other.yaml", *where]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as server:
        try:
            address = json.loads(server.stderr.readline())["address"]
            Path("other.yaml").rename("codemode.yaml")
            url = f"unix://{Path('s').absolute()}" if address.startswith("unix:") else f"http://{address}"
            assert connect(executor_url=url).execute("6 * 7") == "42"
        finally:
            server.terminate()
            server.communicate()
    assert server.returncode == 0


def test_serve_refuses_no_authentication_and_a_taken_port(cli):
    assert "`codemode init`" in one_line(cli("serve"))
    cli("init", "--no-tls")
    with Doorman() as taken:
        port = taken.url.rpartition(":")[2]
        done = subprocess.run([*CODEMODE, "serve", "--port", port], capture_output=True, text=True)
    assert done.returncode and done.stderr.count("\n") == 1 and "check that it is free" in done.stderr


def test_validate_shows_each_settings_source_and_no_secret(cli, monkeypatch):
    cli("init")
    monkeypatch.setenv("CODEMODE_DOCKER_CPUS", "1")
    rows = {name: rest for name, *rest in map(str.split, cli("validate", "--all").stdout.splitlines())}
    assert rows["executor_url"] == ["http://localhost:8001", "(codemode.yaml)"]
    assert rows["api_key"] == ["**********", "(.env)"]
    assert rows["docker.cpus"] == ["1.0", "(the", "environment)"]
    assert rows["retry_enabled"] == ["true", "(default)"]
    assert "retry_enabled" not in cli("validate").stdout


@pytest.mark.parametrize(
    ("variable", "value", "expected"),
    [
        ("CODE_TIMEOUT", "-1", "greater than 0"),
        ("DOCKER_CPUS", "many", "CODEMODE_DOCKER_CPUS"),
        ("TLS_CA_FILE", "absent", "can't read"),
        ("TLS_CA_FILE", ".env", "isn't a PEM certificate"),
        ("TLS_KEY_FILE", ".codemode/tls/client.key", "tls_cert_file and tls_key_file"),
        ("TLS_CLIENT_KEY_FILE", ".codemode/tls/server.key", "tls_client_cert_file and tls_client_key_file"),
        ("TLS_ENABLED", "false", "tls_require_client_auth needs tls_enabled"),
    ],
)
def test_validate_finds_what_would_fail_later(cli, variable, value, expected):
    cli("init")
    envfile.update(".env", {f"CODEMODE_{variable}": value})
    assert expected in one_line(cli("validate"))


def test_validate_warns_of_a_certificate_before_it_expires(cli):
    cli("init")
    cli("tls", "generate-certs", "--days", "5")
    assert "client.crt expires in 5 days" in cli("validate").stderr
    expired = certificates.issue_client(certificates.load_authority(certificates.DIRECTORY), days=-1)
    with private_files.writing(expired.files(certificates.DIRECTORY, "client")):
        assert "client.crt has expired" in one_line(cli("validate"))


def test_validate_warns_of_what_is_probably_not_meant(cli):
    variables = {"EXECUTOR_ULR": "x", "COMPOSE_IMAGE": "x", "API_KEY": "x", "EXECUTOR_URL": "http://far.test"}
    envfile.update(".env", {f"CODEMODE_{name}": value for name, value in variables.items()})
    Path(".env").chmod(0o644)
    Path("codemode.yml").touch()
    result = cli("validate")
    expected = ["mean CODEMODE_EXECUTOR_URL?", "rename it", "chmod 600", "differs from api_key", "in plain text"]
    assert result.exit_code == 0
    for warning, words in zip(result.stderr.splitlines(), expected, strict=True):
        assert words in warning


@pytest.fixture
def doctor(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent")

    def doctor():
        result = cli("doctor")
        return result.exit_code, {line[6:17].strip(): line for line in result.stdout.splitlines()}

    return doctor


def test_doctor_runs_a_script_and_does_without_docker(doctor):
    exit_code, lines = doctor()
    assert exit_code == 0 and "embedded" in lines["executor"] and "Landlock" in lines["sandbox"]
    assert lines["tool call"].startswith("ok") and "start Docker" in lines["docker"]


def test_doctor_fails_with_the_remedy(doctor, run):
    envfile.update(".env", {"CODEMODE_EXECUTOR_API_KEY": "wrong"})
    exit_code, lines = doctor()
    assert exit_code == 1 and lines["executor"].startswith("FAIL") and "CODEMODE_EXECUTOR_API_KEY" in lines["executor"]
    Path("codemode.yaml").write_text("docker: {imag: x}")
    exit_code, lines = doctor()
    assert exit_code == 1 and "did you mean 'image'?" in lines["settings"]
