"""Changes to libraries, each made when a script imports the library. A script that doesn't pays nothing."""

import sys
import types
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder

Patches = dict[str, str]  # A library's module, and the function of this package that is given it.

_ALWAYS: Patches = {
    "IPython.core.display_functions": "drawing:capture_ipython",
    "PIL.Image": "drawing:capture_pillow",
    "altair": "drawing:capture_altair",
    "bokeh.io.showing": "drawing:capture_bokeh",
    "concurrent.futures.interpreter": "processes.executor:patch_interpreters",
    "matplotlib._text_helpers": "figures:report_glyphs_once",
    "matplotlib.figure": "figures:capture_shown_alone",
    "matplotlib.font_manager": "figures:report_fonts_once",
    "matplotlib.pyplot": "figures:capture_shown",
    "plotly.io._renderers": "drawing:capture_plotly",
    "plotly.offline.offline": "drawing:capture_plotly_offline",
    "yaml.representer": "yaml_rows:represent_as_plain",
}
_FOR_CONFINEMENT: Patches = {
    "concurrent.futures.process": "processes.executor:patch_futures",
    "duckdb": "machine:fit_duckdb",
    "mimetypes": "machine:fit_mimetypes",
    "multiprocessing.context": "processes.sharing:patch_context",
    "multiprocessing.heap": "processes.sharing:patch_heap",
    "multiprocessing.managers": "processes.managers:patch_managers",
    "multiprocessing.pool": "processes.pool:patch_pool",
    "multiprocessing.process": "processes.threads:patch_process",
    "multiprocessing.shared_memory": "processes.sharing:patch_shared_memory",
    "psutil": "machine:fit_psutil",
}


def install(*, confined: bool) -> None:
    """For the zygote, before it loads any library."""
    sys.meta_path.insert(0, _PatchOnImport(_ALWAYS | (_FOR_CONFINEMENT if confined else {})))


class _PatchOnImport:
    def __init__(self, patches: Patches) -> None:
        self._patches = patches

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: types.ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in self._patches else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_patch(module: types.ModuleType) -> None:
                execute(module)
                ours, _, function = self._patches[name].partition(":")
                patch = getattr(import_module(f".{ours}", __package__), function)
                with suppress(AttributeError):  # It is another version, or the script's own module of that name.
                    patch(module)

            spec.loader.exec_module = execute_and_patch  # type: ignore[method-assign]
        return spec
