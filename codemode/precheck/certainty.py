"""The tool calls that a script is certain to make, and whose failure would end it.

This goes by the shape of the code alone. It enters the parts that always run, and passes by whatever it doesn't know.
"""

import ast
import math
from collections import Counter
from collections.abc import Iterator

from codemode.precheck.calls import WrittenCall, written_call

EXITS = frozenset({"exit", "quit", "_exit", "SystemExit"})
# With these, a script can rebind a name without saying which.
REFLECTION = frozenset("globals locals vars exec eval modules f_globals f_locals __dict__ __globals__".split())  # noqa: SIM905
_ONLY_LOOKING = ("dir", "len", "list", "print", "repr", "set", "sorted", "str")
# In the arguments of these, the worker starts a call without waiting for it, so its error may never be seen.
_SCHEDULERS = "as_completed create_task ensure_future gather run run_until_complete shield wait wait_for".split()  # noqa: SIM905
_RUNNING_ALL_PARTS = (
    *(ast.Assign, ast.AugAssign, ast.Expr, ast.Return, ast.Attribute, ast.BinOp, ast.Dict, ast.FormattedValue),
    *(ast.JoinedStr, ast.List, ast.NamedExpr, ast.Set, ast.Slice, ast.Starred, ast.Subscript, ast.Tuple, ast.UnaryOp),
)
_Jumps = tuple[type[ast.stmt], ...]
_IN_A_LOOP: _Jumps = (ast.Return, ast.Break, ast.Continue)


