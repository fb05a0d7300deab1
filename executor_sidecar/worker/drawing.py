"""What a notebook would draw. Pictures come back as images, and charts and other markup as files."""

import binascii
import io
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import Any

from executor_sidecar.worker import figures

# The best first. The second of each pair is the method by which an object offers that format.
_FORMATS = {
    "image/png": ("png", "_repr_png_"),
    "image/jpeg": ("jpg", "_repr_jpeg_"),
    "image/svg+xml": ("svg", "_repr_svg_"),
    "text/html": ("html", "_repr_html_"),
}
_PNG_MODES = ("1", "I;16", "L", "LA", "P", "RGB", "RGBA")
_PAGE = '<!DOCTYPE html>\n<meta charset="utf-8">\n'

_directory = "."
_last: list[Any] = []  # The object that was drawn last, and where it went.


def begin(directory: str) -> None:
    """Files go to the working directory, wherever the script has moved to."""
    global _directory
    _directory = directory


def end_step() -> None:
    """A later step draws the same object again."""
    _last.clear()


def display(*objects: object, raw: bool = False, **options: object) -> None:
    """Draw each object as a notebook would, or else print it."""
    for item in objects:
        if raw and isinstance(item, dict):
            if not _draw_bundle(item):
                print(item.get("text/plain", ""))
        elif not draw(item):
            print(_as_text(item))


def draw_value(value: object) -> str:
    """Like `draw`, but `figure.show()` followed by `figure` gives one picture."""
    if figures.is_figure(figure := _figure_of(value)) and figures.was_drawn(figure):
        return "an image"
    return str(_last[1]) if _last and _last[0] is value else draw(value)


def draw(item: Any) -> str:
    """Returns where the drawing went: "an image", or a file's name. It is empty for what is better read as text."""
    if isinstance(item, type):
        return ""
    if figures.is_figure(figure := _figure_of(item)):
        figures.capture(figure)
        return "an image"
    packages = (kind.__module__.partition(".")[0] for kind in type(item).__mro__)
    own_way = next((way for package in packages if (way := _BY_PACKAGE.get(package))), None)
    if place := (own_way and own_way(item)) or _draw_bundle(_offer_of(item)):
        _last[:] = [item, place]
    return place


def show(item: object, *args: object, **kwargs: object) -> None:
    """Stands in for each library's `show`, which would start a viewer or a browser."""
    draw(item)


def capture_pillow(image: Any) -> None:
    """Patches PIL.Image."""
    image.Image.show = show


def capture_plotly(renderers: Any) -> None:
    """Patches plotly.io._renderers, whose `show` also takes a plain dict."""

    def show_figure(fig: Any, *args: object, **kwargs: object) -> None:
        draw(sys.modules["plotly"].graph_objects.Figure(fig) if isinstance(fig, dict) else fig)

    renderers.show = show_figure


def capture_plotly_offline(offline: Any) -> None:
    """Patches plotly.offline.offline, the older way to draw in a notebook."""
    offline.init_notebook_mode = lambda connected=False: None
    offline.iplot = lambda figure_or_data, *args, **kwargs: draw(
        sys.modules["plotly"].graph_objects.Figure(figure_or_data)
    )


def capture_altair(altair: Any) -> None:
    """Patches altair."""
    altair.TopLevelMixin.show = altair.TopLevelMixin.display = show


def capture_bokeh(showing: Any) -> None:
    """Patches bokeh.io.showing."""
    showing.show = show


def capture_ipython(display_functions: Any) -> None:
    """Patches IPython.core.display_functions. Without a shell it would print every object's repr."""
    display_functions.display = display


def _figure_of(item: Any) -> Any:
    """Axes and seaborn's grids stand for their figure."""
    if type(item).__module__.startswith(("matplotlib.axes", "mpl_toolkits.", "seaborn.axisgrid", "seaborn.matrix")):
        return getattr(item, "figure", item)
    return item


def _draw_pillow(image: Any) -> str:
    if not isinstance(image, sys.modules["PIL.Image"].Image):
        return ""
    png = io.BytesIO()
    (image if image.mode in _PNG_MODES else image.convert("RGB")).save(png, "PNG")
    return _draw_bundle({"image/png": png.getvalue()})


def _draw_plotly(figure: Any) -> str:
    # Its own JavaScript would add megabytes to each file.
    return _save("html", figure.to_html(include_plotlyjs="cdn")) if hasattr(figure, "to_html") else ""


def _draw_altair(chart: Any) -> str:
    return _save("html", chart.to_html()) if hasattr(chart, "to_html") else ""


def _draw_bokeh(plot: Any) -> str:
    if not isinstance(plot, getattr(sys.modules.get("bokeh.models"), "UIElement", ())):
        return ""
    return _save("html", __import__("bokeh.embed").embed.file_html(plot, "cdn"))


_BY_PACKAGE: dict[str, Callable[[Any], str]] = {
    "PIL": _draw_pillow,
    "altair": _draw_altair,
    "bokeh": _draw_bokeh,
    "plotly": _draw_plotly,
}


def _offer_of(item: Any) -> dict[str, Any]:
    try:
        return _bundle_of(item)
    except Exception:  # Graphviz, for one, draws by starting a program. A notebook falls back on text too.
        return {}


def _bundle_of(item: Any) -> dict[str, Any]:
    """The best format that an object offers through IPython's display protocol."""
    kind = type(item)  # An object with __getattr__ would claim every method.
    methods = {mime: method for mime, (_, method) in _FORMATS.items() if hasattr(kind, method)}
    if not (methods or hasattr(kind, "_repr_mimebundle_")):
        return {}
    bundle: dict[str, Any] = {}
    if hasattr(kind, "_repr_mimebundle_"):
        bundle = _without_metadata(item._repr_mimebundle_(include=None, exclude=None)) or {}
    for mime in _FORMATS:
        # Tables and fitted models offer HTML too, but a model reads their text better.
        if mime == "text/html" and not _is_opaque(repr(item)):
            break
        if data := bundle.get(mime) or (mime in methods and _without_metadata(getattr(item, methods[mime])())):
            return {mime: data}
    return {}


def _is_opaque(text: str) -> bool:
    return text.startswith("<") and text.endswith(">") and "\n" not in text


def _without_metadata(offer: Any) -> Any:
    return offer[0] if isinstance(offer, tuple) else offer


def _draw_bundle(bundle: dict[str, Any]) -> str:
    for mime, (suffix, _) in _FORMATS.items():
        if not (data := bundle.get(mime)):
            continue
        if suffix in ("png", "jpg") and isinstance(data, str):
            data = binascii.a2b_base64(data)
        if suffix != "png":
            return _save(suffix, data)
        figures.add(bytes(data))
        return "an image"
    return ""


def _save(suffix: str, content: str | bytes) -> str:
    if isinstance(content, str):
        is_fragment = suffix == "html" and "charset" not in content[:1000]
        content = (_PAGE * is_fragment + content).encode(errors="replace")
    for number in count(1):
        name = f"figure-{number}.{suffix}"
        with suppress(FileExistsError), open(os.path.join(_directory, name), "xb") as file:
            file.write(content)
            break
    return name


def _as_text(item: Any) -> str:
    text = repr(item)
    if _is_opaque(text):
        for method in ("_repr_markdown_", "_repr_latex_", "_repr_json_"):
            if hasattr(type(item), method) and (offer := _without_metadata(getattr(item, method)())):
                return str(offer)
    return text
