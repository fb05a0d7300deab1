"""A container that really runs short, and the health check that it is judged by."""

import shlex
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.deployments import Project
from support.hardening import inside
from support.waiting import wait_until

from codemode import ExecutorConnectionError, ExecutorOverloadedError

MIB = 1 << 20


@pytest.fixture(scope="module")
def small(user, image):
    project = Project(user, image=image, memory_bytes=1024 * MIB, tmpfs_bytes=128 * MIB)
    project.docker("start")
    yield project
    project.close()


@pytest.fixture
def client(small, registry, daemon):
    """It has a run under way throughout, which must come to no harm."""
    entered, go = threading.Event(), threading.Event()
    registry.register_tool("hold", lambda: (entered.set(), go.wait(100))[1])
    with small.connect(registry, retry_enabled=False) as client, ThreadPoolExecutor(1) as pool:
        bystander = pool.submit(client.with_options(tenant="bystander").run, "tools.hold()", timeout=120)
        try:
            assert entered.wait(60)
            yield client
        finally:
            go.set()
        assert bystander.result().value is True
    assert daemon.containers.get(small.name).attrs["RestartCount"] == 0


def together(client, script, count):
    with ThreadPoolExecutor(count) as pool:
        runs = [pool.submit(client.with_options(tenant="greedy").run, script) for _ in range(count)]
        while not all(run.done() for run in runs):
            assert client.with_options(tenant="modest").execute("1 + 1") == "2"
    return [run.result() for run in runs]


def test_runs_that_outgrow_the_memory_together_end_one_by_one(client):
    results = together(client, "import time\nheld = [b'x' * (1 << 20) for _ in range(400)]\ntime.sleep(2)", 6)
    assert {result.status for result in results} == {"ok", "out_of_memory"}
    assert any("furthest over its share" in result.text for result in results)


def test_of_runs_that_fill_the_disk_together_the_largest_ends(client, registry):
    """Together they go into the headroom and no further, so no write fails however late the executor looks."""
    written, go = threading.Event(), threading.Event()
    registry.register_tool("keep", lambda: (written.set(), go.wait(100))[1])
    fill = "import pathlib; (pathlib.Path.home() / 'big').write_bytes(bytes({} << 20)); tools.keep()"
    greedy = client.with_options(tenant="greedy")
    with ThreadPoolExecutor(1) as pool:
        smaller = pool.submit(greedy.run, fill.format(20), timeout=120)
        try:
            assert written.wait(60)
            assert "ran short of disk" in greedy.run(fill.format(100), timeout=60).error.message
        finally:
            go.set()
        assert smaller.result().value is True
    assert client.with_options(tenant="modest").execute("1 + 1") == "2"


def test_files_that_do_not_fit_on_the_disk_are_worth_a_retry(client):
    with pytest.raises(ExecutorOverloadedError, match="disk is full"):
        client.run("1", files={"big": bytes(140 * MIB)})


def test_the_container_is_unhealthy_while_it_can_make_no_worker(client, small, daemon):
    executor = daemon.containers.get(small.name)
    workers = client.run("import os; os.path.dirname(os.getcwd())").value
    inside(executor, f"chmod 500 {workers}")
    try:
        with pytest.raises(ExecutorConnectionError):
            while True:
                client.run("1")
        assert small.status(ok=False)["state"] == "unhealthy"
    finally:
        inside(executor, f"chmod 700 {workers}")
    wait_until(client.health_check)
    assert small.status()["state"] == "healthy"


def test_the_health_checks_own_socket_serves_nothing_else(user, image, daemon):
    project = Project(user, image=image)
    (dotenv := project.directory / ".env").write_text("")  # Client certificates are then the only guard.
    user.own(dotenv)
    project.docker("start")
    try:
        assert project.status()["authentication"] == {"tls": True, "client_certificates": True, "api_key": False}
        ask = """
import glob, grpc
from executor_sidecar.wire import executor_pb2 as pb, executor_pb2_grpc as rpc
stub = rpc.ExecutorStub(grpc.insecure_channel("unix:" + glob.glob("/tmp/codemode-*/health.sock")[0]))
for call in (lambda: stub.Describe(pb.DescribeRequest()), lambda: next(stub.Run(iter([])))):
    try:
        call()
    except grpc.RpcError as error:
        print(error.code().name)
"""
        assert (
            inside(daemon.containers.get(project.name), f"python -c {shlex.quote(ask)}").split()
            == ["UNAUTHENTICATED"] * 2
        )
    finally:
        project.close()
