"""`codemode mcp`, driven by the official client. tests/packaging runs this file under the SDK's other release too."""

import asyncio
import base64
import json
import re
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

import mcp
import pytest
from click.testing import CliRunner
from mcp import types
from support.mcp_client import CODEMODE_MCP, PLAIN_SERVER, call, over_http, over_stdio

from codemode.cli import main

TOOLS = '''
import os, sys
from codemode import tool
print("noise on import")

@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    print("noise from a tool", sys.stdin.read(), flush=True)
    os.write(1, b"noise with no line break")
    return a + b

@tool(requires_approval=True)
def pay(amount: int) -> str:
    with open(os.path.join(os.path.dirname(__file__), "paid"), "a") as ledger:
        print(amount, file=ledger)
    return "paid"
'''
PAYING = "print('before')\ntools['add'](1, 2)\ntools['pay'](amount=5)"


def prepare(directory):
    (directory / "my_tools.py").write_text(TOOLS)
    (directory / "mcp.json").write_text(json.dumps({"mcpServers": {"plain": {"command": PLAIN_SERVER}}}))
    return ["--tools", str(directory / "my_tools.py"), "--config", str(directory / "mcp.json")]


@contextmanager
def http_server(directory):
    command = [*CODEMODE_MCP, *prepare(directory), "--http", "--port", "0"]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, text=True, cwd=directory, **streams) as server:
        try:
            yield next(line for line in server.stderr if line.startswith("Serving")).split()[-1]
        finally:
            server.terminate()
    assert server.returncode == 0


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="module")
def url(home):
    with http_server(home) as url:
        yield url


def execute(url, code, **options):
    async def talk():
        async with over_http(url, **options) as session:
            return await call(session, "execute", code=code)

    return asyncio.run(talk())


def status_of(url, **headers):
    connection = HTTPConnection(urlsplit(url).netloc)
    connection.request("POST", "/mcp", "{}", {"Content-Type": "application/json", **headers})
    with connection.getresponse() as response:
        return response.status


def test_over_stdio_two_tools_front_all_the_rest_whatever_those_print(tmp_path):
    async def talk():
        async with over_stdio(*prepare(tmp_path), "--session") as session:
            tools = (await session.list_tools()).tools
            assert [tool.name for tool in tools] == ["execute", "search_tools"]
            assert "Add two numbers." in tools[0].description
            assert "plain.echo" in (await call(session, "search_tools", query="echo", limit=1))["text"]
            first = await call(session, "execute", code="kept = tools['plain.echo'](n=tools['add'](1, 2))\nprint('é')")
            assert (first["text"], first["isError"]) == ("é", False)
            assert (await call(session, "execute", code="kept"))["text"] == '{"n": 3}'
            return (await call(session, "execute", code="tools['plain.pid']()['pid']"))["text"]

    assert not Path(f"/proc/{asyncio.run(talk())}").exists()


def test_http_is_on_loopback_and_keeps_nothing_between_scripts(url):
    assert url.startswith("http://127.0.0.1:")
    assert execute(url, "kept = tools['add'](1, 2)\nkept")["text"] == "3"
    result = execute(url, "kept")
    assert result["isError"] and result["text"].startswith("ERROR: line 1: NameError")


def test_a_bad_request_is_an_error_that_a_model_can_read(url):
    async def talk():
        async with over_http(url) as session:
            return await call(session, "execute", script="1"), await call(session, "add", a=1, b=2)

    no_code, no_tool = asyncio.run(talk())
    assert no_code["isError"] and "code: Field required" in no_code["text"]
    assert no_tool["isError"] and "scripts call the rest" in no_tool["text"]


@pytest.mark.skipif(not find_spec("matplotlib"), reason="needs matplotlib")
def test_figures_return_as_images(url):
    _, image = execute(url, "import matplotlib.pyplot as plt\nplt.plot([1, 2])\nplt.show()")["content"]
    assert (image["type"], image["mimeType"]) == ("image", "image/png")
    assert base64.b64decode(image["data"]).startswith(b"\x89PNG")


def test_files_return_as_resources_while_they_fit(url):
    code = """
for name, data in {'a b.csv': 'é,1'.encode(), 'b.bin': bytes([0, 255]), 'large.bin': bytes(9 << 20)}.items():
    open(name, 'wb').write(data)
"""
    _, table, binary, note = execute(url, code)["content"]
    assert [table["resource"][key] for key in ("uri", "mimeType", "text")] == ["file:///a%20b.csv", "text/csv", "é,1"]
    assert base64.b64decode(binary["resource"]["blob"]) == b"\0\xff"
    assert "Not sent" in note["text"] and "large.bin" in note["text"]


@pytest.mark.parametrize(
    ("action", "content", "paid"),
    [("accept", {"approve": True}, "5\n"), ("accept", {"approve": False}, ""), ("decline", None, "")],
)
def test_the_clients_user_is_asked_for_approval(url, home, action, content, paid):
    (home / "paid").write_text("")
    questions = []

    async def user(context, params):
        questions.append(params.message)
        return types.ElicitResult(action=action, content=content)

    text = execute(url, PAYING, elicitation_callback=user)["text"]
    assert questions == ['A script asks to make these calls:\npay {"amount": 5}']
    assert (home / "paid").read_text() == paid
    assert text.count("before") == 1
    assert ('"paid"' if paid else "was denied") in text


