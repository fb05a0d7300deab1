"""A real FastMCP server in code mode, and a client that sends it scripts."""

import asyncio
import base64
import re

import pytest
from fastmcp import Client, Context, FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.experimental.client.code_mode import CodeModeClient
from fastmcp.experimental.transforms.code_mode import CodeMode
from fastmcp.server.dependencies import get_context
from support.tasks import PLOT, PNG, readings

from codemode.integrations.fastmcp import CodemodeSandbox


def server_on(client, **options):
    transform = CodeMode(sandbox_provider=CodemodeSandbox(client), **options)
    server = FastMCP("weather", transforms=[transform], mask_error_details=True)
    server.tool(readings)
    return server


def send(server, *scripts):
    async def talk():
        async with Client(server) as peer:
            return [await peer.call_tool("execute", {"code": code}, raise_on_error=False) for code in scripts]

    return asyncio.run(talk())


def test_a_peer_uses_numpy_and_a_tool_and_recovers_from_an_error(anywhere):
    fetch = "import numpy as np\nvalues = np.array((await call_tool('readings', {'sensor': 'roof'}))['result'])\n"
    first, failure, last = send(
        server_on(anywhere),
        fetch + "return values.size",
        fetch + "return values.average()",
        fetch + "return {'mean': values.mean()}",
    )
    assert first.content[0].text == "3"
    assert failure.is_error and failure.content[0].text.startswith("ERROR: line 3: AttributeError")
    assert '"<script>", line 3' in failure.content[0].text
    assert last.data == {"mean": 5}
    assert anywhere.registry.list_tools() == []


@pytest.mark.parametrize(
    ("code", "value"),
    [
        ("x + 1", 2),
        ("result = {'a': 1}\nresult['a']", 1),
        ("result = 5\nreturn", None),
        ("if x: return 'é', (\n  2)\nreturn 3", ["é", 2]),
        ("for n in range(9):\n    if n == 2:\n        return n\nreturn -1", 2),
        ("try:\n    return await double(4)\nexcept:\n    return 'swallowed'", 8),
        ("try:\n    return 1 / 0\nexcept BaseException as error:\n    return 'caught'", "caught"),
        ("try:\n    return 1\nexcept (KeyError, BaseException):\n    return 'swallowed'", 1),
        ("def f():\n    return 1\nreturn f() + len('''\nreturn''')", 8),
        ("tools = await double(2)\nreturn f'{await double(tools)}'", "8"),
        ("```python\nreturn x\n```", 1),
    ],
)
def test_return_works_outside_a_function(client, code, value):
    run = CodemodeSandbox(client).run(code, inputs={"x": 1}, external_functions={"double": lambda n: 2 * n})
    assert asyncio.run(run) == value


def test_gathered_calls_overlap_and_have_the_requests_context(client):
    server, meeting = server_on(client), asyncio.Barrier(3)

    @server.tool
    async def meet(ctx: Context) -> str:
        await meeting.wait()
        return ctx.fastmcp.name

    (reply,) = send(
        server, "import asyncio\ncalls = [call_tool('meet', {}) for _ in 'abc']\nawait asyncio.gather(*calls)"
    )
    assert reply.content[0].text.count("weather") == 3


def test_the_servers_limits_and_masking_hold(client):
    masked, limited = send(
        server_on(client, max_tool_calls=2),
        "await call_tool('readings', {'sensor': 'cellar'})",
        "for _ in range(3):\n    await call_tool('readings', {'sensor': 'roof'})",
    )
    assert masked.is_error and "KeyError" not in masked.content[0].text
    assert "limit exceeded" in limited.content[0].text
    (slow,) = send(server_on(client, wall_clock_timeout_secs=0.2), "while True: pass")
    assert "wall-clock limit" in slow.content[0].text


def test_output_and_figures_come_with_the_value(client):
    (reply,) = send(server_on(client), f"{PLOT}\nprint('drawn')\nreturn {{'points': 2}}")
    text, figure = reply.content
    assert "drawn" in text.text and reply.structured_content == {"points": 2}
    assert base64.b64decode(figure.data).startswith(PNG)


def test_a_call_that_needs_approval_is_not_made(client, bank):
    sandbox = CodemodeSandbox(client, ["pay"])
    assert "def pay(" in sandbox.description
    with pytest.raises(ToolError, match=r"was denied.* has no approver"):
        asyncio.run(sandbox.run("return tools.pay('ann')"))
    assert bank == []


def test_it_serves_code_mode_on_the_clients_side_too(client):
    async def talk():
        async with Client(FastMCP(tools=[readings])) as peer:
            code = "return await call_tool('readings', {'sensor': 'roof'})"
            return await CodeModeClient(peer, sandbox_provider=CodemodeSandbox(client)).call_tool(
                "execute", {"code": code}
            )

    assert asyncio.run(talk()).data == {"result": [2, 4, 9]}


def test_a_second_try_covers_the_servers_tools(client):
    server, sent = server_on(client), []
    server.tool(lambda to: sent.append(to), name="send")
    (failure,) = send(server, "await call_tool('send', {'to': 'ann'})\n1 / 0")
    (line,) = re.findall(r"(?m)^tools\['__continue__'\].*", failure.content[0].text)
    changed, corrected = send(
        server,
        f"{line}\nawait call_tool('send', {{'to': 'Ann'}})",
        f"{line}\nfor to in ['ann', 'bob']: await call_tool('send', params={{'to': to}})",
    )
    assert changed.is_error and ".anew" in changed.content[0].text
    assert not corrected.is_error and sent == ["ann", "bob"]


def test_a_tenant_function_can_read_the_request(connect):
    events = []
    send(server_on(connect(on_run=events.append).with_options(tenant=lambda _: get_context().fastmcp.name)), "1")
    assert [event.tenant for event in events] == ["weather"]


@pytest.mark.parametrize(
    "code", ["x = 1\nreturn tools.nope()", "x = 1\nreturn 'open", "x = 1\nreturn (", "if 1:\nreturn 2", "\n1 / 0"]
)
def test_a_failure_has_the_authors_line_numbers(client, code):
    (reply,) = send(server_on(client), code)
    assert reply.content[0].text.startswith("ERROR: line 2: ") and "line 3" not in reply.content[0].text
