"""The one description that every framework's tool shows to its model."""

import re
import sys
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
- `tools["name"].map([{"arg": 1}, {"arg": 2}])` makes many calls at once, and returns their results in order. \
All are made even if one fails.
- A call that fails raises `ToolError`. A script's error lists the calls that may have taken effect; \
don't repeat them."""
_SECOND_TRY = " It gives a first line that makes resending the script safe."
_SEARCHING = """\
There are {count:,} tools. Don't guess their names or arguments: find them first, with a script such as
```python
for match in tools["__search__"](query="what you want to do", limit=5)["matches"]:
    print(match["signature"])
```
Search once for each step of the task, all in one script. A signature is all that you need to call the tool. \
`tools["__schema__"](name="...")` gives its JSON Schemas."""
_BRIEF_CALLING = """\
Call tools as `tools["name"](arg=value)`, with no `await`, and do as much as you can in one script. \
A failed call raises `ToolError`. Calls made before an error have taken effect."""
_BRIEF_SEARCHING = """\
Don't guess the {count:,} tools. First print `tools["__search__"](query="what you want to do")` for their signatures."""
_IF_CUT_SHORT = 'If this list is cut short, `tools["__search__"](query="what you want to do")` gives any signature.'

_CUT_BY_SOME_CLIENTS = 2000  # Claude Code drops the rest of a description without a word.
_ROOM_FOR_PACKAGES = 400
_BRIEF_ROOM_FOR_PACKAGES = 120
_MAX_IN_SEARCH_MODE = 3999
_OVERVIEWS_OWN_WORDS = 60


def instructions(
    view: View, config: ClientConfig, executor: packages.Executor, *, session: bool = False, opening: str = ""
) -> str:
    """How to write a script, and the tools: as stubs while they fit `max_stub_length`, else how to search them.

    Under `max_description_length`, stubs beside brief instructions are preferred to a search. A framework that has
    its own rules of how code gives an answer states them in `opening`, in place of ours.
    """
    specs, budget = view.specs(), config.max_description_length or sys.maxsize
    opening = opening or f"{_RUNNING} {_KEPT if session else _FRESH}"
    full = f"{opening}\n{_imports(config, executor, _ROOM_FOR_PACKAGES)}"
    if not specs:
        return full
    full += f"\n\n{_CALLING}{_SECOND_TRY * (not session)}\n\n"
    brief = full
    if config.max_description_length:
        brief = f"{opening}\n{_imports(config, executor, _BRIEF_ROOM_FOR_PACKAGES)}\n\n{_BRIEF_CALLING}\n\n"
    if stubs := render_within(specs, min(config.max_stub_length, budget), config.keep_frames):
        for text in (_with_stubs(full, stubs), _with_stubs(brief, stubs)):
            if len(text) <= budget:
                return text
    text = f"{full}{_SEARCHING.format(count=len(specs))}\n\n"
    if len(text) + 2 * _OVERVIEWS_OWN_WORDS > budget:
        text = f"{brief}{_BRIEF_SEARCHING.format(count=len(specs))}\n\n"
    room = min(_MAX_IN_SEARCH_MODE, budget) - _OVERVIEWS_OWN_WORDS - len(text)
    return text + _overview([spec.name for spec in specs], room)


def _with_stubs(start: str, stubs: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", stubs))])
    listing = f"{fence}python\n{stubs}{fence}"
    return f"{start}{_IF_CUT_SHORT}\n{listing}" if len(start + listing) > _CUT_BY_SOME_CLIENTS else start + listing


def _imports(config: ClientConfig, executor: packages.Executor, room: int) -> str:
    if (allowed := config.allowed_imports) is not None:
        return f"It may import only: {_listing(allowed, room) or 'nothing'}."
    names = [name for name in dict.fromkeys(packages.worth_naming(executor)) if name not in config.blocked_imports]
    also = f", and {_listing(names, room)}" if names else ""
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
