import re

import pytest
from support.server import Sidecar

from codemode import ClientConfig, Codemode
from codemode.client import describe


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def test_stubs_are_shown_while_they_fit(connect, registry):
    registry.register(add)
    stubs = connect().describe_tools()
    fitting, searching = (describe(connect(max_stub_length=len(stubs) - less)) for less in (0, 1))
    assert stubs in fitting
    assert "__search__" not in fitting
    assert "def add" not in searching
    assert "Their names: add" in searching


def test_the_script_that_search_mode_shows_works(connect, registry):
    registry.register(add)
    client = connect(max_stub_length=0)
    script = re.search("```python\n(.*?)```", describe(client), re.DOTALL)[1]
    assert "def add(a: int, b: int) -> int:" in client.run(script.replace("what you want to do", "adding")).stdout


@pytest.mark.parametrize("count", [100, 200, 400, 10_000])
@pytest.mark.parametrize(
    "pattern", ["tool_{}", "server{}.tool", "s.{}", "\n" * 300 + "{}", "long" * 2000 + ".{}"], ids=len
)
def test_search_mode_is_under_4000_characters(connect, registry, count, pattern):
    for number in range(count if len(pattern) < 100 else count // 50):
        registry.register_tool(pattern.format(number), add)
    client = connect(max_stub_length=0, allowed_imports=[f"module{number}" for number in range(1000)])
    assert len(describe(client, session=True)) < 4000


@pytest.mark.parametrize("budget", [0, 12_000])
def test_a_filter_reads_like_a_registry_without_the_rest(connect, registry, budget):
    registry.register(add)
    client = connect(max_stub_length=budget)
    alone = describe(client)
    registry.register_tool("secret", add)
    assert describe(client, ["add"]) == alone
    assert "tools[" not in describe(client, [])


def test_it_says_whether_state_is_kept(client):
    assert "starts afresh" in describe(client)
    assert "are kept" in describe(client, session=True)


def test_a_description_cannot_close_the_fence(client, registry):
    registry.register_tool("t", add, "Use it so:\n```\nt()\n```")
    assert re.findall("^`+", describe(client), re.MULTILINE) == ["````", "````"]


def test_the_packages_named_are_installed_and_the_executor_is_not_started(connect):
    client = connect(blocked_imports=["scipy"])
    named = re.search(r"standard library, and (.*?)\.", describe(client))[1].split(", ")
    assert not client._connection.is_open
    assert "yaml" in named
    assert "scipy" not in named
    assert client.run(f"from importlib.util import find_spec\nall(map(find_spec, {named}))").value is True


def test_an_allowlist_of_imports_is_told(connect):
    assert "It may import only: json, math." in describe(connect(allowed_imports=["json", "math"]))


def test_a_remote_executor_is_asked_for_its_packages(connect):
    with Sidecar(unix=True) as sidecar:
        remote = connect(**sidecar.client_settings)
        description = describe(remote)
    assert "yaml" in description
    assert "grpcio," not in description
    assert describe(remote) == description


def test_an_executor_that_is_down_costs_only_the_list_of_packages(tmp_path):
    with Codemode.from_client_config(ClientConfig(executor_url=f"unix://{tmp_path}/absent")) as remote:
        assert "It can import the standard library." in describe(remote)


@pytest.mark.parametrize("budget", [1000, 1024, 1500, 2048, 5000])
@pytest.mark.parametrize("count", [0, 1, 12, 300])
@pytest.mark.parametrize("allowed", [None, [f"module{number}" for number in range(1000)]], ids=bool)
def test_a_description_keeps_to_its_budget_and_leads_to_every_tool(connect, registry, budget, count, allowed):
    for number in range(count):
        registry.register_tool(f"tool_{number}", add)
    text = describe(connect(max_description_length=budget, allowed_imports=allowed), session=True)
    assert len(text) <= budget
    assert text.count("def ") == count or ('tools["__search__"]' in text and "ToolError" in text)
    assert count != 1 or "def tool_0" in text


def test_a_description_that_a_client_cuts_still_says_how_to_find_the_rest(client, registry):
    for number in range(40):
        registry.register_tool(f"tool_{number}", add)
    assert "def tool_39" in (text := describe(client))
    assert 'tools["__search__"]' in text[:2048]
