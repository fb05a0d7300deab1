"""MCP servers that bend the specification, or use its rarer parts. tests/packaging runs this under both releases."""

import asyncio
import base64
import json
import logging

import mcp
import pytest
from support.mcp_client import PLAIN_SERVER, ledger, text
from support.mcp_sdk_server import serving
from support.waiting import SHORT_LIMIT, wait_until

from codemode import ConfigError

RELEASE_2 = hasattr(mcp, "Client")
PNG = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(b"\x89PNG").decode()}
IMAGE = PNG | {"data": b"\x89PNG"}


def tool(name, **more):
    return {"name": name, "inputSchema": {"type": "object"}, **more}


def listing(*tools, **pages):
    return [*PLAIN_SERVER, "--pages", json.dumps({"first": {"tools": tools}} | pages)]


def replies(client, results):
    return client.run("[tools['plain.reply'](result=one) for one in sent]", inputs={"sent": results})


def test_an_odd_tool_is_mended_or_skipped_and_the_others_work(add, client):
    odd = [
        {"name": "bare"},
        tool("nulls", inputSchema={"type": "object", "properties": None, "required": None}, description=None),
        tool("slip", inputSchema={"type": "object", "properties": {"a": {"type": "text"}}}, outputSchema="none"),
        {"description": "Nameless."},
        None,
    ]
    with pytest.warns(UserWarning) as warned:
        server = add(command=listing(tool("ping"), *odd))
    assert client.run("[tools[name](a=1) for name in names]", inputs={"names": server.tools}).value == [{"a": 1}] * 4
    said = "\n".join(str(warning.message) for warning in warned)
    assert "'bare' has no inputSchema" in said and "entry 5" in said and "entry 6" in said and "'ping'" not in said
    assert "'slip': the tool's input schema is invalid" in said and "a: Any" in client.describe_tools(["plain.slip"])


def test_a_result_that_breaks_its_schema_still_arrives(add, client):
    counted = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
    add(command=listing(tool("reply", outputSchema=counted)))
    cases = [
        ({"content": [text('{"n": 1}')]}, {"n": 1}),
        ({"content": [text("done")]}, "done"),
        ({"content": [], "structuredContent": {"n": "one"}}, {"n": "one"}),
        ({"structuredContent": [1]}, [1]),
        ({"content": [{"type": "hologram", "depth": 3}]}, {"type": "hologram", "depth": 3}),
    ]
    assert replies(client, [sent for sent, _ in cases]).value == [value for _, value in cases]


def test_what_stands_beside_structured_content_can_be_reached(add, client):
    add()
    about, file = {"path": "notes.txt", "bytes": 4}, {"uri": "file:///notes.txt", "text": "hi"}
    cases = [
        ([text(json.dumps(about, indent=2))], about),
        ([text("Read one file.")], about),
        ([text(json.dumps(about)), PNG], about | {"_content": [IMAGE]}),
        ([text("Read."), {"type": "resource", "resource": file}], about | {"_content": [{"type": "resource"} | file]}),
        ([text("[1]")], about | {"_content": [[1]]}),
        ([text("a\nb\n")], about | {"_content": ["a\nb\n"]}),
        ([text(json.dumps(about)), text("hi")], about | {"_content": ["hi"]}),
    ]
    sent = [{"content": blocks, "structuredContent": about} for blocks, _ in cases]
    assert replies(client, sent).value == [value for _, value in cases]


def test_an_error_with_no_text_shows_its_structured_content(add, client):
    add()
    failure = {"content": [], "structuredContent": {"code": "no_funds"}, "isError": True}
    assert '{"code": "no_funds"}' in replies(client, [failure]).error.message


def test_stray_output_costs_no_reply_and_no_traceback(add, client, caplog):
    add()
    for around in ("starting...%s", '{"level": "info"}%s', "caf\xe9 \xff\n%s", "[1]\n\n{}\n%s", "%s done"):
        assert client.run("tools['plain.echo'](around=a)['around']", inputs={"a": around}).value == around
    torn = client.run("tools['plain.echo'](around=a)", inputs={"a": '{"jsonrpc": "2.0", "id": ID, "resloading...'})
    assert "log text may have run into it" in torn.error.message and torn.tool_calls[0].status == "unknown"
    assert not [record for record in caplog.records if record.exc_info or record.levelno >= logging.ERROR]
    assert ledger().count("started") == 1


