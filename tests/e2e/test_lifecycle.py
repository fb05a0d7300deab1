"""Stopping, replacing, losing and failing to start an executor."""

import os
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.deployments import Project, traces, unique
from support.server import wait_until

from codemode import ExecutorConnectionError

PAY_TWICE = "first = tools.pay('rent'); tools.wait(); [first, tools.pay('power')]"


class Bank:
    """Tools that hold a script between two payments."""

    def __init__(self, registry):
        self.payments = []
        self.reached, self.release = threading.Event(), threading.Event()
        registry.register(self.pay)
        registry.register(self.wait)

    def pay(self, bill: str) -> int:
        self.payments.append(bill)
        return len(self.payments)

    def wait(self) -> None:
        self.reached.set()
        self.release.wait(120)

    def begin(self, client):
        pool = ThreadPoolExecutor(1)
        future = pool.submit(client.run, PAY_TWICE, timeout=120)
        pool.shutdown(wait=False)
        assert self.reached.wait(60)
        return future


@pytest.fixture
def bank(registry):
    return Bank(registry)


@pytest.fixture(scope="module")
def module_project(user, image):
    project = Project(user, image=image)
    yield project
    project.close()


@pytest.fixture
def project(module_project):
    module_project.docker("start")
    return module_project


def test_a_run_survives_docker_restart_and_pays_once(project, daemon, registry, bank):
    with project.connect(registry) as client:
        run = bank.begin(client)
        daemon.containers.get(project.name).restart(timeout=1)
        bank.release.set()
        assert run.result().value == [1, 2]
        assert bank.payments == ["rent", "power"]
        assert client.execute("6 * 7") == "42"


def test_a_run_survives_docker_kill_once_the_container_is_back(project, daemon, registry, bank):
    with project.connect(registry) as client:
        run = bank.begin(client)
        daemon.containers.get(project.name).kill()
        bank.release.set()
        assert project.status(ok=False)["state"] == "stopped"
        project.docker("start")
        assert run.result().value == [1, 2]
        assert bank.payments == ["rent", "power"]


def test_without_retries_a_killed_run_says_what_happened(project, daemon, registry, bank):
    with project.connect(registry, retry_enabled=False) as client:
        run = bank.begin(client)
        daemon.containers.get(project.name).kill()
        result = run.result()
        bank.release.set()
        assert (result.status, result.error.type) == ("crashed", "ExecutorLost")
        assert [(call.name, call.status) for call in result.tool_calls] == [("pay", "ok"), ("wait", "unknown")]
        with pytest.raises(ExecutorConnectionError, match="codemode docker status"):
            client.run("6 * 7")
        project.docker("start")
        assert client.execute("6 * 7") == "42"
    assert bank.payments == ["rent"]


def test_stop_lets_a_script_finish_and_refuses_new_ones(project, registry, bank):
    with project.connect(registry, retry_enabled=False) as client, ThreadPoolExecutor() as pool:
        run = bank.begin(client)
        stopping = pool.submit(project.docker, "stop")
        wait_until(lambda: '"draining"' in project.docker("logs", "--tail", "1").stdout)
        assert project.status(ok=False)["state"] == "draining"
        with pytest.raises(ExecutorConnectionError):
            client.run("6 * 7")
        bank.release.set()
        assert run.result().value == [1, 2]
        assert "Stopped" in stopping.result().stdout
    assert "isn't running" in project.docker("stop").stdout


def test_a_stopped_relay_is_noticed_and_started_again(project, daemon):
    daemon.containers.get(f"{project.name}-relay").kill()
    assert project.status(ok=False)["state"] == "unreachable"
    project.docker("start")
    assert project.status()["healthy"]


def test_a_failed_replacement_puts_the_old_executor_back(project, daemon):
    before = daemon.containers.get(project.name).id
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "is taken" in project.refusal("start", "--port", taken.getsockname()[1])
    assert daemon.containers.get(project.name).id == before
    assert traces(daemon, project.name) == [project.name, f"{project.name}-relay", f"{project.name}-socket"]
    with project.connect() as client:
        assert client.execute("6 * 7") == "42"


def test_another_project_does_not_take_over_the_name(project, new_project):
    other = new_project()
    assert str(project.directory) in other.refusal("start", "--name", project.name)
    assert str(project.directory) in other.refusal("remove", env={"CODEMODE_DOCKER_NAME": project.name})


def test_start_says_what_the_image_lacks(project):
    started = project.docker("start", env={"CODEMODE_DOCKER_PACKAGES": "pandas,humanize"})
    assert "the image lacks humanize;" in started.stderr


def test_an_interrupted_replacement_puts_the_old_executor_back(project, daemon, registry, bank):
    before = daemon.containers.get(project.name)
    with project.connect(registry) as client:
        run = bank.begin(client)
        command = [sys.executable, "-m", "codemode", "docker", "start"]
        edited = os.environ | {"CODEMODE_CODE_TIMEOUT": "31"}
        since = time.time()
        with subprocess.Popen(command, cwd=project.directory, env=edited) as start:
            wait_until(lambda: b'"draining"' in before.logs(since=since), 60)
            start.terminate()
            bank.release.set()
        assert (start.returncode, run.result().value) == (1, [1, 2])
    assert daemon.containers.get(project.name).id == before.id
    assert project.status()["healthy"]


def test_start_applies_an_edit_and_remove_leaves_nothing(project, daemon):
    def volumes():
        return {mount["Name"] for mount in daemon.containers.get(project.name).attrs["Mounts"]}

    made = volumes()
    project.edit(executor={"blocked_imports": ["json"], "previous_api_key": "the $old #key"})
    assert "already" not in project.docker("start").stdout
    with project.connect(executor_api_key="the $old #key") as client:
        assert client.run("import json").status == "rejected"
    made |= volumes()

    project.docker("remove")
    assert traces(daemon, project.name) == []
    assert not made & {volume.name for volume in daemon.volumes.list()}
    assert project.status(ok=False)["state"] == "missing"
    assert "codemode docker start" in project.refusal("logs")


def test_a_start_that_cannot_work_names_the_remedy_and_leaves_nothing(new_project, daemon, base_image):
    project = new_project()
    assert "codemode docker build" in project.refusal("start", "--image", unique("absent"))
    assert "isn't an executor's image" in project.refusal("start", "--image", base_image)
    assert "absent" in project.refusal("start", env={"CODEMODE_DOCKER_RUNTIME": "absent"})
    assert "tls_key_file belongs" in project.refusal("start", env={"CODEMODE_TLS_KEY_FILE": ".codemode/tls/client.key"})
    with socket.create_server(("127.0.0.1", project.port)):
        assert "--port" in project.refusal("start")
    assert traces(daemon, project.name) == []


def test_a_container_that_is_not_ours_is_left_alone(new_project, daemon, base_image):
    stranger = daemon.containers.create(base_image, "true", name=unique("stranger"))
    try:
        project = new_project()
        for verb in ("start", "remove"):
            assert "wasn't made by" in project.refusal(verb, "--name", stranger.name)
    finally:
        stranger.remove()


@pytest.mark.skipif(os.getuid() != 0, reason="only root can leave a group")
def test_a_user_outside_the_docker_group_is_told_so(new_project):
    assert "group `docker`" in new_project().refusal("status", in_group=False)
