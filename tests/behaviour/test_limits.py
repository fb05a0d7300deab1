"""Each limit of the contract, with its result."""

import threading

import pytest
from support.waiting import SHORT_LIMIT, wait_until

MIB = 1 << 20


@pytest.mark.parametrize(
    "stall",
    [
        "time.sleep(60)",
        "while True: pass",
        "10 ** 10 ** 9",
        "while True:\n    try: time.sleep(60)\n    except BaseException: pass",
        "import os, signal; os.kill(os.getpid(), signal.SIGSTOP)",
        "import threading; threading.Thread(target=time.sleep, args=[60]).start()",
    ],
)
def test_a_timeout_keeps_the_output(client, stall):
    result = client.run(f"import time; print('stage 1')\n{stall}", timeout=SHORT_LIMIT)
    assert (result.status, result.stdout) == ("timeout", "stage 1\n")
    assert f"{SHORT_LIMIT} s" in result.text


def test_a_timeout_names_the_line_that_was_running(client):
    # A worker that gets no core within a tenth of a second is killed, and names none.
    assert wait_until(lambda: client.run("import time\n\ntime.sleep(60)", timeout=1).error.line) == 3


def test_a_call_that_outlasts_the_run_has_an_unknown_outcome(client, registry):
    release = threading.Event()
    registry.register_tool("slow", lambda: release.wait(60))
    result = client.run("tools.slow()", timeout=SHORT_LIMIT)
    release.set()
    assert (result.status, result.tool_calls[0].status) == ("timeout", "unknown")
    assert "may have taken effect" in result.text


def test_printing_without_end_is_cut_short(client):
    result = client.run("while True: print('x' * 10_000)", timeout=1)
    assert (result.status, result.truncated) == ("timeout", True)
    assert len(result.stdout) < MIB + 100


@pytest.mark.parametrize("extra", [0, 1, 1000, 5 * MIB])
def test_long_output_keeps_its_head_and_tail(client, extra):
    result = client.run(f"print('head' + 'x' * {MIB + extra - 8} + 'tail', end='')")
    assert (result.stdout[:4], result.stdout[-4:], result.truncated) == ("head", "tail", extra > 0)
    assert (f"[... {extra:,} bytes dropped ...]" in result.stdout) == (extra > 0)


@pytest.mark.parametrize(
    "hog",
    [
        "bytearray(2 << 30)",
        "kept = []\nwhile True: kept.append(bytes(50 << 20))",
        "import numpy; numpy.ones(2 << 30)",
    ],
)
def test_too_much_memory_is_reported_as_such(client, hog):
    result = client.run(f"print('before')\n{hog}")
    assert (result.status, result.stdout) == ("out_of_memory", "before\n")
    assert "max_memory_bytes" in result.text


def test_a_script_may_handle_its_memory_error(client):
    assert client.execute("try: bytearray(2 << 30)\nexcept MemoryError: print('smaller, then')") == "smaller, then\n"


def test_code_past_the_limit_is_rejected(client):
    assert client.run("#" * (MIB - 2) + "\n1").value == 1
    result = client.run("#" * (MIB + 1))
    assert result.status == "rejected"
    assert "max_code_length" in result.text


def test_a_value_past_the_limit_is_an_error_that_the_script_can_catch(connect, registry):
    registry.register_tool("make", lambda size, padding=b"": bytes(size))
    client = connect(max_value_bytes=1000)
    for call in ("tools.make(2000)", "tools.make(1, bytes(2000))"):
        message = client.run(f"try: {call}\nexcept ToolError as error: result = str(error)").value
        assert " is 2,0" in message
        assert "the limit is 1,000 (max_value_bytes)" in message
    result = client.run("print('kept'); bytes(2000)")
    assert (result.status, result.stdout) == ("error", "kept\n")
    assert "max_value_bytes" in result.text


def test_the_default_limit_on_a_value_is_64_mib(client):
    assert "the limit is 67,108,864" in client.run("bytes(65 << 20)").text


def test_a_value_may_be_nested_200_deep(client, registry):
    registry.register_tool("echo", lambda item: item)
    code = "item = []\nfor _ in range({}): item = [item]\ntools.echo(item) == item"
    assert client.run(code.format(199)).value is True
    assert "limit of 200" in client.run(code.format(200)).text


def test_calls_past_the_limit_raise(connect, registry):
    registry.register_tool("ping", lambda: 1)
    code = "try:\n    while True: tools.ping()\nexcept ToolError as error: print(error)"
    result = connect(max_tool_calls=5).run(code)
    assert (len(result.tool_calls), result.stdout) == (5, "a run may make 5 tool calls (max_tool_calls)\n")


def test_a_client_can_lower_the_limits_on_output_and_concurrency(connect, registry):
    alone = threading.Lock()

    @registry.register
    def exclusive():
        assert alone.acquire(blocking=False)
        threading.Event().wait(0.01)
        alone.release()

    result = connect(max_output_bytes=4, max_concurrent_calls=1).run("tools.exclusive.map([{}] * 5); print('abcdef')")
    assert (result.status, result.stdout) == ("ok", "ab\n[... 3 bytes dropped ...]\nf\n")
