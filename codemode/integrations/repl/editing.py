"""Small edits to a model's code, where a framework promises other rules than a script's."""

import ast
import re
from collections.abc import Collection, Iterator

from codemode._util import source
from codemode.result import ScriptError

SYNTAX_ERRORS = ("SyntaxError", "IndentationError", "TabError")
_Edit = tuple[int, int, int, str]  # A line, the bytes of it to replace, and the text to put there.


def with_final_expression(code: str, prefix: str) -> str | None:
    """The code with `prefix` before its final expression; None if it doesn't end in one."""
    tree = source.parse(code)
    if not (tree and tree.body and isinstance(last := tree.body[-1], ast.Expr)):
        return None
    return _edited(code, [(last.lineno, last.col_offset, last.col_offset, prefix)])


def with_returns(code: str) -> str:
    """Make `return x` outside a function end the script with that value. Its final expression comes before `result`."""
    code = with_final_expression(code, "result = ") or code if "result" in code else code
    if "return" not in code or not (tree := source.parse(code)):
        return code
    edits: list[_Edit] = []
    for node in _outside_functions(tree):
        if isinstance(node, ast.Return):
            assignment = "result =" if node.value else "result = None"
            edits.append((node.lineno, node.col_offset, node.col_offset + len("return"), assignment))
            if node is not tree.body[-1]:
                end = node.end_col_offset or 0
                edits.append((node.end_lineno or 0, end, end, "; raise SystemExit"))
        elif isinstance(node, ast.Try) and any(isinstance(inner, ast.Return) for inner in _outside_functions(node)):
            edits += filter(None, map(_letting_exits_pass, node.handlers))
    return _edited(code, edits)


def with_first_line(code: str, line: str) -> str:
    """The code one line further down, with `line` before it. Only imports from `__future__` may run earlier."""
    tree = source.parse(code) if "__future__" in code else None
    imports = [node for node in (tree.body if tree else ()) if isinstance(node, ast.ImportFrom)]
    if futures := [node for node in imports if node.module == "__future__"]:
        end = futures[-1].end_col_offset or 0
        return "\n" + _edited(code, [(futures[-1].end_lineno or 0, end, end, f"; {line}")])
    return f"{line}\n{code}"


def without_first_line(error: ScriptError) -> ScriptError:
    """The error of code that had a line put before it, with the line numbers that its author knows."""

    def renumbered(text: str, before: str) -> str:
        return re.sub(rf"(?m)({before} line )(\d+)", lambda at: f"{at[1]}{int(at[2]) - 1}", text)

    message = renumbered(error.message, " (?:at|on)") if error.type in SYNTAX_ERRORS else error.message
    traceback = renumbered(error.traceback, r'^[ |]*File "<(?:script|step \d+)>",').replace(error.message, message)
    return ScriptError(error.type, message, error.line and error.line - 1, traceback)


def rebinds(code: str, names: Collection[str]) -> bool:
    """Whether the code assigns, defines, imports or deletes one of these names, in any scope."""
    tree = source.parse(source.clean(code)) if any(name in code for name in names) else None
    for node in ast.walk(tree) if tree else ():
        match node:
            case (
                ast.Name(id=name, ctx=ast.Store() | ast.Del())
                | ast.FunctionDef(name=name)
                | ast.AsyncFunctionDef(name=name)
                | ast.ClassDef(name=name)
                | ast.alias(asname=str(name))
                | ast.alias(name=name)
            ) if name in names:
                return True
    return False


def _letting_exits_pass(handler: ast.ExceptHandler) -> _Edit | None:
    """No `except` stops a real `return`."""
    if handler.type is None:
        end = handler.col_offset + len("except")
        return handler.lineno, end, end, " Exception"
    for node in ast.walk(handler.type):
        if isinstance(node, ast.Name) and node.id == "BaseException":
            return node.lineno, node.col_offset, node.col_offset + len("Base"), ""
    return None


def _outside_functions(root: ast.AST) -> Iterator[ast.AST]:
    pending = [root]
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef | ast.expr):
            pending += ast.iter_child_nodes(node)


def _edited(code: str, edits: list[_Edit]) -> str:
    lines = code.encode().split(b"\n")  # The syntax tree counts columns in bytes.
    for line, start, end, text in sorted(edits, reverse=True):
        lines[line - 1] = lines[line - 1][:start] + text.encode() + lines[line - 1][end:]
    return b"\n".join(lines).decode()
