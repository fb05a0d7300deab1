"""Tool calls as they are written in a script."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from codemode.registry.view import META_TOOLS

_METHODS = ("run", "run_async", "map", "map_async")


@dataclass(frozen=True)
class Arguments:
    """What the source shows of one call's arguments. Unpacking hides the rest."""

    positional: int
    names: list[str]
    complete: bool


@dataclass(frozen=True)
class WrittenCall:
    """A call whose tool is named in the source. `method` is run, map or an async twin."""

    tool: str
    method: str
    node: ast.Call

    def arguments(self) -> Iterator[Arguments]:
        """Once for a plain call, and once for each item of a `map` that is written out."""
        if not self.method.startswith("map"):
            plain = [argument for argument in self.node.args if not isinstance(argument, ast.Starred)]
            names, complete = [], len(plain) == len(self.node.args)
            for keyword in self.node.keywords:
                unpacked = _keys(keyword.value) if keyword.arg is None else Arguments(0, [keyword.arg], True)
                names += unpacked.names
                complete &= unpacked.complete
            yield Arguments(len(plain), names, complete)
        elif isinstance(items := self.node.args[0], ast.List | ast.Tuple):
            yield from map(_keys, items.elts)
        elif isinstance(items, ast.ListComp):
            yield _keys(items.elt)


def written_call(node: ast.Call) -> WrittenCall | None:
    """The call, if it names its tool outright: tools["a.b"].run(...), tools.a.b(...) and their like."""
    parts: list[str] = []
    function = node.func
    while isinstance(function, ast.Attribute):
        parts.append(function.attr)
        function = function.value
    match function:
        case ast.Subscript(value=ast.Name(id="tools"), slice=ast.Constant(value=str(name))):
            pass
        case ast.Name(id="tools") if parts and (parts[-1] in META_TOOLS or not parts[-1].startswith("_")):
            name = parts.pop()
        case _:
            return None
    method = parts.pop(0) if parts and parts[0] in _METHODS else "run"
    if any(part in _METHODS or part.startswith("_") for part in parts):
        return None
    return WrittenCall(".".join([name, *reversed(parts)]), method, node)


def _keys(node: ast.expr) -> Arguments:
    if not isinstance(node, ast.Dict):
        return Arguments(0, [], False)
    names = [key.value for key in node.keys if isinstance(key, ast.Constant) and isinstance(key.value, str)]
    return Arguments(0, names, len(names) == len(node.keys))