class Script:
    """What a script's syntax tree tells of its names and its tool calls."""

    def __init__(self, tree: ast.Module, *, first_step: bool) -> None:
        self.first_exit: float = math.inf  # The line.
        self.tools_may_change = False
        self._bound: Counter[str] = Counter()
        self._read: Counter[str] = Counter()
        self._imported: dict[str, str] = {}
        self._functions: dict[str, ast.FunctionDef | ast.AsyncFunctionDef] = {}
        self._filled: set[str] = set()
        self._first_step = first_step
        looked_at: set[ast.AST] = set()
        for node in ast.walk(tree):  # A parent comes before its children.
            self._note(node, looked_at)
        self.tools_may_change |= "tools" in self._bound

    def certain_calls(self, nodes: list[ast.AST], awaited: bool = False, jumps: _Jumps = ()) -> Iterator[WrittenCall]:
        """The calls that these nodes make before anything that may leave their block, which `jumps` do."""
        for node in nodes:
            if getattr(node, "lineno" if hasattr(node, "body") else "end_lineno", 0) >= self.first_exit:
                return
            yield from self._calls_in(node, awaited, jumps)
            if isinstance(node, ast.Raise) or (jumps and _holds(node, jumps)):
                return

    def _calls_in(self, node: ast.AST, awaited: bool, jumps: _Jumps) -> Iterator[WrittenCall]:
        match node:
            case ast.FunctionDef(decorator_list=[]) | ast.AsyncFunctionDef(decorator_list=[]):
                if self._bound[node.name] == 1 and not _holds(node, (ast.Yield, ast.YieldFrom)):
                    self._functions[node.name] = node
            case ast.If(test=ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")])):
                yield from self.certain_calls([] if self._bound["__name__"] else [*node.body], jumps=jumps)
            case ast.While(test=ast.Constant(value=True)):
                yield from self.certain_calls([*node.body], jumps=_IN_A_LOOP)
            case ast.For(iter=items):
                yield from self.certain_calls(
                    [items, *node.body] if self._has_items(items) else [items], jumps=_IN_A_LOOP
                )
            case ast.With(items=items):  # Any manager but a file's may swallow the error.
                files = all(self._callee(item.context_expr) == "open" for item in items)
                yield from self.certain_calls([items[0].context_expr, *(node.body if files else ())], jumps=jumps)
            case ast.Assign(targets=[ast.Name(id=name)], value=items) if self._has_items(items):
                yield from self.certain_calls([items])
                # Read once, only its loop touches it. In a session, a function of an earlier step might empty it.
                if self._first_step and self._bound[name] == self._read[name] == 1:
                    self._filled.add(name)
            case ast.If(test=first) | ast.While(test=first) | ast.IfExp(test=first) | ast.Match(subject=first):
                yield from self.certain_calls([first])
            case ast.BoolOp(values=[first, *_]) | ast.AnnAssign(value=ast.expr() as first):
                yield from self.certain_calls([first])
            case ast.Await(value=first):
                yield from self.certain_calls([first], awaited=True)
            case ast.Compare(left=left, comparators=[right, *_]):
                yield from self.certain_calls([left, right])
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
                yield from self.certain_calls([node.generators[0].iter])
                yield from self.certain_calls([*parts] if self._has_items(node) else [], awaited)
            case ast.Call(keywords=[]) if self._callee(node) == ("asyncio.gather" if awaited else "asyncio.run"):
                yield from self.certain_calls([*node.args], awaited=True)
            case ast.Call():
                yield from self._call(node, awaited)
            case _ if isinstance(node, _RUNNING_ALL_PARTS):
                passed_on = awaited and isinstance(node, ast.Starred | ast.List)
                yield from self.certain_calls([*ast.iter_child_nodes(node)], passed_on)

    def _call(self, node: ast.Call, awaited: bool) -> Iterator[WrittenCall]:
        call, name = written_call(node), getattr(node.func, "id", "")
        own_name = getattr(node.func, "attr", self._imported.get(name, name).rpartition(".")[2])
        arguments = node.args if call or own_name not in _SCHEDULERS else []
        yield from self.certain_calls([node.func, *arguments, *(keyword.value for keyword in node.keywords)])
        if call and (awaited or not call.method.endswith("_async")):
            # A `map` over nothing makes no call, and a second argument may turn its errors into values.
            plain_map = len(node.args) == 1 and not node.keywords and self._has_items(node.args[0])
            if plain_map or not call.method.startswith("map"):
                yield call
        if name in self._functions and (awaited or isinstance(self._functions[name], ast.FunctionDef)):
            yield from self.certain_calls([*self._functions.pop(name).body], jumps=(ast.Return,))

    def _has_items(self, node: ast.expr) -> bool:
        match node:
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                return any(not isinstance(item, ast.Starred) for item in items)
            case ast.ListComp() | ast.SetComp() | ast.DictComp():
                return all(not loop.ifs and self._has_items(loop.iter) for loop in node.generators)
            case ast.Call(args=[inner]) if self._callee(node) == "enumerate":
                return self._has_items(inner)
            case ast.Call(args=bounds) if self._callee(node) == "range":
                ends = [end.value for end in bounds if isinstance(end, ast.Constant) and isinstance(end.value, int)]
                return 0 < len(ends) == len(bounds) < 3 and bool(range(*ends))
        return isinstance(node, ast.Name) and node.id in self._filled

    def _callee(self, node: ast.expr) -> str:
        """The dotted origin of the built-in or imported function that this calls, if it calls one."""
        match node:
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(value=ast.Name(id=name))) if self._bound[name] < 2:
                origin = self._imported.get(name, "") if self._bound[name] else name
                return f"{origin}.{node.func.attr}" if isinstance(node.func, ast.Attribute) else origin
        return ""

    def _note(self, node: ast.AST, looked_at: set[ast.AST]) -> None:
        """Count the names. `tools` may change if it is passed on, and not only looked at."""
        word = getattr(node, "id", None) or getattr(node, "attr", None) or getattr(node, "name", None)
        self.tools_may_change |= word in REFLECTION
        if word in EXITS:
            self.first_exit = min(self.first_exit, getattr(node, "lineno", 0))
        match node:
            case ast.Name(id=name, ctx=context):
                (self._read if isinstance(context, ast.Load) else self._bound)[name] += 1
                self.tools_may_change |= name == "tools" and node not in looked_at
            case ast.Attribute(attr=name, ctx=ast.Load()) if name not in ("__class__", "__setattr__"):
                looked_at.add(node.value)
            case ast.Subscript(value=inner) | ast.For(iter=inner) | ast.comprehension(iter=inner):
                looked_at.add(inner)
            case ast.Compare():
                looked_at.update(node.comparators)
            case ast.Call(func=ast.Name(id=name)) if name in _ONLY_LOOKING:
                looked_at.update(node.args)
            case ast.Attribute(attr="tools") | ast.Call(args=[_, ast.Constant(value="tools"), _]):
                self.tools_may_change = True  # An assignment, setattr, or mock.patch.object.
            case ast.Call(args=[ast.Constant(value=str(target)), *_]):
                self.tools_may_change |= target.startswith("__main__")  # import_module, or mock.patch.
            case ast.Import() | ast.ImportFrom():
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                for alias in node.names:
                    name = alias.asname or alias.name.partition(".")[0]
                    self._bound[name] += 1
                    self._imported[name] = prefix + (alias.name if alias.asname else name)
                    self.tools_may_change |= alias.name in ("*", "__main__") or prefix == "__main__."
            case ast.arg(arg=name) | ast.MatchMapping(rest=str(name)):
                self._bound[name] += 1
            case _ if isinstance(word, str) and not isinstance(node, ast.alias | ast.Attribute):
                self._bound[word] += 1  # def, class, except ... as, a pattern, or a type parameter.


def _holds(node: ast.AST, kinds: tuple[type[ast.AST], ...]) -> bool:
    return any(isinstance(part, kinds) for part in ast.walk(node))