def test_one_question_covers_a_loop_and_a_corrected_script_repeats_none_of_it(url, home):
    (home / "paid").write_text("")
    questions = []

    async def user(context, params):
        questions.append(params.message)
        return types.ElicitResult(action="accept", content={"approve": True})

    loop = "for amount in (1, 2): tools.pay(amount)\n"
    failed = execute(url, loop + "1 / 0", elicitation_callback=user)["text"]
    line = re.search(r"tools\['__continue__'\].*\n", failed)[0]
    assert not execute(url, line + loop, elicitation_callback=user)["isError"]
    assert questions == ['A script asks to make these calls:\npay {"amount": 1}\nAnd then these:\npay {"amount": 2}']
    assert (home / "paid").read_text() == "1\n2\n"


def test_with_nobody_to_ask_the_call_does_not_run(url, home):
    (home / "paid").write_text("")
    result = execute(url, PAYING)
    assert result["isError"] and "can't ask" in result["text"] and "add(a=1, b=2): ok" in result["text"]
    assert (home / "paid").read_text() == ""


def test_without_a_token_a_web_page_is_turned_away(url):
    assert status_of(url, Host="pages.example") == 421
    assert status_of(url, Origin="http://pages.example") == 403


def test_a_token_is_demanded_where_one_is_set(tmp_path):
    (tmp_path / ".env").write_text("CODEMODE_MCP_TOKEN=key\n")
    with http_server(tmp_path) as url:
        assert [status_of(url, **sent) for sent in ({}, {"Authorization": "Bearer kéy"})] == [401, 401]
        assert execute(url, "6 * 7", headers={"Authorization": "Bearer key"})["text"] == "42"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--http", "--host", "0.0.0.0"], "CODEMODE_MCP_TOKEN"),
        (["--http", "--token", "two\nlines"], "printable ASCII"),
        (["--http", "--session"], "share their variables"),
        (["--port", "1"], "go with --http"),
    ],
)
def test_unsafe_or_idle_options_are_refused(arguments, cause):
    result = CliRunner().invoke(main, ["mcp", *arguments])
    assert result.exit_code == 2 and cause in result.output


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = CliRunner().invoke(main, ["mcp", "--http", "--port", str(taken.getsockname()[1])])
    assert result.exit_code == 1 and "already in use" in result.output


@pytest.mark.skipif(not hasattr(mcp, "Client"), reason="only release 2 speaks the revision")
def test_a_client_on_the_2026_revision_is_asked_through_the_result(url, home):
    (home / "paid").write_text("")

    async def user(context, params):
        return types.ElicitResult(action="accept", content={"approve": True})

    async def talk():
        async with mcp.Client(url, mode="2026-07-28", elicitation_callback=user) as client:
            return [(await call(client, "execute", code=code))["text"] for code in ("6 * 7", PAYING)]

    assert asyncio.run(talk()) == ["42", 'Output:\nbefore\n\nResult:\n"paid"']
    assert (home / "paid").read_text() == "5\n"


@pytest.mark.skipif(not hasattr(mcp, "Client"), reason="only release 2 speaks the revision")
def test_an_answer_that_is_sent_again_has_one_effect(url, home):
    (home / "paid").write_text("")
    twice = "tools['pay'](amount=len(tools['pay'](amount=1)))"

    def post(code=twice, asked=None, approve=None, can_ask=True):
        about = {"protocolVersion": "2026-07-28", "clientCapabilities": {"elicitation": {}} if can_ask else {}}
        params = {"name": "execute", "arguments": {"code": code}}
        params["_meta"] = {f"io.modelcontextprotocol/{key}": value for key, value in about.items()}
        if asked:
            params["requestState"] = asked["requestState"]
        if approve is not None:
            reply = {"action": "accept", "content": {"approve": approve}}
            params["inputResponses"] = dict.fromkeys(asked["inputRequests"], reply)
        headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
        headers |= {"MCP-Protocol-Version": "2026-07-28", "Mcp-Method": "tools/call", "Mcp-Name": "execute"}
        message = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
        with urlopen(Request(url, message.encode(), headers)) as response:
            return json.loads(re.search(r"\{.*", response.read().decode())[0])["result"]

    assert "can't ask" in post(can_ask=False)["content"][0]["text"]
    first = post()
    assert first["resultType"] == "input_required" and post(asked=first) == first
    assert post("6 * 7", first, True)["isError"] and post(asked=first | {"requestState": "x"}, approve=True)["isError"]
    assert (home / "paid").read_text() == ""
    with ThreadPoolExecutor() as pool:
        second, *repeats = pool.map(lambda _: post(asked=first, approve=True), range(4))
    assert repeats == [second] * 3 and 'pay {\\"amount\\": 4}' in json.dumps(second)
    denied = post(asked=second, approve=False)
    assert "was denied" in denied["content"][0]["text"] and post(asked=second, approve=True) == denied
    assert (home / "paid").read_text() == "1\n"
