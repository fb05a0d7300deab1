import random
import textwrap
import warnings

import pytest
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, model_validator

from codemode.precheck.check import Precheck


class Aliased(BaseModel):
    model_config = ConfigDict(populate_by_name=True, extra="forbid")
    page_size: int = Field(alias="pageSize")


class Filled(BaseModel):
    size: int

    @model_validator(mode="before")
    @classmethod
    def fill(cls, data):
        return {"size": 1} | data


@pytest.fixture(autouse=True)
def bookings(registry):
    made = []

    def get_weather(city: str, days: int = 1):
        return "sun"

    def either(a: int = Field(validation_alias=AliasChoices("a", "b"))): ...

    registry.register(get_weather)
    registry.register(either)
    registry.register_tool("book", lambda seat: made.append(seat))
    registry.register_tool("anything", lambda *args, **kwargs: None)
    registry.register_tool("aliased", lambda **kwargs: None, input_schema=Aliased)
    registry.register_tool("filled", lambda **kwargs: None, input_schema=Filled)
    schema = {"properties": {"repo-path": {}}, "required": ["repo-path"]}
    registry.register_tool("git.status", lambda **kwargs: None, input_schema=schema)
    return made


def test_a_misspelt_name_is_rejected_before_any_side_effect(client, bookings):
    result = client.run("print('hi')\ntools['book'].run(seat=4)\ntools['get_wether'].run(city='Oslo')")
    assert (result.status, result.stdout, result.tool_calls, bookings) == ("rejected", "", [], [])
    assert result.error.line == 3
    assert result.error.message.startswith("no tool 'get_wether'; did you mean 'get_weather'")


def test_a_hidden_tool_looks_like_one_that_does_not_exist(client, registry):
    hidden = client.run("tools.secret()", tool_filter=["book"]), client.run("tools.secrets()", tool_filter=["book"])
    registry.register_tool("secret", lambda needed: None)
    for code, before in zip(["tools.secret()", "tools.secrets()"], hidden, strict=True):
        assert client.run(code, tool_filter=["book"]).error == before.error


@pytest.mark.parametrize(
    ("code", "told"),
    [
        ("tools.get_weather()", "missing argument 'city'"),
        ("tools.get_weather(days=2)", "missing argument 'city'"),
        ("tools['get_weather'].run(cty='x')", "unknown argument 'cty'; did you mean 'city'?"),
        ("tools.get_weather('x', zzz=1)", "unknown argument 'zzz' (it takes city, days)"),
        ("tools.get_weather(*['x'], zzz=1)", "unknown argument 'zzz'"),
        ("tools.get_weather('x', 1, 2)", "3 positional"),
        ("tools.get_weather('x', city='x')", "given twice"),
        ("tools.get_weather.map([{'city': 'x'}, {'cty': 'y'}])", "did you mean 'city'?"),
        ("tools.get_weather.map([{'cty': c} for c in ('x', 'y')])", "did you mean 'city'?"),
        ("tools.git.status(repo_path='.')", "did you mean 'repo-path'?"),
        ("tools.git.status(**{})", "missing argument 'repo-path'"),
        ("tools.git.stats.run()", "did you mean 'git.status'?"),
    ],
)
def test_a_wrong_call_is_told_its_cause_and_would_have_failed(client, code, told):
    result = client.run(code)
    assert result.status == "rejected"
    assert told in result.error.message
    assert client.run(f"if len('a'):\n    {code}").status == "error"


@pytest.mark.parametrize(
    "code",
    [
        "x = {'a': [f'{tools.nope()}']}",
        "print(tools.nope()['a'].upper())",
        "tools.book.run(tools.nope())",
        "if tools.nope(): pass",
        "for x in tools.nope(): pass",
        "for i in range(3):\n    tools.nope()",
        "cities = ['a']\n[tools.nope(c) for c in cities]",
        "while True:\n    tools.nope()\n    break",
        "with open('a', 'w') as f:\n    tools.nope()",
        "def main():\n    return tools.nope()\nif __name__ == '__main__':\n    main()",
        "import asyncio\nasync def main():\n    await tools.nope.run_async()\nasyncio.run(main())",
        "import asyncio\nawait asyncio.gather(*[tools.nope.run(i) for i in range(5)])",
        "try:\n    pass\nexcept Exception:\n    pass\nprint(list(tools))\ntools.nope(**{})",
        "```python\ntools.nope()\n```",
    ],
)
def test_a_call_that_is_certain_to_be_made_is_rejected(client, code):
    result = client.run(code)
    assert result.status == "rejected"
    assert "no tool 'nope'" in result.error.message


