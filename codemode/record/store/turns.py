"""The right to write one line, which one process at a time has.

A turn is taken by one conditional write, and expires by the database's clock unless it is renewed. Each write names
the turn's fencing number, so a holder that was only frozen finds that it can write nothing.
"""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import sqlalchemy as sa
from msgspec import structs

from codemode._util import threads
from codemode.errors import InputError, StoreError
from codemode.record.store import rows as line_rows
from codemode.record.store.lines import Head, Key, Line, raw, text_of
from codemode.record.store.rows import Rows
from codemode.record.store.schema import Now, lines, shares

_RENEWALS_A_LEASE = 4
_EXPIRY = Now() + sa.bindparam("lease", type_=sa.Double)
_THIS_LINE = lines.c.key == sa.bindparam("digest")
_MINE = (lines.c.token == sa.bindparam("my_token")) & (lines.c.fence == sa.bindparam("my_fence"))
_HELD = _MINE & lines.c.expires.is_not(None)

_IS_FREE = lines.c.expires.is_(None) | (lines.c.expires < Now()) | (lines.c.holder == sa.bindparam("me"))
# A dead holder's intent stays until its successor has dealt with it.
_TAKE = (
    lines.update()
    .where(_THIS_LINE, _IS_FREE)
    .values(fence=lines.c.fence + 1, expires=_EXPIRY, holder=sa.bindparam("me"))
    .values(intent=sa.func.coalesce(lines.c.intent, sa.bindparam("my_intent", type_=sa.LargeBinary)))
    .returning(lines.c.token, lines.c.fence, lines.c.head, lines.c.intent)
)
_EXISTS = sa.select(lines.c.fence).where(_THIS_LINE)
_RENEW = lines.update().where(_HELD).values(expires=_EXPIRY)
_SAVED = {"head": sa.bindparam("new_head"), "updated": Now()}
_SAVE = _RENEW.values(**_SAVED, intent=sa.bindparam("my_intent"))
_RELEASE = lines.update().where(_MINE).values(expires=None, holder=None, intent=sa.bindparam("my_intent"))
_SAVE_AND_RELEASE = _RELEASE.values(**_SAVED)
_REMOVE = lines.delete().where(_MINE)


class TurnLostError(StoreError):
    """This process stood still for so long that another has taken its turn."""


class Turns:
    """Takes turns, and renews those that this process holds."""

    def __init__(self, rows: Rows, lease: float) -> None:
        self.rows = rows
        self.lease = lease
        self._held: set[Turn] = set()
        self._renewing = False
        self._lock = threading.Lock()
        self._pid = os.getpid()

    def take(self, key: Key, intent: str | None) -> "Turn | None":
        """The line's turn, unless another holds it. A line that doesn't exist is begun."""
        me, blank = os.urandom(16), Line(key, os.urandom(16), Head())
        sealed = None if intent is None else self.rows.sealer.seal(("intent", key.digest), me + raw(intent))
        asked = {"digest": key.digest, "me": me, "my_intent": sealed, "lease": self.lease}

        def take(connection: sa.Connection) -> sa.Row[Any] | None:
            if (row := connection.execute(_TAKE, asked).first()) or connection.execute(_EXISTS, asked).first():
                return row
            self.rows.add_line(connection, blank)
            return connection.execute(_TAKE, asked).first()

        if (row := self.rows.database.write(take, durable=False)) is None:
            return None
        turn = Turn(self, key, row, sealed, began_line=row.token == blank.token and row.fence == 1)
        self._renew(turn)
        return turn

    def forget(self, turn: "Turn") -> None:
        self._held.discard(turn)

    def _renew(self, turn: "Turn") -> None:
        if self._pid != os.getpid():  # The parent's turns and its thread are not this child's.
            self._held, self._renewing, self._lock, self._pid = set(), False, threading.Lock(), os.getpid()
        with self._lock:
            self._held.add(turn)
            if not self._renewing:
                self._renewing = True
                threads.spawn(self._renew_while_held)

    def _renew_while_held(self) -> None:
        while True:
            time.sleep(self.lease / _RENEWALS_A_LEASE)
            with self._lock:
                if not (held := [turn.proof for turn in self._held.copy()]):
                    self._renewing = False
                    return
            with suppress(StoreError):  # The holders find out with their next write.
                self.rows.database.write(lambda connection: connection.execute(_RENEW, held), durable=False)


