"""init, build, start and status, typed by a user who isn't root, and what works afterwards."""

import json
import sys

import pytest
from support.deployments import CHECKOUT, run

from codemode import ExecutorAuthError
from codemode.project import certificates, envfile

APPLICATION = """
import os, sys
from codemode import ClientConfig, Codemode, ComponentRegistry

registry = ComponentRegistry()
registry.register_tool("application_uid", lambda: os.getuid())
client = {client}
print(client.execute("import os; [os.getuid(), tools.application_uid()]"))
"""


def test_from_env_runs_scripts_in_the_container_and_tools_in_the_application(deployed):
    output = deployed.python("-c", APPLICATION.format(client="Codemode.from_env(registry)"))
    assert json.loads(output) == [10001, deployed.user.id]


def test_a_url_and_a_key_take_the_other_settings_from_the_folder(deployed):
    key = envfile.read(deployed.directory / ".env")["CODEMODE_API_KEY"]
    client = (
        "Codemode.from_client_config(ClientConfig(executor_url=sys.argv[1], executor_api_key=sys.argv[2]), registry)"
    )
    output = deployed.python("-c", APPLICATION.format(client=client), f"http://localhost:{deployed.port}", key)
    assert json.loads(output) == [10001, deployed.user.id]


def test_status_shows_what_is_in_force(deployed):
    status = deployed.status()
    assert status["healthy"]
    assert status["url"] == f"https://127.0.0.1:{deployed.port}"
    assert status["authentication"] == {"tls": True, "client_certificates": True, "api_key": True}
    assert status["isolation"]["level"] == "per-run"
    assert status["container"]["network"] == "none"
    assert status["load"]["max_running"] == 256
    assert "confined by Landlock" in deployed.docker("status").stdout


def test_starting_again_changes_nothing(deployed, daemon):
    before = daemon.containers.get(deployed.name).attrs["State"]["StartedAt"]
    assert "already healthy" in deployed.docker("start").stdout
    assert daemon.containers.get(deployed.name).attrs["State"]["StartedAt"] == before


def test_each_refused_client_is_told_why_and_runs_nothing(deployed, registry, tmp_path):
    certificates.generate(tmp_path / "foreign")
    expired = certificates.issue_client(certificates.load_authority(deployed.directory / ".codemode/tls"), days=-1)
    for path, content in expired.files(tmp_path, "expired").items():
        path.write_bytes(content)
    calls = []
    registry.register_tool("mark", lambda: calls.append(1))

    def credentials(name):
        return {"tls_client_cert_file": tmp_path / f"{name}.crt", "tls_client_key_file": tmp_path / f"{name}.key"}

    for settings, cause in [
        ({"executor_api_key": "wrong"}, "API key is wrong"),
        ({"tls_client_cert_file": None, "tls_client_key_file": None}, "requires a client certificate"),
        (credentials("foreign/client"), "from the CA that the executor trusts"),
        (credentials("expired"), "which expired on"),
        ({"tls_ca_file": tmp_path / "foreign/ca.crt"}, "CA that this client doesn't trust"),
        ({"tls_enabled": False}, "sent plain text"),
    ]:
        with deployed.connect(registry, **settings) as client, pytest.raises(ExecutorAuthError, match=cause):
            client.run("tools.mark()")
    assert not calls


def test_the_log_is_json_with_the_correlation_id_and_no_secret(deployed):
    with deployed.connect() as client:
        client.run("'a private thought'", correlation_id="order-17")
    log = deployed.docker("logs").stdout
    assert "order-17" in [json.loads(line).get("correlation_id") for line in log.splitlines()]
    assert "private thought" not in log
    assert envfile.read(deployed.directory / ".env")["CODEMODE_API_KEY"] not in log
    assert len(deployed.docker("logs", "--tail", "1").stdout.splitlines()) == 1


def test_the_behaviour_suite_passes_against_the_container(deployed):
    command = [sys.executable, "-m", "pytest", "-q", "-n", "2", "tests/behaviour", "--executor-config", deployed.config]
    assert " passed" in run(command, cwd=CHECKOUT).stdout


def test_with_a_key_alone_two_variables_are_all_that_a_client_needs(new_project, user):
    project = new_project("--no-tls")
    project.docker("start")
    assert project.status()["authentication"] == {"tls": False, "client_certificates": False, "api_key": True}
    variables = {
        "CODEMODE_EXECUTOR_URL": f"http://localhost:{project.port}",
        "CODEMODE_EXECUTOR_API_KEY": envfile.read(project.directory / ".env")["CODEMODE_API_KEY"],
    }
    program = [user.bin / "python", "-c", APPLICATION.format(client="Codemode.from_env(registry)")]
    assert json.loads(user.run(program, cwd="/", env=variables).stdout) == [10001, user.id]
    refused = user.run(program, cwd="/", env=variables | {"CODEMODE_EXECUTOR_API_KEY": "wrong"}, ok=False)
    assert "API key is wrong" in refused.stderr
