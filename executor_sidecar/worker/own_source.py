"""Letting a script read its own source, as `open(__file__)`, `inspect` and pytest do.

The working directory holds only what the caller and the script put there. So the source becomes a file only
for a step whose text shows that it may look for one, and only until that step ends.
"""

import ast
import importlib
import inspect
import linecache
import os
import re
import stat
import sys
from contextlib import suppress
from typing import Any

FILE = "script.py"

_OF_ITS_FOLDER = re.compile(r"dirname\((?:[\w.]+\()*__file__|__file__\)*(?:\.(?:resolve|absolute)\(\))?\.parent")
_OF_ITS_FILE = re.compile(r"__file__|argv\[0\]|getfile|getsourcefile|pytest\.main")
_OF_ITS_CODE = re.compile(r"co_filename|getfile|getsourcefile")
_HINTS = ("file", "argv", "pytest")
_MARKED = stat.S_ISVTX | 0o600  # No file with that bit is sent back, even if the worker is killed.
_real_getfile = inspect.getfile


class OwnSource:
    """The source of a run, or of each step of a session."""

    def __init__(self) -> None:
        self._steps: dict[str, str] = {}
        self._written: dict[str, bytes] = {}

    def add(self, filename: str, source: str) -> None:
        """Make a step's source known to tracebacks and to `inspect`."""
        self._steps[filename] = source
        lines = [f"{line}\n" for line in source.split("\n")]
        for name in (filename, FILE):
            linecache.cache[name] = (len(source), None, lines, name)
        if len(self._steps) == 2:
            inspect.getfile = self._getfile

    def write(self, filename: str, source: str) -> None:
        """Put the source under the names that this step may open."""
        if not any(hint in source for hint in _HINTS):
            return
        content = source.encode(errors="surrogatepass")
        wanted = {FILE: _OF_ITS_FILE.search(_OF_ITS_FOLDER.sub("", source)), filename: _OF_ITS_CODE.search(source)}
        for name in filter(wanted.get, wanted):
            # A file of that name that is already there is the caller's or the script's.
            with suppress(OSError), open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, _MARKED), "wb") as file:
                self._written[os.path.abspath(name)] = content
                file.write(content)

    def remove(self) -> None:
        """Take those files away again. One that the script has rewritten stays, as its own."""
        while self._written:
            path, content = self._written.popitem()
            with suppress(OSError):
                if os.lstat(path).st_mode & stat.S_ISVTX:
                    with open(path, "rb") as file:
                        present = file.read()
                    os.unlink(path)
                    if present != content:
                        with open(path, "wb") as file:
                            file.write(present)

    def _getfile(self, object: Any) -> str:
        """`inspect` looks for a class in its module's file, but a session's module has one for each step."""
        if isinstance(object, type) and object.__module__ == "__main__":
            definition = re.compile(rf"\bclass\s+{re.escape(object.__name__)}\b")
            for filename, source in reversed(self._steps.items()):
                if definition.search(source):
                    return filename
        return _real_getfile(object)


def prepare_for_pytest(tree: ast.Module, source: str) -> None:
    """Have pytest collect from the running script. Importing it anew would repeat its tool calls."""
    sys.modules.setdefault(FILE.removesuffix(".py"), sys.modules["__main__"])
    os.environ.setdefault("PYTEST_ADDOPTS", "-o cache_dir=~/.pytest_cache")
    with suppress(ImportError):  # pytest explains a failed assertion only in a module that it has rewritten.
        importlib.import_module("_pytest.assertion.rewrite").rewrite_asserts(tree, source.encode())