@pytest.mark.parametrize(
    ("sequel", "names"),
    [({"tools": [tool("b")]}, ["a", "b"]), ({"tools": [tool("a")], "nextCursor": ""}, ["a"]), (None, ["a"])],
    ids=["a further page", "the first page again", "an error"],
)
def test_an_empty_cursor_is_followed(add, sequel, names):
    server = add(command=listing(first={"tools": [tool("a")], "nextCursor": ""}, **{"": sequel}))
    assert server.tools == [f"plain.{name}" for name in names]


def test_a_server_with_no_tools_capability_is_not_asked_for_any(add):
    with pytest.warns(UserWarning, match="offers no tools"):
        assert add(command=[*PLAIN_SERVER, "--no-tools"]).tools == []


def abandon(client, code, has_begun):
    async def run_and_cancel():
        running = asyncio.create_task(client.run_async(code))
        await asyncio.to_thread(wait_until, has_begun)
        running.cancel()
        await asyncio.wait([running])

    asyncio.run(run_and_cancel())


def test_the_server_is_told_of_a_call_that_nobody_waits_for(add, client):
    add()
    abandon(client, "tools['plain.sleep'](seconds=60)", lambda: "sleep" in ledger())
    wait_until(lambda: ledger().count("cancelled") == 1)
    add("hasty", call_timeout=SHORT_LIMIT)
    client.run("tools['hasty.sleep'](seconds=60)")
    wait_until(lambda: ledger().count("cancelled") == 2)


def test_a_run_that_times_out_cancels_its_call(add, client):
    add()
    assert client.run("tools['plain.sleep'](seconds=60)", timeout=0.5).status == "timeout"
    wait_until(lambda: ledger().count("cancelled") == ledger().count("sleep"))


@pytest.mark.parametrize("only_2026", [False, True][: 1 + RELEASE_2])
def test_an_sdk_server_stops_the_call_of_a_run_that_ended(add, client, only_2026):
    calls, cancelled = [], []
    with serving(calls, cancelled=cancelled, only_2026=only_2026) as url, add("s", url=url):
        abandon(client, "tools['s.hang']()", lambda: calls)
        wait_until(lambda: cancelled)
        assert client.run("tools['s.add'](1, 2)").value == 3


def test_hints_count_only_where_they_are_trusted(add, registry):
    hinted = [tool("get", annotations={"readOnlyHint": True}), tool("put", annotations={"idempotentHint": True})]
    for name, trusted in (("doubted", False), ("trusted", True)):
        add(name, listing(*hinted), trust_annotations=trusted, requires_approval="writes")
    assert {spec.name: (spec.read_only, spec.idempotent, spec.requires_approval) for spec in registry.view.specs()} == {
        "doubted.get": (False, False, True),
        "doubted.put": (False, False, True),
        "trusted.get": (True, False, False),
        "trusted.put": (False, True, True),
    }


def test_a_read_that_the_server_died_in_is_tried_once_more(add, client):
    add(command=listing(tool("crash", annotations={"readOnlyHint": True})), trust_annotations=True)
    assert client.run("tools['plain.crash']()").tool_calls[0].status == "error"
    assert ledger() == ["started", "crash"] * 2


@pytest.mark.skipif(not RELEASE_2, reason="only release 2 speaks the revision")
def test_a_server_that_speaks_only_the_2026_revision_is_joined(add, client):
    add(command=[*PLAIN_SERVER, "--only-2026"])
    assert client.run("tools['plain.echo'](a=1)").value == {"a": 1}
    waiting = {"resultType": "input_required", "requestState": "ticket"}
    assert replies(client, [waiting]).value == [{"asked again with": "ticket"}]
    asking = waiting | {"inputRequests": {"name": {"method": "elicitation/create", "params": {}}}}
    assert "a script can't answer" in replies(client, [asking]).error.message
    with serving([], only_2026=True) as url, add("s", url=url):
        assert client.run("tools['s.add'](1, 2), tools['s.room']()").value == (3, {"name": "Oak", "seats": 4})


@pytest.mark.skipif(not RELEASE_2, reason="only release 2 speaks the revision")
def test_on_that_revision_marked_arguments_travel_as_headers_and_changes_are_followed(add, client, registry):
    with serving([], only_2026=True) as url, add("s", url=url):
        assert client.run("tools['s.route']('eu')").value == "eu"
        client.run("tools['s.grow']()")
        wait_until(lambda: "s.grown" in registry)


@pytest.mark.skipif(RELEASE_2, reason="release 2 speaks the revision")
def test_release_1_names_the_remedy_for_such_a_server(add):
    with serving([], only_2026=True) as url:
        for where in ({"url": url}, {"command": [*PLAIN_SERVER, "--only-2026"]}):
            with pytest.raises(ConfigError, match='pip install "mcp>=2"'):
                add(**where)
