"""Collecting matplotlib figures as PNG images. As in a notebook, showing a figure also closes it."""

import functools
import io
import sys
from typing import Any

_shown: list[bytes] = []
_captured: list[Any] = []  # The last one.


def capture_shown(pyplot: Any) -> None:
    def show(*args: object, **kwargs: object) -> None:
        _capture_open(pyplot)

    save_current = pyplot.savefig

    @functools.wraps(save_current)
    def savefig(*args: object, **kwargs: object) -> None:
        """After show(), a script means the figure that it has just shown, and not a new, empty one."""
        (_captured[0].savefig if _captured and not pyplot.get_fignums() else save_current)(*args, **kwargs)

    pyplot.show, pyplot.savefig = show, savefig
    pyplot.Figure.show = lambda figure, warn=True: _capture(pyplot, figure)


def take(value: object) -> list[bytes]:
    """The figures shown or left open since the last call, and `value` if it is another figure."""
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        if isinstance(value, pyplot.Figure) and value not in _captured:
            _capture(pyplot, value)
        _capture_open(pyplot)
    images = _shown.copy()
    _shown.clear()
    _captured.clear()
    return images


def warm_up() -> None:
    """Draw once in the zygote, so that workers inherit the backend's modules."""
    pyplot = sys.modules["matplotlib.pyplot"]
    pyplot.plot([0, 1])
    take(None)


def _capture_open(pyplot: Any) -> None:
    for number in pyplot.get_fignums():
        _capture(pyplot, pyplot.figure(number))


def _capture(pyplot: Any, figure: Any) -> None:
    image = io.BytesIO()
    try:
        figure.savefig(image, format="png", bbox_inches="tight")
    finally:
        pyplot.close(figure)
    _shown.append(image.getvalue())
    _captured[:] = [figure]
