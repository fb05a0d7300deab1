"""Collecting matplotlib figures as PNG images. As in a notebook, showing a figure also closes it."""

import functools
import io
import logging
import sys
import weakref
from typing import Any

_shown: list[bytes] = []
_captured: list[Any] = []  # The last one.
_drawn: weakref.WeakSet[Any] = weakref.WeakSet()
_font_problems: set[str] = set()


def capture_shown(pyplot: Any) -> None:
    """Make `show` keep the figures."""

    def show(*args: object, **kwargs: object) -> None:
        _capture_open(pyplot)

    save_current = pyplot.savefig

    @functools.wraps(save_current)
    def savefig(*args: object, **kwargs: object) -> None:
        """After show(), a script means the figure that it has just shown, and not a new, empty one."""
        (_captured[0].savefig if _captured and not pyplot.get_fignums() else save_current)(*args, **kwargs)

    pyplot.show, pyplot.savefig = show, savefig


def capture_shown_alone(figure_module: Any) -> None:
    """The same for one figure, which may have been made without pyplot."""
    figure_module.Figure.show = lambda figure, warn=True: capture(figure)


def report_glyphs_once(text_helpers: Any) -> None:
    """matplotlib would warn for each character, each time that it is drawn."""

    def warn_on_missing_glyph(codepoint: int, *fonts: object) -> None:
        if _is_news("glyphs"):
            print(
                f"Warning: the fonts here lack some characters, such as {chr(codepoint)!r}, and draw them as boxes.",
                file=sys.stderr,
            )

    text_helpers.warn_on_missing_glyph = warn_on_missing_glyph


def report_fonts_once(font_manager: Any) -> None:
    """It would also log a missing font family for each label."""
    logging.getLogger(font_manager.__name__).addFilter(lambda record: _is_news(record.getMessage()))


def is_figure(value: object) -> bool:
    """Whether this is a matplotlib figure."""
    return (module := sys.modules.get("matplotlib.figure")) is not None and isinstance(value, module.Figure)


def was_drawn(figure: object) -> bool:
    """Whether this figure is among the images already."""
    return figure in _drawn


def capture(figure: Any) -> None:
    """Draw a figure, and close it."""
    image = io.BytesIO()
    try:
        figure.savefig(image, format="png", bbox_inches="tight")
    finally:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            pyplot.close(figure)
    add(image.getvalue())
    _captured[:] = [figure]
    _drawn.add(figure)


def add(png: bytes) -> None:
    """Return this image with the run."""
    _shown.append(png)


def capture_open() -> None:
    """Draw the figures that the script has left open."""
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        _capture_open(pyplot)


def take() -> list[bytes]:
    """The images since the last call."""
    images = _shown.copy()
    if images or _font_problems:
        for collection in (_shown, _captured, _drawn, _font_problems):
            collection.clear()
    return images


def warm_up() -> None:
    """Draw once in the zygote, so that workers inherit the backend's modules."""
    sys.modules["matplotlib.pyplot"].plot([0, 1])
    capture_open()
    take()


def _capture_open(pyplot: Any) -> None:
    for number in pyplot.get_fignums():
        capture(pyplot.figure(number))


def _is_news(problem: str) -> bool:
    known = problem in _font_problems
    _font_problems.add(problem)
    return not known
