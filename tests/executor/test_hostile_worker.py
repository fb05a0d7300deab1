"""A script owns its end of the link. Whatever it writes there harms only its own run."""

import os
import struct
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import msgpack
from support.processes import is_alive, memory, peak_memory
from support.server import Sidecar
from support.values import seeded
from support.waiting import wait_until

from codemode import ClientConfig, Codemode
from executor_sidecar.frames import Kind, frame

WRITE = "import os\nos.write(3, data)"
FLOOD = "import os\nwhile True: os.write(3, data)"


@pytest.fixture(scope="module", params=["embedded", "remote"])
def path(request):
    """A client, and the process that reads its workers' bytes if that isn't this one."""
    if request.param == "embedded":
        with Codemode() as client:
            yield client, None
        return
    with Sidecar() as sidecar, Codemode.from_client_config(ClientConfig(**sidecar.client_settings)) as client:
        yield client, sidecar.process.pid


@pytest.fixture
def client(path, registry):
    path[0].registry = registry
    return path[0]


@pytest.fixture
def bystander(client):
    with client.session() as session:
        session.run("kept = 1")
        yield
        assert session.run("kept").value == 1
    assert client.run("2 + 2").value == 4


def call(name, call_id=1, **arguments):
    return frame(Kind.CALL, msgpack.encode([name, [], arguments]), call_id)


def test_a_forged_call_to_a_hidden_tool_is_refused(client, registry, bystander):
    registry.register_tool("hidden", lambda: pytest.fail("it ran"))
    result = client.run(f"{WRITE}\nos.read(3, 1000)", inputs={"data": call("hidden")}, tool_filter=[])
    assert b"no tool 'hidden'" in result.value


@pytest.mark.parametrize(
    "data",
    [
        b"\xff" * 20,
        struct.pack("<B?QI", 99, False, 0, 0),
        frame(Kind.JOB, b""),
        frame(Kind.CALL, b"\xc1"),
        frame(Kind.CALL, msgpack.encode([1, 2, 3])),
        frame(Kind.CALL, msgpack.encode(["a", [], {1: 2}])),
        frame(Kind.VALUE, b"\x91" * 10_000),
        frame(Kind.IMAGE, b"<svg onload=alert(1)>"),
        frame(Kind.OUTCOME, msgpack.encode({"status": "AWAITING_APPROVAL"})),
    ],
    ids=range(9),
)
def test_a_malformed_frame_ends_the_run_with_a_clear_error(client, bystander, data):
    result = client.run(WRITE, inputs={"data": data})
    assert result.status == "crashed"
    assert "rules" in result.text


_frames = st.builds(frame, st.integers(0, 13), st.binary(max_size=12), st.integers(0, 2**64 - 1), st.booleans())


@settings(seeded, max_examples=100)
@given(data=st.binary(max_size=60) | st.lists(_frames, max_size=4).map(b"".join))
def test_arbitrary_bytes_give_a_result_and_never_an_exception(client, data):
    result = client.run(f"{WRITE}\nos._exit(1)", inputs={"data": data})
    assert not result.success
    assert result.error.message


@pytest.mark.parametrize(
    "data",
    [
        call("ping") * 100,
        call("ping", padding=bytes(900_000)),
        frame(Kind.CALL, bytes(1 << 20), more=True),
        frame(Kind.CALL, b"", more=True) * 1000,
        frame(Kind.CLOCK, bytes(1 << 20)),
        frame(Kind.IMAGE, b"\x89PNG\r\n\x1a\n" + bytes(100_000)),
        frame(Kind.STALLED) * 1000,
        frame(Kind.ABANDONED) * 1000,
    ],
    ids=["calls", "large calls", "one endless call", "empty pieces", "clocks", "images", "stalls", "abandonments"],
)
def test_a_flood_of_frames_ends_and_its_reader_stays_small(path, client, registry, bystander, data):
    Path("/proc/self/clear_refs").write_text("5")  # Starts this process's peak anew.
    before = memory(os.getpid())
    registry.register_tool("ping", lambda padding=b"": 1)
    result = client.run(FLOOD, inputs={"data": data}, timeout=0.5)
    assert result.status in ("timeout", "crashed")
    assert result.duration_ms < 20_000  # Not a measure of speed: a backlog would take hours.
    if sidecar := path[1]:
        assert peak_memory(sidecar) < 300 << 20
    else:  # A host also keeps the record of the calls, and the images, each up to its limit.
        assert peak_memory(os.getpid()) - before < 1 << 30


def test_closing_the_link_is_a_crash(client, bystander):
    assert client.run("import os, time; os.close(3); time.sleep(60)").status == "crashed"


def test_a_forged_outcome_does_not_keep_the_worker_alive(client, registry, bystander):
    registry.register_tool("late", lambda: pytest.fail("it ran"))
    data = frame(Kind.OUTCOME, msgpack.encode({})) + call("late")
    assert client.run(f"{WRITE}\nwhile True: pass", inputs={"data": data}).tool_calls == []


def test_a_session_that_hangs_up_after_a_forged_outcome_does_not_run_on(client):
    code = (
        "import ctypes, os\nprint(os.getpid())\nctypes.CDLL(None).shutdown(3, 0)\nos.write(3, data)\nwhile True: pass"
    )
    with client.session() as session:
        result = session.run(code, inputs={"data": frame(Kind.OUTCOME, msgpack.encode({}))})
        assert result.session_lost
        wait_until(lambda: not is_alive(int(result.stdout)))
