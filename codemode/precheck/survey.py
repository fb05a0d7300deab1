"""What one pass over a script tells: which names it binds, where it may stop early, and whether it hides things."""

import ast
from collections import Counter

EXITS = frozenset({"exit", "quit", "_exit", "SystemExit"})
# With these, a script can rebind a name without saying which.
REFLECTION = frozenset(
    {"globals", "locals", "vars", "exec", "eval", "modules", "f_globals", "f_locals", "__dict__", "__globals__"}
)
_ONLY_LOOKING = frozenset({"dir", "len", "list", "print", "repr", "set", "sorted", "str"})

# The commonest nodes that no case below matches. Trying every case is slow.
_TELLING_NOTHING = frozenset({ast.Assign, ast.BinOp, ast.Constant, ast.Expr, ast.keyword, ast.Load, ast.Store})


class Survey:
    def __init__(self, tree: ast.Module) -> None:
        self.bindings: Counter[str] = Counter()  # In any scope.
        self.uses: Counter[str] = Counter()
        self.imported: dict[str, str] = {}  # Local name to dotted origin.
        self.exits: list[int] = []  # Lines, as are the next three.
        self.yields: list[int] = []
        self.returns: list[int] = []
        self.jumps: list[int] = []
        self._reflects = False
        self._harmless: set[ast.AST] = set()
        self._mentions: set[ast.AST] = set()
        for node in ast.walk(tree):
            if type(node) not in _TELLING_NOTHING:
                self._note(node)

    @property
    def tools_may_change(self) -> bool:
        """Whether `tools` may come to be something else, or gain attributes of the script's own."""
        return self._reflects or bool(self.bindings["tools"] or self._mentions - self._harmless)

    def _note(self, node: ast.AST) -> None:
        match node:
            case ast.Name(id=name, ctx=context):
                (self.uses if isinstance(context, ast.Load) else self.bindings)[name] += 1
                self._note_word(name, node.lineno)
                if name == "tools":
                    self._mentions.add(node)
            case ast.Attribute(attr=name, ctx=context):
                self._note_word(name, node.lineno)
                self._reflects |= name == "tools" and not isinstance(context, ast.Load)
                if isinstance(context, ast.Load) and name not in ("__class__", "__setattr__"):
                    self._harmless.add(node.value)
            case ast.Subscript(value=looked_at) | ast.For(iter=looked_at) | ast.comprehension(iter=looked_at):
                self._harmless.add(looked_at)
            case ast.Compare(comparators=looked_at_each):
                self._harmless.update(looked_at_each)
            case ast.Call(func=ast.Name(id=name)) if name in _ONLY_LOOKING:
                self._harmless.update(node.args)
            case ast.Call(args=[ast.Constant(value=str(target)), *_]) if target.startswith("__main__"):
                self._reflects = True  # import_module, or mock.patch.
            case ast.Call(args=[_, ast.Constant(value="tools"), _]):
                self._reflects = True  # setattr, or mock.patch.object.
            case ast.Import() | ast.ImportFrom():
                self._note_import(node)
            case ast.Return():
                self.returns.append(node.lineno)
            case ast.Yield() | ast.YieldFrom():
                self.yields.append(node.lineno)
            case ast.Break() | ast.Continue():
                self.jumps.append(node.lineno)
            case ast.arg(arg=name) | ast.MatchMapping(rest=str(name)):
                self.bindings[name] += 1
            case _ if isinstance(defined := getattr(node, "name", None), str) and not isinstance(node, ast.alias):
                self.bindings[defined] += 1  # def, class, except ... as, a pattern, or a type parameter.

    def _note_import(self, node: ast.Import | ast.ImportFrom) -> None:
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        for alias in node.names:
            name = alias.asname or alias.name.partition(".")[0]
            self.bindings[name] += 1
            self.imported[name] = prefix + (alias.name if alias.asname else name)
            self._reflects |= alias.name in ("*", "__main__") or prefix == "__main__."
            self._note_word(alias.name, node.lineno)

    def _note_word(self, word: str, line: int) -> None:
        self._reflects |= word in REFLECTION
        if word in EXITS:
            self.exits.append(line)
