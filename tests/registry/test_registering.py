"""The ways to register a tool and to find it again."""

import asyncio
import functools
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from codemode import ComponentAlreadyExistsError, ComponentNotFoundError, InputError, tool


@tool
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


class Weather:
    """Tell the weather."""

    name = "weather"

    def run(self, city: str) -> str:
        return f"rain in {city}"


def entries(client):
    return {entry["name"]: entry for entry in client.run("tools['__list__']()['tools']").value}


def test_a_decorated_function_is_still_a_function_and_is_what_get_tool_returns(registry):
    assert registry.register(add) is add is registry.get_tool("add")
    assert (add(1, 2), add.__name__, add.__doc__) == (3, "add", "Add two numbers.")


def test_every_kind_of_callable_is_a_tool(client, registry):
    async def later(n: int):
        await asyncio.sleep(0)
        return n

    class Callable:
        async def __call__(self, n: int):
            return n

    class AsyncRun:
        async def run(self, n: int):
            return n

    def generator(n: int):
        yield from range(n)

    async def async_generator(n: int):
        yield n

    @functools.wraps(later)
    def wrapped(*args, **kwargs):
        return later(*args, **kwargs)

    kinds = {
        "async": (later, 2),
        "lambda": (lambda n: n, "2"),
        "partial": (functools.partial(add, b=5), 7),
        "method": (Weather().run, "rain in 2"),
        "object": (Weather(), "rain in 2"),
        "callable": (Callable(), 2),
        "async run": (AsyncRun(), 2),
        "generator": (generator, [0, 1]),
        "async generator": (async_generator, [2]),
        "wrapped": (wrapped, 2),
        "cached": (functools.cache(Weather().run), "rain in 2"),
        "built-in": (float, 2.0),
    }
    for name, (source, _) in kinds.items():
        registry.register_tool(name=name, tool=source)
    result = client.run("{name: tools[name]('2') for name in names}", inputs={"names": list(kinds)})
    assert result.value == {name: value for name, (_, value) in kinds.items()}, result.text
    assert {name for name, entry in entries(client).items() if entry["is_async"]} >= {"async", "callable", "async run"}
    assert not entries(client)["lambda"]["is_async"]


def test_what_is_given_outranks_the_decorator_which_outranks_the_function(client, registry):
    @tool(name="marked", description="From the mark.")
    def function():
        """From the docstring."""

    registry.register(function)
    registry.register_tool("given", function, description="Given.")
    registry.register(add)
    registry.register(Weather())
    assert {name: entry["description"] for name, entry in entries(client).items()} == {
        "add": "Add two numbers.",
        "given": "Given.",
        "marked": "From the mark.",
        "weather": "Tell the weather.",
    }


def test_a_mark_that_demands_approval_survives_wrapping_and_renaming(client, registry):
    @tool(requires_approval=True)
    def pay(amount: int): ...

    class Bank:
        @tool(requires_approval=True)
        def run(self, amount: int): ...

    forms = [pay, functools.partial(pay), functools.cache(pay), Bank(), Bank().run, functools.partial(Bank().run)]
    for number, form in enumerate(forms):
        registry.register_tool(str(number), form)
    assert len(client.run("await __import__('asyncio').gather(*[tools[str(n)].run(1) for n in range(6)])").pending) == 6


def test_the_same_tool_again_does_nothing_and_another_needs_overwrite(client, registry):
    weather = Weather()
    for _ in range(2):
        registry.register(add)
        registry.register_tool("forecast", weather.run)
    with pytest.raises(ComponentAlreadyExistsError, match=r"'add'.*overwrite=True"):
        registry.register_tool("add", weather)
    with pytest.raises(ComponentAlreadyExistsError):  # Ignoring this would leave the tool unguarded.
        registry.register(add, requires_approval=True)
    registry.register_tool("add", weather, overwrite=True)
    assert client.run("tools.add('Oslo')").value == "rain in Oslo"


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda registry: registry.register(lambda: 1), "has no name"),
        (lambda registry: registry.register(Weather), "an instance of Weather"),
        (lambda registry: registry.register("add"), "not str"),
        (lambda registry: registry.register_tool("__search__", add), "meta-tool"),
        (lambda registry: registry.register_tool("a", add, input_schema=int), "pydantic model or a JSON Schema"),
        (lambda registry: registry.register_tool("a", add, {"type": "object"}), "description is text"),
        (lambda registry: tool("name"), r"@tool\(name='name'\)"),
    ],
)
def test_misuse_is_refused_with_the_remedy(registry, attempt, cause):
    with pytest.raises(InputError, match=cause):
        attempt(registry)
    assert registry.list_tools() == []


