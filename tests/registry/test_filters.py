"""Views and tool_filter: what a script can see and call."""

import asyncio
import warnings

import pytest

from codemode import ComponentNotFoundError, InputError

NAMES = "[entry['name'] for entry in tools['__list__']()['tools']]"


@pytest.fixture(autouse=True)
def two_tools(registry):
    registry.register_tool("read", lambda: "read", "Look at a file.")
    registry.register_tool("delete", lambda: "deleted", "Destroy a file.")


@pytest.mark.parametrize(
    ("tool_filter", "visible"),
    [(None, ["delete", "read"]), ([], []), (["read"], ["read"]), ("read", ["read"]), (iter(["read"]), ["read"])],
)
def test_a_filter_decides_what_is_listed(client, tool_filter, visible):
    assert client.run(NAMES, tool_filter=tool_filter).value == visible


@pytest.mark.parametrize(
    "code",
    [
        "tools['delete']()",
        "tools['del' + 'ete'.lower()]()",
        "tools['delet']()",
        "tools['__schema__'](name='delete')",
        "tools['__search__'](query='destroy a file')",
    ],
)
def test_a_hidden_tool_looks_exactly_like_one_that_does_not_exist(client, registry, code):
    hidden = client.execute(code, tool_filter=["read"])
    client.registry = type(registry)()
    client.registry.register_tool("read", lambda: "read", "Look at a file.")
    assert hidden == client.execute(code)
    assert "deleted" not in hidden and "Destroy" not in hidden


def test_a_filter_lasts_for_one_run(client):
    assert client.execute("tools.delete()", tool_filter=[]).startswith("ERROR")
    assert client.execute("tools.delete()") == '"deleted"'


def test_an_unregistered_name_warns_at_the_callers_line(client):
    uses = [
        lambda names: client.run("1", tool_filter=names),
        lambda names: client.execute("1", tool_filter=names),
        lambda names: client.describe_tools(names),
        lambda names: client.session(tool_filter=names),
    ]
    for use in uses:
        with pytest.warns(UserWarning, match="no tool 'reed'; did you mean 'read'") as caught:
            use(["reed"])
        assert [warning.filename for warning in caught] == [__file__]
    with pytest.warns(UserWarning, match="no tool 'reed'"):
        assert asyncio.run(client.run_async(NAMES, tool_filter=["reed", "read"])).value == ["read"]


def test_naming_a_meta_tool_is_no_mistake(client):
    with warnings.catch_warnings(action="error"):
        assert client.run(NAMES, tool_filter=["__list__"]).value == []


def test_a_filter_of_functions_is_refused_with_the_remedy(client, registry):
    with pytest.raises(InputError, match="names"):
        client.run("1", tool_filter=[registry.get_tool("read")])


def test_a_view_is_live(registry):
    view = registry.scoped(["read", "write"])
    assert view.list_tools() == ["read"]
    registry.register_tool("write", print)
    assert view.get_tool("write") is print
    assert "delete" not in view
    with pytest.raises(ComponentNotFoundError, match="no tool 'delete'"):
        view.get_tool("delete")


def test_a_view_is_read_only(registry):
    view = registry.scoped(["read"])
    for change in (
        lambda: view.register(print),
        lambda: view.register_tool("read", print, overwrite=True),
        lambda: view.discover_tools(warnings),
    ):
        with pytest.raises(InputError, match="read-only"):
            change()


def test_a_view_is_only_ever_narrowed(client, registry):
    client.registry = registry.scoped(["read"]).scoped(["read", "delete"])
    assert client.run(NAMES).value == ["read"]
    with pytest.warns(UserWarning, match="no tool 'delete'"):
        assert client.run("tools['delete']()", tool_filter=["delete"]).error.message.startswith("no tool 'delete'")
