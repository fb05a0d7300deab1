"""Looking ahead: a script runs on past a pause, with a stand-in for each result that the host doesn't know.

A stand-in can be stored, indexed, added up and printed. As soon as it would decide a branch or an argument, the script
is stopped. This only keeps the list of upcoming calls right: no approval depends on it.
"""

import ast
import os
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from executor_sidecar.worker.rewriting import helper

# A stand-in as text. The character is for private use, and survives slicing and changes of case.
_MARK = "\uf8f3"
_MARK_IN_A_CALL = (_MARK.encode(), rb"\uf8f3", b"%EF%A3%B3")  # As it is, in JSON or a repr, and in a URL.
_OPERATORS = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
_GIVING_A_STAND_IN = "call getitem neg pos abs invert round floor ceil trunc eq ne lt le gt ge"
_DECIDING = "bool len iter next reversed contains hash int float complex index bytes fspath enter reduce_ex"
_PRINTERS = ("json.encoder", "logging", "pprint")  # They ask for a value's type only to write it out.
_SECONDS_FOR_OTHER_THREADS = 60  # Of the script's time, in which sleeps are skipped.


class LookAhead:
    """`drain` waits for the calls under way. `sleep` skips to its end once nothing else can happen."""

    def __init__(self, drain: Callable[[], None], sleep: Callable[[float], None]) -> None:
        self._drain = drain
        self._sleep = sleep
        self._kind = _stand_in_class(self._stop)
        self._given = False

    def stand_in(self) -> Any:
        """What a call returns when its result isn't known."""
        if not self._given:
            self._given = True
            _write_as_json_text(self._kind)
        return self._kind()

    def check_calls(self, payloads: list[bytes]) -> None:
        """Stop before calls that have a stand-in's text in their arguments."""
        if self._given and any(mark in payload for payload in payloads for mark in _MARK_IN_A_CALL):
            self._stop()

    def guard_decisions(self, tree: ast.Module, helpers: object) -> None:
        """Rewrite the places where a stand-in could steer the script without being touched."""
        vars(helpers).update(known=self._known, untainted=self._untainted, handling=self._handling)
        for node in list(ast.walk(tree)):
            if isinstance(node, ast.Compare):
                silent = any(isinstance(operator, ast.Is | ast.IsNot | ast.In | ast.NotIn) for operator in node.ops)
                guard = "known" if silent else "untainted"
                node.left, *node.comparators = (helper(guard, part) for part in (node.left, *node.comparators))
            elif isinstance(node, ast.Match):
                node.subject = helper("known", node.subject)
            elif isinstance(node, ast.If | ast.IfExp | ast.While):
                node.test = helper("untainted", node.test)
            elif isinstance(node, ast.ExceptHandler):
                check = helper("handling", ast.copy_location(ast.Constant(None), node))
                node.body.insert(0, ast.copy_location(ast.Expr(check), node))

    def _stop(self) -> NoReturn:
        """End the process, once the other threads have got as far as they can. An exception could be caught."""
        self._drain()
        self._sleep(_SECONDS_FOR_OTHER_THREADS)
        os._exit(0)

    def _known(self, value: Any) -> Any:
        """An operand of `is`, `in` or `match`, which Python compares without asking the object."""
        return self._stop() if type(value) is self._kind else self._untainted(value)

    def _untainted(self, value: Any) -> Any:
        """Any other operand or condition, unless it is text made from a stand-in."""
        return self._stop() if self._given and type(value) is str and _is_marked(value) else value

    def _handling(self, _: None) -> None:
        """Begins each `except` block. C code refuses a stand-in with an error that the real result wouldn't cause."""
        error = sys.exception()
        if self._given and (isinstance(error, TypeError) or _is_marked(str(error))):
            self._stop()


def _is_marked(text: str) -> bool:
    return _MARK in text or r"\uf8f3" in text


def _write_as_json_text(kind: type) -> None:
    import json  # Only now, as a worker doesn't otherwise need it.

    default = json.JSONEncoder.default

    def text_or_default(self: json.JSONEncoder, o: Any) -> Any:
        return repr(o) if type(o) is kind else default(self, o)

    json.JSONEncoder.default = text_or_default  # type: ignore[method-assign]


def _stand_in_class(stop: Callable[[], NoReturn]) -> type:
    def decide(*arguments: object) -> NoReturn:
        stop()

    def itself(self: object, /, *args: object, **kwargs: object) -> object:
        return self

    def as_text(*arguments: object) -> str:
        return _MARK * 8

    def its_class(self: object) -> type:
        """isinstance asks for this, and so does the codec."""
        asker = sys._getframe(1)
        while asker.f_back and asker.f_globals.get("__name__") in ("abc", "dataclasses"):
            asker = asker.f_back
        return type(self) if asker.f_globals.get("__name__") in _PRINTERS else stop()

    operators = (side + name for name in _OPERATORS.split() for side in ("", "r"))
    methods: dict[str, object] = dict.fromkeys([*_GIVING_A_STAND_IN.split(), *operators, "setitem"], itself)
    methods |= dict.fromkeys(_DECIDING.split(), decide)
    methods |= {"repr": as_text, "format": as_text}
    methods["class"] = property(its_class)
    methods["getattr"] = lambda self, name: stop() if name.startswith("__") else self
    return type("StandIn", (), {f"__{name}__": method for name, method in methods.items()})
