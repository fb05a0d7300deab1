"""Notebook syntax in a script. What only sets a notebook up is skipped, and the rest is refused with advice."""

import ast
import re

from executor_sidecar.worker.validation import RejectedError

_MAGIC = re.compile(r"(\s*)(?:\w+ *= *(?=!))?(%%?\w*|!|(?=(?:pip3?|conda|uv pip) install ))\s*(.*)")
_INSTALL = re.compile(r"\b(pip3?|conda|mamba|uv)\b.*\b(install|add)\b")
_SKIPPED = """
    %aimport %autoreload %colors %config %load_ext %matplotlib %precision %reload_ext %xmode
    %%capture %%prun %%python %%time %%timeit
"""
_AROUND_A_STATEMENT = ("%prun", "%time", "%timeit")
_OPTIONS = re.compile(r"^(?:-[nrp]\s*\d+\s+|-[oqc]\s+)+")
_MAX_MAGICS = 50  # Each costs a parse.

_NO_INSTALLS = (
    "a script can't install packages. Leave this line out and import the package; "
    "if it is missing, the application has to name it in the run's `libraries`."
)
_NO_SHELL = "there is no shell for `!` commands. Use Python, such as os, pathlib and shutil, or `tools`."


def parse(source: str, filename: str) -> ast.Module:
    """`ast.parse`. The parser finds each magic, so text in a string and the `%` operator are never taken for one."""
    for _ in range(_MAX_MAGICS):
        try:
            return ast.parse(source, filename)
        except SyntaxError as error:
            lines = source.split("\n")
            number = error.lineno or 0
            if not (0 < number <= len(lines) and (magic := _MAGIC.fullmatch(lines[number - 1]))):
                raise
            if magic[2] in ("%", "%%"):
                raise
            lines[number - 1] = magic[1] + _as_python(magic[2], magic[3], number)
            source = "\n".join(lines)
    return ast.parse(source, filename)


def _as_python(name: str, argument: str, line: int) -> str:
    if name in _SKIPPED.split():
        return "pass"
    if name in _AROUND_A_STATEMENT:
        return _OPTIONS.sub("", argument) or "pass"
    if _INSTALL.search(f"{name} {argument}"):
        raise RejectedError(line, _NO_INSTALLS)
    if name == "!":
        raise RejectedError(line, _NO_SHELL)
    raise RejectedError(line, f"{name} is a notebook's command, and this is plain Python. Write it in Python.")
