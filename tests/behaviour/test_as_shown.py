"""Every kind of argument, by every way to the tool: it runs once, and gets what the approver saw."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field

from codemode import Codemode, ComponentRegistry, current_context


class Transfer(BaseModel):
    to: str
    cents: int = 1
    account: str = Field("main", exclude=True)


def coerced(cents: int, urgent: bool = False):
    return {"cents": cents, "urgent": urgent}


def converted(cents: Annotated[int, AfterValidator(lambda euros: euros * 100)]):
    return {"cents": cents}


def iterable(people: Iterable[str]):
    return {"people": list(people)}


def model(transfer: Transfer):
    return {"transfer": dict(transfer)}


def by_schema(**arguments):
    return arguments


@dataclass
class Kind:
    function: object
    arguments: str
    expected: dict
    schema: dict | None = None


KINDS = {
    "coerced": Kind(coerced, "'5'", {"cents": 5, "urgent": False}),
    "converted by a validator": Kind(converted, "'5'", {"cents": 500}),
    "iterable": Kind(iterable, "['ann', 'bo']", {"people": ["ann", "bo"]}),
    "model": Kind(
        model, "{'to': 'ann', 'account': 'offshore'}", {"transfer": {"to": "ann", "cents": 1, "account": "offshore"}}
    ),
    "JSON Schema": Kind(
        by_schema,
        "cents=7, tags={'kind': ['rent']}",
        {"cents": 7, "tags": {"kind": ["rent"]}},
        {"type": "object", "properties": {"cents": {"type": "integer", "maximum": 10}, "tags": {"type": "object"}}},
    ),
}


def blocking_middleware(call, proceed):
    return proceed(call)


async def async_middleware(call, proceed):
    return await proceed()


def approver(call):
    current_context().append(call.arguments)
    return True


@pytest.fixture(scope="module", params=["plain", "middleware"])
def middleware(request):
    return [blocking_middleware, async_middleware] if request.param == "middleware" else []


@pytest.fixture(scope="module")
def pausing(config_file, middleware):
    with Codemode.from_config(config_file, middleware=middleware) as client:
        yield client


@pytest.fixture(scope="module")
def asking(config_file, middleware):
    with Codemode.from_config(config_file, middleware=middleware, approver=approver) as client:
        yield client


@pytest.mark.parametrize("style", ["sync", "async"])
@pytest.mark.parametrize("way", ["no approval", "approver", "approver in a session", "pause and resume"])
@pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)
def test_the_tool_runs_once_and_gets_what_was_shown(pausing, asking, kind, way, style):
    def call(target, method, *args, **options):
        if style == "sync":
            return getattr(target, method)(*args, **options)
        return asyncio.run(getattr(target, f"{method}_async")(*args, **options))

    def recording(*args, **kwargs):
        got.append(kind.function(*args, **kwargs))

    got, shown = [], []
    recording.__wrapped__, recording.__annotations__ = kind.function, kind.function.__annotations__
    client = asking if "approver" in way else pausing
    client.registry = ComponentRegistry()
    client.registry.register_tool("act", recording, input_schema=kind.schema, requires_approval=way != "no approval")

    with client.session() as session:
        result = call(session if "session" in way else client, "run", f"tools.act({kind.arguments})", context=shown)
    if way == "pause and resume":
        assert got == []
        shown = [call.arguments for call in result.pending]
        result = call(client, "resume", result.continuation, approve=[result.pending[0].id])

    assert result.success, result.text
    assert repr(got) == repr([kind.expected])
    if way != "no approval":
        assert repr(shown) == repr(got) == repr([call.arguments for call in result.tool_calls])


def test_a_retry_gets_what_was_approved_whatever_the_tool_did_to_it(connect, registry):
    def send(people: list[str], extra, urgent: bool = False):
        got.append((people.copy(), extra.copy(), urgent))
        people.pop()
        extra.clear()
        if len(got) == 1:
            raise ConnectionError

    def retry(call, proceed):
        try:
            return proceed()
        except ConnectionError:
            return proceed()

    got = []
    registry.register(send, requires_approval=True)
    client = connect(approver=lambda call: True, middleware=[retry])
    assert client.run("tools.send(['ann', 'bo'], {'cc': 'cy'})").success
    assert got == [(["ann", "bo"], {"cc": "cy"}, False)] * 2