def test_an_unknown_name_gets_the_near_one(registry):
    registry.register(Weather())
    with pytest.raises(ComponentNotFoundError, match="no tool 'wether'; did you mean 'weather'"):
        registry.get_tool("wether")


def test_any_string_names_a_tool(client, registry):
    names = ["list-rooms", "list_rooms", "a.b", "", " ", "class", "run", "__init__", "天气", "'\"\\\n", "x" * 5000]
    for name in names:
        registry.register_tool(name, functools.partial(str, name))
    assert client.run("[tools[name].run() for name in names]", inputs={"names": names}).value == names
    compile(client.describe_tools(), "stubs", "exec")


def test_discovery_takes_only_what_is_marked(registry, monkeypatch):
    Path("shop_tools.py").write_text(
        "from os import getcwd\nfrom codemode import tool\n"
        "@tool(name='price')\ndef get_price(): ...\nalias = get_price\ndef helper(): ..."
    )
    monkeypatch.syspath_prepend(".")
    assert registry.discover_tools("shop_tools") == registry.discover_tools(sys.modules.pop("shop_tools")) == ["price"]
    assert registry.list_tools() == ["price"]


def test_discovery_binds_methods_and_touches_no_property(client, registry):
    class Shop:
        stock = 3

        @tool
        def count(self) -> int:
            return self.stock

        @staticmethod
        @tool
        def opens() -> int:
            return 9

        @property
        def connection(self):
            raise AssertionError

    assert registry.discover_tools(Shop()) == ["count", "opens"]
    assert client.run("tools.count(), tools.opens()").value == (3, 9)


def test_a_discovery_that_clashes_registers_nothing(registry):
    class Module:
        first = add
        second = tool(name="weather")(lambda: 1)

    registry.register(Weather())
    with pytest.raises(ComponentAlreadyExistsError):
        registry.discover_tools(Module)
    assert registry.list_tools() == ["weather"]


def test_threads_may_register_while_others_read(registry):
    def work(number):
        registry.register_tool(f"tool_{number}", add)
        return f"tool_{number}" in registry.list_tools()

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(500)))
    assert len(registry.list_tools()) == 500


def test_neither_importing_nor_running_loads_a_framework():
    program = """
import sys
from codemode import *
registry = ComponentRegistry()
registry.register_tool("one", lambda: 1)
assert Codemode.from_env(registry).execute("tools.one()") == "1"
print(*{name.partition(".")[0] for name in sys.modules})
"""
    Path("codemode.yaml").write_text("mcpServers: {}")
    loaded = subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "codemode" in loaded.split()
    assert not [name for name in loaded.split() if name.startswith(("crewai", "lang", "mcp", "openai", "anyio"))]


@pytest.mark.parametrize("schema", [None, {"type": "object", "properties": {"status": {}}}], ids=["hints", "open"])
def test_what_a_partial_binds_is_neither_shown_nor_replaced(client, registry, schema):
    def orders(status: str, user: str, **options):
        return [status, user, options["key"] == "s3cret"]

    registry.register_tool("orders", functools.partial(orders, user="ada", key="s3cret"), input_schema=schema)
    shown = client.describe_tools() + client.execute("tools.__schema__('orders')")
    assert "ada" not in shown and "s3cret" not in shown
    assert client.run("tools.orders('late')").value == ["late", "ada", True]
    for name in ("user", "key"):
        assert f"unknown argument {name!r}" in client.execute(f"name = {name!r}; tools.orders('late', **{{name: 'x'}})")


def test_a_new_schema_for_the_same_function_is_not_dropped_in_silence(registry):
    registry.register(add)
    for _ in range(2):
        registry.register_tool("small", add, input_schema={"properties": {"a": {"maximum": 1}}})
    with pytest.raises(ComponentAlreadyExistsError, match="overwrite=True"):
        registry.register_tool("add", add, input_schema={"properties": {"a": {"maximum": 1}}})


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda client: client.run("1", tool_filter=5), "tool_filter holds names, not int"),
        (lambda client: client.run("1", libraries=5), "libraries holds names, not int"),
        (lambda client: client.run("1", libraries=[None]), "libraries holds names, not NoneType"),
        (lambda client: client.session(libraries=5), "libraries holds names, not int"),
        (lambda client: client.registry.scoped(None), "a scope holds names"),
        (lambda client: client.registry.register_tool(5, add), "name is text, not int"),
        (lambda client: client.registry.register(add, requires_approval=[]), "requires_approval is True, False"),
        (lambda client: client.registry.discover_tools([add]), "call register on each"),
        (lambda client: client.registry.discover_tools(Path("tools.py")), "takes a module"),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(client, mistake, cause):
    with pytest.raises(InputError, match=cause):
        mistake(client)