class Turn:
    """Held until `finish`, `release` or `delete`. Any thread may use it."""

    def __init__(self, turns: Turns, key: Key, row: sa.Row[Any], intent: bytes | None, *, began_line: bool) -> None:
        self._turns, self._rows, self._database = turns, turns.rows, turns.rows.database
        self.key = key
        self.proof = {"my_token": row.token, "my_fence": row.fence, "lease": turns.lease}
        self._token, self._sealed_head = row.token, row.head
        self._line: Line | None = None
        self._intent, self._began_line = intent, began_line
        self._inherited: bytes | None = None if row.intent == intent else row.intent
        self._queued: list[object] = []
        self._written: dict[int, int] = {}  # How many parts each unfinished step has.
        self._writing = threading.Lock()
        self.failure: StoreError | None = None  # That of the first write that failed.
        self.is_over = False
        self.has_appended = False

    @property
    def line(self) -> Line:
        """Raises StoreError if its head is damaged."""
        self._line = self._line or self._rows.open_head(self.key, self._token, self._sealed_head)
        return self._line

    @property
    def unfinished_intent(self) -> str | None:
        """What an earlier holder set out to do, if it never finished."""
        if self._inherited is None:
            return None
        with self._rows.trusting(self.key):
            return text_of(self._rows.sealer.open(("intent", self.key.digest), self._inherited)[16:])

    def was_succeeded(self) -> bool:
        """Whether another process has taken the turn. This asks the store, and is False if that can't tell."""
        with self._writing, suppress(StoreError):
            self._write(_RENEW, {}, bool)
        return isinstance(self.failure, TurnLostError)

    def read_step(self, step: int, kind: Any) -> list[Any]:
        """A step's parts, after which `append` adds its own."""
        found = self._database.read(lambda connection: self._rows.read_steps(connection, self.line, step, step, kind))
        self._written[step] = len(found.get(step, []))
        return found.get(step, [])

    def queue(self, *parts: object) -> None:
        """Give parts their place in the order. The next `append` writes them."""
        self._queued.extend(parts)

    def append(self, step: int, *parts: object) -> None:
        """Add parts to a step, durably. Those of threads that wait here together share one commit.

        When this returns, the turn was this process's a moment ago. After one failure, every write fails.
        """
        self.queue(*parts)
        with self._writing:
            self._check()
            if count := len(self._queued):
                batch, self._queued[:count] = self._queued[:count], []
                packed = self._rows.pack(self.line, step, self._written.get(step, 0), batch)
                self._written[step], self.has_appended = self._written.get(step, 0) + count, True
                self._write(_RENEW, {}, lambda connection: self._rows.add_parts(connection, self.line, packed))

    def save(self, head: Head, step: int = 0, part: object = None) -> None:
        """Write the head, and make `part` all that a step has, in one commit. The turn goes on."""
        self._save(_SAVE, self._intent, head, step, part)

    def finish(self, head: Head, step: int = 0, part: object = None) -> None:
        """Like `save`, and the same commit ends the turn."""
        self._save(_SAVE_AND_RELEASE, None, head, step, part)

    def release(self, *, unfinished: bool = False) -> None:
        """End the turn, if it hasn't ended. Where the store is down, it expires instead, so this never raises.

        With `unfinished`, the next holder is told this one's intent, as if it had died. Otherwise a line that
        this turn has begun, and left empty, is removed.
        """
        with self._writing:
            if self.is_over:
                return
            self._end()
        values = {**self.proof, "my_intent": self._inherited or (self._intent if unfinished else None)}
        is_blank = self._began_line and not (unfinished or self.failure or any(self._written.values()))

        def release() -> None:
            with suppress(StoreError):
                statement = _REMOVE if is_blank else _RELEASE
                self._database.write(lambda connection: connection.execute(statement, values), durable=False)

        if self.failure:  # The caller has waited for this store once already.
            threads.spawn(release)
        else:
            release()

    def fork(self, key: Key, head: Head) -> None:
        """Begin a line that shares this one's first `head.length` steps. Raises InputError if the key is taken."""
        shared, begins = [], 1
        for token, last in (*head.shared, (self._token, head.length)):
            if begins <= (last := min(last, head.length)):
                shared.append((token, last))
                begins = last + 1
        fork = Line(key, os.urandom(16), structs.replace(head, shared=tuple(shared)))

        def add(connection: sa.Connection) -> None:
            self._rows.add_line(connection, fork)
            if connection.scalar(sa.select(lines.c.token).where(lines.c.key == key.digest)) != fork.token:
                raise InputError(f"{key} exists already; delete it, or give the fork another id")
            if shared:
                claims = [{"line": fork.token, "source": token, "last": last} for token, last in shared]
                connection.execute(self._database.insert_new(shares), claims)

        with self._writing:
            self._write(_RENEW, {}, add)

    def delete(self) -> None:
        """Remove the line, damaged or not, and end the turn."""
        this_line = lines.c.token == self._token

        def remove(connection: sa.Connection) -> None:
            line_rows.remove_lines(connection, this_line & (lines.c.fence == self.proof["my_fence"]))
            if connection.scalar(sa.select(sa.exists().where(this_line))):
                raise self._lost()

        self._database.write(remove)
        self._end()

    def _save(self, statement: sa.Update, intent: bytes | None, head: Head, step: int, part: object) -> None:
        line = self.line._replace(head=head)
        packed = None if part is None else self._rows.pack(line, step, 0, [part])

        def replace_parts(connection: sa.Connection) -> None:
            if packed:
                if self._written.get(step):
                    self._rows.clear_step(connection, line, step)
                self._rows.add_parts(connection, line, packed)

        with self._writing:
            self._write(statement, {"new_head": self._rows.seal_head(line), "my_intent": intent}, replace_parts)
            self._line, self._inherited = line, None
            self._written[step] = 1
            if statement is _SAVE_AND_RELEASE:
                self._end()

    def _write(self, statement: sa.Update, values: dict[str, Any], work: Callable[[sa.Connection], object]) -> None:
        """The statement goes first. It proves the turn, and its lock keeps a successor out until the commit."""
        began = 0.0

        def fenced(connection: sa.Connection) -> None:
            nonlocal began
            began = time.monotonic()
            if not connection.execute(statement, {**self.proof, **values}).rowcount:
                raise self._lost()
            work(connection)

        self._check()
        try:
            self._database.write(fenced)
            if statement is _RENEW and time.monotonic() - began > self._turns.lease:
                self._write(_RENEW, {}, bool)  # It stood still after the commit, and may have been succeeded since.
        except StoreError as failure:
            self.failure = failure
            raise

    def _check(self) -> None:
        if self.failure:
            raise type(self.failure)(*self.failure.args)
        if self.is_over:
            raise self._lost()

    def _lost(self) -> TurnLostError:
        return TurnLostError(f"the store {self._database.name} has passed this process's turn at {self.key} to another")

    def _end(self) -> None:
        self.is_over = True
        self._turns.forget(self)