@pytest.mark.parametrize(
    "code",
    [
        "try:\n    tools['nope'].run()\nexcept Exception:\n    print('plan B')",
        "def f(): tools.nope()\ntry: f()\nexcept ToolError: pass",
        "from contextlib import suppress as open\nwith open(Exception): tools.nope()",
        "if 'nope' in tools: tools.nope()",
        "x = 1 or tools.nope(); y = 1 if x else tools.nope(); 2 < 1 < tools.nope()",
        "f = lambda: tools.nope(); g = (tools.nope() for _ in [1]); t = tools.nope",
        "def f(): tools.nope()\ndef f(): pass\nf()",
        "def f():\n    tools.nope()\n    yield\ng = f()",
        "async def f(): tools.nope()\nf().close()",
        "@(lambda f: print)\ndef f(): tools.nope()\nf()",
        "xs = [1]\nxs.clear()\nfor x in xs: tools.nope()",
        "for x in range(3, 1): tools.nope()",
        "import sys\nif True: sys.exit(0)\ntools.nope()",
        "from sys import exit as stop\nstop()\ntools.nope()",
        "def stop(): raise SystemExit\nstop()\ntools.nope()",
        "for x in [1, exit()]:\n    tools.nope()",
        "tools = {'nope': print}\ntools['nope']()",
        "\uff54ools = {'nope': print}\ntools['nope']()",
        "def f(tools): tools.upper()\nf('a')",
        "import json as tools\ntools.dumps(1)",
        "match 'a':\n    case tools: pass\ntools.upper()",
        "globals()['tools'] = 'a'\ntools.upper()",
        "import __main__\nsetattr(__main__, 'to' + 'ols', 'a')\ntools.upper()",
        "tools.helper = print\ntools.helper()",
        "t = tools\nt.helper = print\ntools.helper()",
        "tools.nope.map([]); tools.nope.map([{}], return_exceptions=True); tools.nope.map([{}], True)",
        "tools.nope.run_async()",
        "import asyncio\nawait asyncio.gather(tools.nope(), return_exceptions=True)",
        "from asyncio import gather as g\nawait g(tools.nope(), return_exceptions=True)",
        "a = ['x']; k = {'city': 'x'}; tools.get_weather(*a); tools.get_weather(**k); tools.get_weather(**{**k})",
        "tools.get_weather.map(['x']); tools.anything(1, 2, z=3); tools.git.status('.', more=1)",
        "tools.aliased(page_size=1); tools.filled(); tools.either(b=1)",
        "tools.__list__(); tools['__search__'].run(query='x'); tools.__repr__()",
        "'tools.nope()'  # tools.nope()",
    ],
)
def test_correct_code_runs(client, code):
    result = client.run(code)
    assert result.success, result.text


@pytest.mark.parametrize(
    "earlier",
    ["tools = 'a'", "globals()['to' + 'ols'] = 'a'", "\uff54ools = 'a'", "tools = 'a'\n#" + "x" * 100_000],
    ids=len,
)
def test_a_session_remembers_that_tools_was_rebound(client, earlier):
    with client.session() as session:
        assert session.run("x = 1").success
        assert session.run("tools.upper()").status == "rejected"
        assert session.run(earlier).success
        assert session.run("x = 2").success
        assert session.run("tools.upper()").value == "A"


@pytest.mark.parametrize(
    "code",
    [
        "(" * 20_000,
        "1+" * 20_000 + "1",
        "1+" * 900 + "1",
        "-" * 40_000 + "1",
        "tools" + ".a" * 20_000 + "()",
        "if a: pass\n" + "elif a: pass\n" * 3000,
        "".join(f"def f{n}(): f{n + 1}()\n" for n in range(1500)) + "f0()",
        "def f(): f(); f()\nf()",
        "a" + "\u0301\u0316" * 20_000,
        "\0",
        "'\\d'; 1if 1else 2",
        "1\n" * 500_000,
    ],
    ids=lambda code: ascii(code[:12]),
)
def test_awkward_code_is_let_through_quietly(registry, code):
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert Precheck().find_problem(f"tools.book(1)\n{code}", registry.view) is None
    assert caught == []


def test_code_that_does_not_mention_tools_is_not_parsed(registry, monkeypatch):
    monkeypatch.setattr("codemode.precheck.check.syntax_tree", pytest.fail)
    assert Precheck().find_problem("print(1)", registry.view) is None


SIMPLE = ["tools.nope()"] * 3 + ["tools.book(1)", "tools.book()", "x = 0 and tools.nope()", "pass", "xs.clear()"]
SIMPLE += [
    "return",
    "break",
    "continue",
    "sys.exit()",
    "xs = [1]",
    "xs = []",
    "f()",
    "g()",
    "[tools.nope() for _ in xs]",
]
HEADINGS = ["if x:", "if not x:", "for _ in xs:", "for _ in [1]:", "for _ in range(0):", "with suppress(Exception):"]
HEADINGS += ["def f():", "def g():", "class C:", "if __name__ == '__main__':", "try:", "try:"]


def random_block(rng, depth):
    lines = []
    for _ in range(rng.randint(1, 3)):
        if not depth or rng.random() < 0.5:
            lines.append(rng.choice(SIMPLE))
            continue
        headings = [rng.choice(HEADINGS)]
        if headings == ["try:"]:
            headings.append(rng.choice(["except Exception:", "finally:"]))
        elif headings[0].startswith(("if", "for")) and rng.random() < 0.3:
            headings.append("else:")
        lines += [f"{heading}\n{textwrap.indent(random_block(rng, depth - 1), '    ')}" for heading in headings]
    return "\n".join(lines)


class OnlyBook:
    def book(self, seat): ...


def test_whatever_is_rejected_fails_in_plain_python(registry):
    rng, rejected = random.Random(1), 0
    for _ in range(4000):
        code = f"import sys\nfrom contextlib import suppress\n{random_block(rng, 3)}"
        if Precheck().find_problem(code, registry.view):
            rejected += 1
            with pytest.raises((AttributeError, TypeError, NameError, SyntaxError, RecursionError)):
                exec(code, {"tools": OnlyBook(), "x": 0, "xs": [], "__name__": "__main__"})
    assert rejected > 500
