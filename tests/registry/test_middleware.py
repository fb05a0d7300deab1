"""Middleware around each call, and the context that tools read."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from codemode import current_call, current_context


@pytest.fixture(params=["run", "run_async"])
def run(request):
    if request.param == "run":
        return lambda client, code, **options: client.run(code, **options)
    return lambda client, code, **options: asyncio.run(client.run_async(code, **options))


@pytest.fixture
def wrapped(client, registry, monkeypatch):
    """The warm client, with middleware: an executor for each of these tests would take most of their time."""

    def double(n: int):
        return 2 * n

    async def fail():
        raise KeyError("gone")

    registry.register(double)
    registry.register(fail)
    return lambda *middleware: monkeypatch.setattr(client, "_middleware", middleware) or client


def test_sync_and_async_middleware_nest_with_the_first_outermost(connect, registry, run):
    def blocking(call, proceed):
        return f"sync({proceed()})"

    async def not_blocking(call, proceed):
        return f"async({await proceed()})"

    async def inner():
        return current_context()

    registry.register(inner)
    client = connect(middleware=[blocking, not_blocking, blocking, not_blocking])
    assert run(client, "tools.inner()", context="ada").value == "sync(async(sync(async(ada))))"


def test_middleware_sees_named_and_validated_arguments(wrapped, run):
    seen = []

    def audit(call, proceed):
        seen.append((current_context(), call.id, call.name, call.arguments))
        return proceed()

    result = run(wrapped(audit), "tools.double('2')", context="ada")
    assert seen == [("ada", result.tool_calls[0].id, "double", {"n": 2})]


def test_middleware_may_refuse_or_answer_in_the_tools_place(wrapped, run):
    def guard(call, proceed):
        if call.name == "fail":
            raise PermissionError("not for you")
        return "cached"

    code = "try: tools.fail()\nexcept PermissionError as error: print(error)\ntools.double(1)"
    result = run(wrapped(guard), code)
    assert "not for you" in result.stdout and result.value == "cached"


def test_changed_arguments_are_validated_again(wrapped, run):
    def scale(call, proceed):
        return proceed(replace(call, arguments={"n": current_context()}))

    assert run(wrapped(scale), "tools.double(1)", context=21).value == 42
    assert "valid integer" in run(wrapped(scale), "tools.double(1)", context="many").error.message


def test_middleware_gets_the_tools_own_exception(wrapped, run):
    async def rescue(call, proceed):
        try:
            return await proceed()
        except KeyError as error:
            return error.args[0]

    assert run(wrapped(rescue), "tools.fail()").value == "gone"


def test_concurrent_runs_each_see_their_own_context(client, registry, run):
    async def later():
        await asyncio.sleep(0.01)
        return current_context()

    registry.register(later)
    registry.register(current_context)
    code = "set(tools.later.map([{}] * 5) + tools.current_context.map([{}] * 5))"
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: run(client, code, context=n).value, range(8))) == [{n} for n in range(8)]
    assert run(client, code).value == {None}
    assert current_context() is current_call() is None


def test_a_tool_gets_the_context_itself_and_a_script_cannot_pass_one(client, registry):
    context = object()
    registry.register_tool("same", lambda **given: current_context() is context)
    assert client.run("tools.same(context='mine')", context=context).value is True
