"""The tool calls that a script is certain to make, and whose failure would end it.

The walk enters only what must run and can't swallow an error. Whatever it doesn't know, it passes by.
"""

import ast
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import pairwise

from codemode.precheck.calls import WrittenCall, written_call
from codemode.precheck.survey import Survey

# In the arguments of these, the worker starts a call without waiting for it, so its error may never be seen.
_SCHEDULERS = frozenset(
    {
        "as_completed",
        "create_task",
        "ensure_future",
        "gather",
        "run",
        "run_until_complete",
        "shield",
        "wait",
        "wait_for",
    }
)
_EVALUATING_ALL_PARTS = (
    *(ast.Assign, ast.AugAssign, ast.Expr, ast.Return),
    *(ast.Attribute, ast.BinOp, ast.Dict, ast.FormattedValue, ast.JoinedStr, ast.List, ast.NamedExpr, ast.Set),
    *(ast.Slice, ast.Starred, ast.Subscript, ast.Tuple, ast.UnaryOp),
)
_Calls = Iterator[WrittenCall]


def certain_calls(tree: ast.Module, survey: Survey, *, first_step: bool) -> _Calls:
    """In the order of the script. Each node is visited at most once."""
    return _Walk(survey, first_step).block(tree.body, 0)


class _Walk:
    def __init__(self, survey: Survey, first_step: bool) -> None:
        self._survey = survey
        self._first_step = first_step
        # The lines that may cut a block short: at the top level, in a function, and in a loop.
        self._stops = [
            sorted(survey.exits),
            sorted(survey.exits + survey.returns),
            sorted(survey.exits + survey.returns + survey.jumps),
        ]
        self._yields = sorted(survey.yields)
        self._functions: dict[str, ast.FunctionDef | ast.AsyncFunctionDef] = {}
        self._filled: set[str] = set()

    def block(self, statements: list[ast.stmt], level: int) -> _Calls:
        for statement in statements:
            if hasattr(statement, "body") or not _spans(statement, self._stops[0]):
                yield from self._statement(statement, level)
            if isinstance(statement, ast.Raise) or _spans(statement, self._stops[level]):
                return

    def _statement(self, node: ast.stmt, level: int) -> _Calls:
        if _spans(node, self._stops[0]) and any(_spans(part, self._stops[0]) for part in _heading(node)):
            return
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                plain = not node.decorator_list and not _spans(node, self._yields)
                if plain and self._survey.bindings[node.name] == 1:
                    self._functions[node.name] = node
            case ast.If(test=ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")])):
                yield from self.block([] if self._survey.bindings["__name__"] else node.body, level)
            case ast.While(test=ast.Constant(value=True)):
                yield from self.block(node.body, 2)
            case ast.If(test=first) | ast.While(test=first) | ast.Match(subject=first) | ast.AsyncFor(iter=first):
                yield from self._value(first)
            case ast.AnnAssign(value=ast.expr() as first):
                yield from self._value(first)
            case ast.For():
                yield from self._value(node.iter)
                yield from self.block(node.body if self._has_items(node.iter) else [], 2)
            case ast.With(items=items):  # Any manager but a file's may swallow the error.
                yield from self._value(items[0].context_expr)
                if all(self._callee(item.context_expr) == "open" for item in items):
                    yield from self.block(node.body, level)
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                yield from self._value(value)
                # Used once, the loop is all that touches it. In a session, an earlier function might empty it.
                alone = self._first_step and self._survey.bindings[name] == self._survey.uses[name] == 1
                if alone and self._has_items(value):
                    self._filled.add(name)
            case _ if isinstance(node, _EVALUATING_ALL_PARTS):
                yield from self._values(ast.iter_child_nodes(node))

    def _values(self, nodes: Iterable[ast.AST], awaited: bool = False) -> _Calls:
        for node in nodes:
            yield from self._value(node, awaited)

    def _value(self, node: ast.AST, awaited: bool = False) -> _Calls:
        match node:
            case ast.Call():
                yield from self._call(node, awaited)
            case ast.Await(value=inner):
                yield from self._value(inner, awaited=True)
            case ast.BoolOp(values=[first, *_]) | ast.IfExp(test=first):
                yield from self._value(first)
            case ast.Compare(left=left, comparators=[right, *_]):
                yield from self._values([left, right])
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                yield from self._value(node.generators[0].iter)
                if self._has_items(node) and not isinstance(node, ast.GeneratorExp):
                    parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
                    yield from self._values(parts, awaited)
            case ast.Starred() | ast.List():
                yield from self._values(ast.iter_child_nodes(node), awaited)
            case _ if isinstance(node, _EVALUATING_ALL_PARTS):
                yield from self._values(ast.iter_child_nodes(node))

    def _call(self, node: ast.Call, awaited: bool) -> _Calls:
        callee, call = self._callee(node), written_call(node)
        if (callee == "asyncio.run" or (callee == "asyncio.gather" and awaited)) and not node.keywords:
            yield from self._values(node.args, awaited=True)
            return
        yield from self._value(node.func)
        if call or not self._may_schedule(node.func):
            yield from self._values(node.args)
        yield from self._values(keyword.value for keyword in node.keywords)
        if call and (awaited or not call.method.endswith("_async")):
            # A `map` over nothing makes no call, and a second argument may turn its errors into values.
            plain_map = len(node.args) == 1 and not node.keywords and self._has_items(node.args[0])
            if plain_map or not call.method.startswith("map"):
                yield call
        function = self._functions.get(node.func.id) if isinstance(node.func, ast.Name) else None
        if function and (awaited or isinstance(function, ast.FunctionDef)):
            del self._functions[function.name]
            yield from self.block(function.body, 1)

    def _has_items(self, node: ast.expr) -> bool:
        match node:
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                return any(not isinstance(item, ast.Starred) for item in items)
            case ast.ListComp() | ast.SetComp() | ast.DictComp():
                return all(not loop.ifs and self._has_items(loop.iter) for loop in node.generators)
            case ast.Name(id=name):
                return name in self._filled
            case ast.Call(args=[inner]) if self._callee(node) == "enumerate":
                return self._has_items(inner)
            case ast.Call(args=bounds) if self._callee(node) == "range":
                ends = [end.value for end in bounds if isinstance(end, ast.Constant) and isinstance(end.value, int)]
                return 0 < len(ends) == len(bounds) < 3 and all(a < b for a, b in pairwise([0, *ends][-2:]))
        return False

    def _callee(self, node: ast.expr) -> str:
        """The dotted origin of a built-in or imported function that this calls."""
        match node:
            case ast.Call(func=ast.Name(id=name)):
                return self._origin(name)
            case ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr=attribute)):
                return f"{self._origin(name)}.{attribute}"
        return ""

    def _origin(self, name: str) -> str:
        bindings = self._survey.bindings[name]
        return name if not bindings else self._survey.imported.get(name, "") if bindings == 1 else ""

    def _may_schedule(self, function: ast.expr) -> bool:
        if isinstance(function, ast.Name):
            return self._survey.imported.get(function.id, function.id).rpartition(".")[2] in _SCHEDULERS
        return isinstance(function, ast.Attribute) and function.attr in _SCHEDULERS


def _spans(node: ast.stmt | ast.expr, lines: list[int]) -> bool:
    """Whether one of these sorted lines is among the node's."""
    place = bisect_left(lines, node.lineno)
    return place < len(lines) and lines[place] <= (node.end_lineno or node.lineno)


def _heading(node: ast.stmt) -> Iterator[ast.expr]:
    """The expressions that a compound statement evaluates ahead of its body."""
    for part in ast.iter_child_nodes(node):
        if isinstance(inner := getattr(part, "context_expr", part), ast.expr):
            yield inner
