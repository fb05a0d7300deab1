"""Telling a new run's worker which parameters take frames."""

from weakref import WeakKeyDictionary

from codemode._util.steps import Steps, off_loop
from codemode.record.request import Request
from codemode.registry.view import View
from executor_sidecar.wire.values.dialect import Dialect, FrameParameters

_hinted: WeakKeyDictionary[object, tuple[int, dict[str, FrameParameters]]] = WeakKeyDictionary()


def note_frame_parameters(request: Request, view: View) -> Steps[None]:
    """Add them to the request's dialect, which then names no tool that the view hides."""
    known_at, hinted = _hinted.get(view.origin, (0, {}))
    if known_at != (version := view.version):
        hinted = yield off_loop(_find, view)
        _hinted[view.origin] = version, hinted
    if hinted and request.dialect:
        shown = {name: parameters for name, parameters in hinted.items() if name in view}
        request.dialect = Dialect(request.dialect.keep_frames, shown)


def _find(view: View) -> dict[str, FrameParameters]:
    return {name: spec.frame_parameters for name, spec in view.unscoped().items() if spec.frame_parameters}
