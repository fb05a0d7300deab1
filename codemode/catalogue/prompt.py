"""The one description that every framework's tool shows to its model."""

import re
from collections import Counter
from collections.abc import Sequence

from codemode.catalogue import packages
from codemode.catalogue.literals import quoted
from codemode.catalogue.stubs import render_within
from codemode.config import ClientConfig
from codemode.registry.view import View

CODE_DESCRIPTION = "The Python script to run."

_RUNNING = """\
Run a Python script in a sandbox. You get back what it prints, and the value that it assigns to `result`. \
Return only what you need, since long output is cut. There is no network, and no subprocess."""
_FRESH = "Each script starts afresh: no variable or file is kept."
_KEPT = "Variables, imports and files are kept from one script to the next."
_CALLING = """\
The script reaches everything else through the global `tools`. Do as much of the task as you can in one script.
- `tools["name"](arg=value)` calls a tool and returns its result as plain Python data, with no `await`.
- `tools["name"].map([{"arg": 1}, {"arg": 2}])` makes many calls at once, and returns their results in order.
- A call that fails raises `ToolError`. Calls made before an error have taken effect; don't repeat them."""
_SEARCHING = """\
There are {count:,} tools. Don't guess their names or arguments: find them first, with a script such as
```python
for match in tools["__search__"](query="what you want to do", limit=5)["matches"]:
    print(match["signature"])
```
Search once for each step of the task, all in one script. A signature is all that you need to call the tool. \
`tools["__schema__"](name="...")` gives its JSON Schemas."""

_ROOM_FOR_PACKAGES = 400
_ROOM_IN_SEARCH_MODE = 3900  # With the overview's own few words, that is under 4,000 characters.


def instructions(view: View, config: ClientConfig, executor: packages.Executor, *, session: bool = False) -> str:
    """How to write a script, and the tools: as stubs while they fit `max_stub_length`, else how to search them."""
    specs = view.specs()
    parts = [f"{_RUNNING} {_KEPT if session else _FRESH}\n{_imports(config, executor)}"]
    if specs:
        parts.append(_CALLING)
        if stubs := render_within(specs, config.max_stub_length):
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", stubs))])
            parts.append(f"{fence}python\n{stubs}{fence}")
        else:
            parts.append(_SEARCHING.format(count=len(specs)))
            parts.append(_overview([spec.name for spec in specs], _ROOM_IN_SEARCH_MODE - sum(map(len, parts))))
    return "\n\n".join(parts)


def _imports(config: ClientConfig, executor: packages.Executor) -> str:
    if (allowed := config.allowed_imports) is not None:
        return f"It may import only: {_listing(allowed, _ROOM_FOR_PACKAGES) or 'nothing'}."
    names = [name for name in dict.fromkeys(packages.worth_naming(executor)) if name not in config.blocked_imports]
    also = f", and {_listing(names, _ROOM_FOR_PACKAGES)}" if names else ""
    figures = " `plt.show()` captures a figure." if "matplotlib" in names else ""
    return f"It can import the standard library{also}.{figures}"


def _overview(names: list[str], room: int) -> str:
    """What there is to search for: every name, else the servers, else the commonest words."""
    if len(listed := ", ".join(map(_shown, names))) <= room:
        return f"Their names: {listed}"
    servers = Counter(name.partition(".")[0] for name in names if "." in name)
    if 2 * servers.total() > len(names):
        groups = [f"{_shown(server)} ({count})" for server, count in servers.most_common()]
        return f"Their names begin with: {_listing(groups, room)}"
    words = Counter(word for name in names for word in re.findall(r"[^\W\d_]{3,30}", name.lower()))
    return f"Common words in their names: {_listing([word for word, _ in words.most_common(80)], room)}"


def _shown(name: str) -> str:
    return name if re.fullmatch(r"[\w.-]+", name) else quoted(name)


def _listing(items: Sequence[str], room: int) -> str:
    for shown, item in enumerate(items):
        room -= len(item) + 2
        if room < 0:
            return ", ".join([*items[:shown], f"{len(items) - shown:,} more"])
    return ", ".join(items)
