"""The part of a REPL that runs in the worker, beside the model's code. The host sends this file's text.

So it works with any executor, and may import only the standard library and what a script could.
"""

import builtins
import io
import math
import sys
from collections.abc import Callable
from typing import Any

PICTURE = "__png__"  # A picture crosses as {PICTURE: its bytes}.
_SHOWS_AS = "<picture of {:,} bytes>"
_defined: dict[str, object] = {}


class Finished(SystemExit):
    """Ends a step well. It passes `except Exception`, and leaves a task or a thread pool for the code that waits."""


class Picture(bytes):
    """A PNG, where the executor has no Pillow. A script can save it, or pass it on."""

    def __repr__(self) -> str:
        return _SHOWS_AS.format(len(self))

    __str__ = __repr__


def set_up(scope: dict[str, Any], tools: Any, plan: dict[str, Any]) -> None:
    """Make each lent tool a global function, in place of those lent before, and assign the variables."""
    for name, function in _defined.items():
        if scope.get(name) is function:
            del scope[name]
    _defined.clear()
    for name in plan["math"]:
        scope.setdefault(name, getattr(math, name))
    scope.update({name: convert(value, _open) for name, value in plan["variables"].items()})
    for name, (description, keywords) in plan["functions"].items():
        function = _function(tools[name], keywords, plan["pictures"], finishes=name == plan["finish"])
        function.__name__ = function.__qualname__ = name
        function.__doc__ = description
        scope[name] = _defined[name] = function


def shown(value: object) -> object:
    """The value of a step that may have assigned `result`, which in these frameworks is a variable like any other.

    The worker would report it as the value. Among the built-ins it is out of the worker's sight, and still readable.
    """
    scope = vars(sys.modules["__main__"])
    if "result" in scope:
        vars(builtins)["result"] = scope.pop("result")
    return value


def convert(value: Any, change: Callable[[Any], Any]) -> Any:
    """Change a value, or else the items directly inside it."""
    if (changed := change(value)) is not value:
        return changed
    if type(value) in (list, tuple):
        return type(value)(map(change, value))
    return {key: change(item) for key, item in value.items()} if type(value) is dict else value


def packed(value: Any) -> Any:
    """A Pillow image or a matplotlib figure as it crosses; anything else as it is."""
    pillow, matplotlib = sys.modules.get("PIL.Image"), sys.modules.get("matplotlib.figure")
    if pillow and isinstance(value, pillow.Image):
        image = value.to_raw() if hasattr(value, "to_raw") else value  # smolagents' wrapper holds no pixels itself.
        image = image.convert("RGB") if image.mode in ("CMYK", "F", "HSV", "YCbCr") else image  # PNG lacks these.
        image.save(png := io.BytesIO(), format="png")
    elif matplotlib and isinstance(value, matplotlib.Figure):
        value.savefig(png := io.BytesIO(), format="png", bbox_inches="tight")
    else:
        return {PICTURE: bytes(value)} if isinstance(value, Picture) else value
    return {PICTURE: png.getvalue()}


def png_in(value: object) -> bytes | None:
    """The bytes of a picture that has crossed."""
    png = value.get(PICTURE) if type(value) is dict and len(value) == 1 else None
    return png if isinstance(png, bytes) else None


def _open(value: object) -> object:
    if (png := png_in(value)) is None:
        return value
    try:
        from PIL import Image
    except ImportError:
        return Picture(png)
    return Image.open(io.BytesIO(png))


def _function(tool: Any, keywords: list[str], pictures: bool, *, finishes: bool) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if keywords and len(args) == 1 and not kwargs and type(args[0]) is dict and args[0].keys() <= set(keywords):
            kwargs, args = args[0], ()
        if pictures:
            args = tuple(convert(value, packed) for value in args)
            kwargs = {name: convert(value, packed) for name, value in kwargs.items()}
        returned = tool(*args, **kwargs)
        if finishes:
            raise Finished
        return convert(returned, _open) if pictures else returned

    return call
