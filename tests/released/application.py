"""A program written against the first release. It uses the executor that the environment names, and prints a report."""

import asyncio
import json
from collections import namedtuple
from datetime import date
from decimal import Decimal

from codemode import Codemode, ComponentRegistry, current_context, tool

paid = []


@tool
def invoices(due: date):
    return [{"to": "north", "amount": Decimal("12.50"), "due": due, "tags": {"open"}, "scan": b"\xff"}]


@tool
async def double(n: int) -> int:
    return 2 * n


@tool
def broken():
    raise KeyError("no such account")


@tool(requires_approval=True)
def pay(to: str, reference: str):
    paid.append([current_context(), to, reference])
    return "paid"


def calls(client):
    code = "(row,) = tools.invoices(due)\nprint('read')\n[row, tools.double.map([{'n': n} for n in range(3)])]"
    result = client.run(code, inputs={"due": date(2030, 5, 1)})
    return [repr(result.value), result.stdout, [call.name for call in result.tool_calls]]


def rows(client):
    """A release without names for rows, on either side, gives plain tuples."""
    row = namedtuple("Row", "id label")(7, "pen")
    registry.register_tool("fetch", lambda: [row])
    result = client.run("[given, tools.fetch(), repr(given)]", inputs={"given": row})
    return repr(result.value)


def failures(client):
    results = [client.run(code, timeout=1) for code in ("x = 1\ntools.broken()", "import socket", "while True: pass")]
    return [[result.status, result.error.line] for result in results[:2]] + [results[2].status]


def files(client):
    result = client.run("open('out.bin', 'wb').write(open('in.bin', 'rb').read() * 2)", files={"in.bin": b"\0" * 2**20})
    return {name: len(content) for name, content in result.files.items()}


def session(client):
    with client.session() as steps:
        return [steps.run(code).value for code in ("x = tools.double(4)", "1 / 0", "x + 1")]


def pause(client):
    code = "import uuid\nprint('asking')\n[tools.double(1), tools.pay('north', uuid.uuid4().hex)]"
    paused = client.run(code)
    (call,) = paused.pending
    resumed = client.resume(paused.continuation, approve=[call.id], context="ada")
    return [paused.status, resumed.value, resumed.stdout, paid == [["ada", "north", call.arguments["reference"]]]]


def awaited(client):
    return asyncio.run(client.execute_async("import asyncio\nawait asyncio.gather(tools.double(1), tools.double(2))"))


registry = ComponentRegistry()
for function in (invoices, double, broken, pay):
    registry.register(function)
with Codemode.from_env(registry) as connected:
    report = {part.__name__: part(connected) for part in (calls, rows, failures, files, session, pause, awaited)}
    print(json.dumps({**report, "healthy": connected.health_check(), "msgspec": "msgspec" in connected.packages()}))
