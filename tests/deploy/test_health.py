"""The standard health service, which balancing clients watch."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc
import pytest
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub
from support.server import Sidecar
from support.waiting import wait_until

from codemode import CodeAgent, CodeConfig, ExecutorConnectionError
from executor_sidecar.server.health import MAX_WATCHERS
from executor_sidecar.wire import SERVICE

REQUEST = HealthCheckRequest(service=SERVICE)


@pytest.fixture
def sidecar():
    with Sidecar(unix=True) as sidecar:
        yield sidecar


@pytest.fixture
def health(sidecar):
    with grpc.insecure_channel(sidecar.url) as channel:
        yield HealthStub(channel)


def test_clients_that_come_and_go_at_once_do_not_freeze_the_server(health):
    def visit(_):
        watch = health.Watch(REQUEST, timeout=30)
        status = next(watch).status
        watch.cancel()
        return status

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(visit, range(2 * MAX_WATCHERS))) == {HealthCheckResponse.SERVING}


def test_a_watcher_hears_of_a_drain(sidecar, health):
    watch = health.Watch(REQUEST, timeout=30)
    assert next(watch).status == health.Check(REQUEST).status == HealthCheckResponse.SERVING
    sidecar.terminate()
    assert next(watch).status == HealthCheckResponse.NOT_SERVING


def test_another_service_is_unknown(health):
    other = HealthCheckRequest(service="other")
    assert next(health.Watch(other)).status == HealthCheckResponse.SERVICE_UNKNOWN
    with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
        health.Check(other)


def test_a_client_past_the_limit_of_watchers_still_runs_scripts(connect):
    with Sidecar() as sidecar, grpc.insecure_channel(f"127.0.0.1:{sidecar.port}") as channel:
        watches = [HealthStub(channel).Watch(REQUEST) for _ in range(MAX_WATCHERS)]
        assert {next(watch).status for watch in watches} == {HealthCheckResponse.SERVING}
        with pytest.raises(grpc.RpcError, match="too many clients"):
            next(HealthStub(channel).Watch(REQUEST))
        assert connect(**sidecar.client_settings).execute("6 * 7") == "42"


def test_it_is_unhealthy_while_no_worker_can_be_made_and_recovers_by_itself(sidecar, health, connect):
    client, watch = connect(**sidecar.client_settings, retry_enabled=False), health.Watch(REQUEST, timeout=60)
    assert next(watch).status == HealthCheckResponse.SERVING
    with no_new_workers(client):
        assert next(watch).status == health.Check(REQUEST).status == HealthCheckResponse.NOT_SERVING
        assert not client.health_check()
        assert "can't make a worker" in sidecar.events("cannot_make_workers")[0]["reason"]
    assert next(watch).status == HealthCheckResponse.SERVING
    assert client.execute("6 * 7") == "42"


def test_so_is_an_embedded_executor(connect):
    client = connect(warm_workers=1)
    with no_new_workers(client):
        wait_until(lambda: not client.health_check())
    wait_until(client.health_check)


@pytest.mark.skipif(not shutil.which("node"), reason="Node.js isn't installed")
def test_it_stays_healthy_while_it_has_spares_though_other_workers_fail(connect):
    client = connect(warm_workers=2, retry_enabled=False)
    agent = CodeAgent(code=CodeConfig(allowed_languages=["javascript"]), codemode=client)
    used = Path(client.run("import os; os.getcwd()").value)
    workers = used.parent
    wait_until(lambda: not list(workers.glob(f"{used.name}*")) and len(list(workers.glob("*.home"))) == 2)
    workers.rename(away := workers.with_name("away"))
    for _ in range(3):
        with pytest.raises(ExecutorConnectionError, match="can't make a worker"):
            agent.execute("1", "javascript")
    away.rename(workers)
    wait_until(client.health_check)


@contextmanager
def no_new_workers(client):
    """Workers can't make their directories, as on a full disk. The spares that were made earlier are used up."""
    workers = Path(client.run("import os; os.getcwd()").value).parent
    workers.rename(away := workers.with_name("away"))
    with pytest.raises(ExecutorConnectionError):
        while True:
            client.run("1")
    yield
    away.rename(workers)
