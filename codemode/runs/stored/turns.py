"""Waiting for the turn at a line of the store, and giving it up however the work ends."""

import os
import threading
from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakValueDictionary

from codemode._util import threads
from codemode._util.steps import Steps, either, off_loop
from codemode._util.waiting import Bell, Turns
from codemode.errors import CodemodeError, ConfigError, StoreError
from codemode.record.store.lines import Key, Kind, checked_id
from codemode.runs.host import Host

if TYPE_CHECKING:
    from codemode.record.store.store import Store
    from codemode.record.store.turns import Turn

_T = TypeVar("_T")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.2  # Between two askings for a turn that another process holds.

# The callers of one client queue here, so that only the first of them asks the database.
_queues: WeakValueDictionary[tuple[object, Key], Turns] = WeakValueDictionary()
_enclosing: ContextVar[tuple[tuple[str, "Turn"], ...]] = ContextVar("codemode.stored_turns", default=())

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_queues.clear)


def check_id(host: Host, id: str) -> None:
    """Raises InputError, or ConfigError if there is no store."""
    checked_id(id)
    if not host.config.store_url:
        raise ConfigError(
            "an id needs a store. Add `store_url: sqlite:///codemode.db` under `client:` in codemode.yaml, or set "
            "CODEMODE_STORE_URL, and make the client with Codemode.from_env()"
        )


def key_of(tenant: str | None, kind: Kind, id: str) -> Key:
    """Runs without a tenant share the empty one, which no view can have."""
    return Key(tenant or "", kind, id)


def store_of(host: Host) -> "Store":
    """Its first use imports SQLAlchemy, so this may block."""
    if host.shared.closed:
        raise CodemodeError("the client was closed")
    assert host.shared.store
    return host.shared.store


def in_turn(host: Host, key: Key, work: Callable[["Turn"], Steps[_T]], intent: str | None = None) -> Steps[_T]:
    """Do `work` while no other thread or process can write the line. If it is cut off, the next is told `intent`."""
    url = host.config.store_url.get_secret_value() if host.config.store_url else ""
    enclosing = tuple((its_url, turn) for its_url, turn in _enclosing.get() if not turn.is_over)
    if any((its_url, turn.key) == (url, key) for its_url, turn in enclosing):
        raise CodemodeError(f"a tool or a callback can't use {key}, which is waiting for it")
    queue = _queues.setdefault((host.shared, key), Turns())
    place = yield from queue.take()
    try:
        turn = yield from _take(host, key, intent)
        _enclosing.set((*enclosing, (url, turn)))
        try:
            outcome = yield from work(turn)
            if not turn.is_over:
                yield off_loop(turn.release, unfinished=turn.has_appended)
        except CodemodeError as error:
            yield off_loop(turn.release, unfinished=turn.has_appended)
            if isinstance(error, StoreError) and turn.has_appended:  # A model may read this, and send its script again.
                raise StoreError(f"{error}. The script had begun, and its calls may have taken effect") from None
            raise
        except BaseException:
            _release_at_once(turn, unfinished=intent is not None or turn.has_appended)
            raise
        finally:
            _enclosing.set(enclosing)  # A cancelled task may go on before a thread has released its turn.
        return outcome
    finally:
        queue.end(place)


def _take(host: Host, key: Key, intent: str | None) -> Steps["Turn"]:
    asking, pause, never_rung = _Asking(), _FIRST_PAUSE, Bell()
    try:
        while (turn := (yield off_loop(asking.ask, host, key, intent))) is None:
            yield either(never_rung.wait, never_rung.wait_async, pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
    except BaseException:
        asking.withdraw()
        raise
    return turn  # type: ignore[no-any-return]


class _Asking:
    """A thread that asks for a cancelled caller may still get the turn, and must then give it back."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._turn: Turn | None = None
        self._withdrawn = False

    def ask(self, host: Host, key: Key, intent: str | None) -> "Turn | None":
        turn = store_of(host).take_turn(key, intent)
        with self._lock:
            self._turn, withdrawn = turn, self._withdrawn
        if turn and withdrawn:
            turn.release()
        return turn

    def withdraw(self) -> None:
        with self._lock:
            self._withdrawn, turn = True, self._turn
        if turn:
            _release_at_once(turn, unfinished=False)


def _release_at_once(turn: "Turn", *, unfinished: bool) -> None:
    """For a caller who can await nothing more, and whose loop may be about to close."""
    if threads.running_loop():
        threads.spawn(lambda: turn.release(unfinished=unfinished))
    else:
        turn.release(unfinished=unfinished)
