"""The link over gRPC, driven by hand against a real executor."""

import asyncio
import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from support.server import Sidecar, free_port
from support.waiting import wait_until
from support.wheels import make_wheel

from codemode import ClientConfig, CodemodeError, ExecutorAuthError, ExecutorConnectionError
from codemode.transport import remote_link
from codemode.transport.connection import Connection
from codemode.transport.link import Backlog, Lost
from executor_sidecar.wire import SERVICE, codec
from executor_sidecar.wire import executor_pb2 as pb
from executor_sidecar.wire.messages import Finished, Limits, Output, Piece, Reply, Start, Started, Stop, Wheel


@pytest.fixture(scope="module")
def sidecar():
    with Sidecar(max_concurrent_runs=32) as sidecar:
        yield sidecar


@pytest.fixture
def dial(sidecar):
    connections = []

    def dial(**settings):
        connections.append(Connection(ClientConfig(**sidecar.client_settings | settings), embedded=False))
        return connections[-1]

    yield dial
    for connection in connections:
        connection.close()


def encode(value):
    return codec.encode(value, 1 << 30)


def say(link, *messages):
    for message in messages:
        link.send(message)
    link.flush()
    return link


def begin(connection, code, **fields):
    return say(connection.open(session=fields.get("session", False)), Start(code=code, **fields))


def until(link, kind=(Finished, Lost)):
    events = []
    while not any(isinstance(event, kind) for event in events):
        assert not (events and isinstance(events[-1], Lost)), events
        events += link.receive(None)
    return events


def printed(events):
    return b"".join(event.data for event in events if isinstance(event, Output)).decode()


def test_files_inputs_and_replies_cross_in_pieces(dial):
    code = "print(len(open('big').read()), len(text), len(tools.fetch()))"
    link = begin(dial(), code, files={"big": b"x" * 2_500_000}, inputs=encode({"text": "y" * 1_500_000}))
    started, call = until(link, Piece)[:2]
    assert isinstance(started, Started)
    events = until(say(link, Reply(call.id, encode([True, "z" * 3_000_000]))))
    assert (printed(events), events[-1].status, events[-1].error) == ("2500000 1500000 3000000\n", "OK", None)


def test_a_wheel_is_uploaded_only_while_the_executor_lacks_it(dial, tmp_path):
    path = make_wheel(tmp_path, "tiny", files={"tiny.py": "ANSWER = 42"})
    wheels = [Wheel(str(path), hashlib.sha256(path.read_bytes()).hexdigest())]
    for _ in range(2):
        assert printed(until(begin(dial(), "import tiny; print(tiny.ANSWER)", wheels=wheels))) == "42\n"
        path.unlink(missing_ok=True)
    assert "can't read" in str(until(begin(dial(), "1", wheels=[Wheel(str(path), "0" * 64)]))[-1].error)


def test_a_stop_sent_at_once_ends_the_run_and_is_logged_with_its_reason(dial, sidecar):
    link = say(begin(dial(), "import time; time.sleep(60)", correlation_id="stopped"), Stop("paused"))
    assert until(link)[-1].status == "TIMEOUT"
    wait_until(lambda: any(line["correlation_id"] == "stopped" for line in sidecar.events("run_finished")))
    assert sidecar.events("run_finished")[-1]["status"] == "PAUSED"


def test_a_refused_step_is_passed_on_and_the_session_lives(dial):
    link = begin(dial(), "x = 7", session=True)
    assert until(link)[-1].session_alive
    too_many = Start(code="1", session=True, files={"a": b"", "b": b""}, limits=Limits(max_file_count=1))
    [refusal] = until(say(link, too_many))
    assert (refusal.status, refusal.error.type) == ("REJECTED", "INVALID_ARGUMENT")
    assert printed(until(say(link, Start(code="print(x)", session=True)))) == "7\n"


def test_closing_a_link_that_was_put_back_leaves_the_next_run_alone(dial):
    connection = dial()
    until(first := begin(connection, "1"))
    connection.put_back(first)
    call = until(second := begin(connection, "tools.wait()"), Piece)[-1]
    first.close()
    assert until(say(second, Reply(call.id, encode([True, 1]))))[-1].status == "OK"


def test_a_kept_stream_that_has_gone_stale_costs_no_attempt(dial):
    def one_run_a_stream(requests, context):
        next(requests)
        yield pb.ExecutorMessage(events=[{"started": {}}, {"finished": {"status": "OK"}}])
        next(requests, None)
        context.abort(grpc.StatusCode.UNAVAILABLE, "the stream was idle")

    run = grpc.stream_stream_rpc_method_handler(one_run_a_stream, None, pb.ExecutorMessage.SerializeToString)
    server = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler(SERVICE, {"Run": run})])
    connection = dial(executor_url=f"http://127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
    server.start()
    for _ in range(3):
        link = begin(connection, "1")
        assert until(link)[-1] == Finished("OK")
        connection.put_back(link)
    server.stop(0)


def test_unread_replies_are_reported_as_a_backlog(dial, monkeypatch):
    monkeypatch.setattr(remote_link, "MAX_UNSENT_BYTES", 1000)
    call = until(link := begin(dial(), "tools.fetch()"), Piece)[-1]
    events = until(say(link, Reply(call.id, encode([True, "z" * 2000]))))
    assert [event.full for event in events if isinstance(event, Backlog)] == [True, False]


def test_every_failure_arrives_as_lost(dial, sidecar):
    assert type(until(begin(dial(executor_api_key="wrong"), "1"))[-1].error) is ExecutorAuthError
    nowhere = dial(executor_url=f"http://127.0.0.1:{free_port()}")
    assert type(until(begin(nowhere, "1"))[-1].error) is ExecutorConnectionError

    connection = dial()
    until(link := begin(connection, "tools.wait()"), Piece)
    connection.close()
    for [lost] in until(link), until(begin(connection, "1")):
        assert (type(lost.error), lost.cause) == (CodemodeError, "the client was closed")


def test_watched_links_hold_no_threads(dial):
    connection = dial()

    async def wait_for_a_call():
        link, called = begin(connection, "tools.wait()"), asyncio.Event()
        link.watch(asyncio.get_running_loop(), lambda: Piece in map(type, link.receive(0)) and called.set())
        await called.wait()
        link.unwatch()
        return link

    async def main():
        return await asyncio.gather(*(wait_for_a_call() for _ in range(20)))

    before = threading.active_count()
    links = asyncio.run(main())
    assert threading.active_count() - before < 4
    assert len(links) == 20
