"""Clients and executors of different ages either work together or say why not."""

from contextlib import closing
from queue import SimpleQueue

import grpc
import pytest
from msgspec import msgpack
from support.server import Sidecar

from codemode import ClientConfig, ConfigError
from codemode.transport.connection import Connection
from executor_sidecar.conversation.intake import Terms
from executor_sidecar.frames.channel import MAX_MESSAGE_BYTES
from executor_sidecar.server.translation import start_of
from executor_sidecar.settings.executor import ExecutorSettings
from executor_sidecar.wire import executor_pb2 as pb
from executor_sidecar.wire.executor_pb2_grpc import ExecutorStub
from executor_sidecar.wire.messages import Limits, Start

START, GO = pb.HostEvent(start=pb.Start(protocol=1, code="pass")), pb.HostEvent(go=pb.Signal())


@pytest.fixture(scope="module")
def sidecar():
    with Sidecar() as sidecar:
        yield sidecar


def finish(sidecar, *events):
    requests = SimpleQueue()
    requests.put(pb.HostMessage(events=events))
    with grpc.insecure_channel(f"127.0.0.1:{sidecar.port}", [("grpc.enable_http_proxy", 0)]) as channel:
        key = [("authorization", f"Bearer {sidecar.key}")]
        try:
            answers = ExecutorStub(channel).Run(iter(requests.get, None), metadata=key)
            return next(event.finished for answer in answers for event in answer.events if event.HasField("finished"))
        finally:
            requests.put(None)


def test_an_event_from_a_later_release_is_skipped(sidecar):
    unknown = pb.HostEvent.FromString(b"\xf8\x07\x01")
    assert finish(sidecar, unknown, START, unknown, GO).status == pb.OK


def test_a_client_that_needs_a_later_protocol_is_told_to_upgrade_the_executor(sidecar, monkeypatch):
    monkeypatch.setattr("codemode.transport.translation.PROTOCOL", 99)
    with closing(Connection(ClientConfig(**sidecar.client_settings), embedded=False)) as connection:
        link = connection.open(session=False)
        link.send(Start(code="1", limits=Limits(max_timeout=1)))
        link.flush()
        while not (events := link.receive(None)):
            pass
    assert isinstance(events[0].error, ConfigError)
    assert "upgrade the executor" in str(events[0].error)


@pytest.mark.parametrize(
    "events",
    [
        [START, pb.HostEvent(file=pb.FilePiece(name="../escaped")), GO],
        [pb.HostEvent(start=pb.Start(wheels=[pb.Wheel(sha256="../..")])), GO],
        [pb.HostEvent(start=pb.Start(wheels=[pb.Wheel(sha256="0" * 64)])), pb.HostEvent(wheel=pb.FilePiece()), GO],
        [pb.HostEvent(start=pb.Start(env={"A=": ""})), GO],
    ],
    ids=["file name", "wheel name", "wheel content", "env"],
)
def test_the_executor_checks_what_a_client_should_have(sidecar, events):
    with pytest.raises(grpc.RpcError) as refusal:
        finish(sidecar, *events)
    assert refusal.value.code() == grpc.StatusCode.INVALID_ARGUMENT


def test_the_largest_request_for_a_slot_fits_the_supervisors_channel():
    text = "\U0001f600" * 1000
    wheels = [pb.Wheel(filename=text, sha256="0" * 64)] * 250
    start = start_of(pb.Start(protocol=1, tenant=text, correlation_id=text, wheels=wheels))
    assert len(msgpack.encode([Terms(ExecutorSettings()).ask_for(start, 1, 0)])) < MAX_MESSAGE_BYTES
