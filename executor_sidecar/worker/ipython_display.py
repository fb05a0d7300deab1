"""Stands in for IPython.display in a script's own imports, where IPython isn't installed."""

import ast
import importlib.util
from pathlib import Path
from typing import Any

from executor_sidecar.worker.drawing import display

__all__ = ["HTML", "JSON", "SVG", "Image", "Latex", "Markdown", "Math", "clear_output", "display"]


def redirect_imports(tree: ast.Module) -> None:
    """Only the script gets this module. A library that found an IPython would expect all of it."""
    if importlib.util.find_spec("IPython") is None:
        for node in ast.walk(tree):
            if isinstance(node, ast.ImportFrom) and node.module in ("IPython.display", "IPython.core.display"):
                node.module = __name__


def clear_output(wait: bool = False) -> None:
    """Output that has been written stays."""


class Markdown:
    """Text, given as it is or by a file's name."""

    def __init__(self, data: Any = None, url: None = None, filename: str | None = None, **options: object) -> None:
        self.data: Any = Path(filename).read_text() if filename else data

    def __repr__(self) -> str:
        return str(self.data)


JSON = Latex = Math = Markdown


class HTML(Markdown):
    """Markup, which becomes a file."""

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def _repr_mimebundle_(self, **options: object) -> dict[str, Any]:
        return {"text/html": self.data}


class SVG(HTML):
    """A drawing, given as its markup or by a file's name."""

    def _repr_mimebundle_(self, **options: object) -> dict[str, Any]:
        return {"image/svg+xml": self.data if "<" in str(self.data) else Path(self.data).read_bytes()}


class Image(HTML):
    """A PNG or a JPEG, given as its bytes or by a file's name."""

    def __init__(self, data: Any = None, url: None = None, filename: str | None = None, **options: object) -> None:
        self.data = data if isinstance(data, bytes) else Path(filename or data).read_bytes()

    def _repr_mimebundle_(self, **options: object) -> dict[str, Any]:
        return {"image/png" if self.data.startswith(b"\x89PNG") else "image/jpeg": self.data}
