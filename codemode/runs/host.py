"""What a client brings to each of its runs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from codemode._util.extras import require
from codemode._util.threads import Home
from codemode.calls.pipeline import Approver, Middleware
from codemode.config import ClientConfig
from codemode.record.tries import Tokens
from codemode.registry.view import View
from codemode.result import RunEvent
from codemode.runs.options import Options
from codemode.transport.connection import Connection

if TYPE_CHECKING:
    from codemode.record.store.store import Store

OnRun = Callable[[RunEvent], Any]


class Shared:
    """What a client has in common with those derived from it."""

    def __init__(self, connection: Connection, config: ClientConfig) -> None:
        self.connection = connection
        self._config = config
        self._stores: list[Store] = []
        self.closed = False
        self.resumed: dict[str, object] = {}  # The ids of continuations, each with the attempt that took it.
        self.tokens = Tokens()
        self.homes: WeakKeyDictionary[Home, None] = WeakKeyDictionary()  # Where async tools may still be running.

    @property
    def store(self) -> "Store | None":
        """None without `store_url`. Its first use imports SQLAlchemy, so do that off an event loop."""
        if self._config.store_url and not self._stores:
            require("store", "sqlalchemy")
            from codemode.record.store.store import Store

            self._stores.append(Store(self._config))  # Of threads that race here, all use the first.
        return self._stores[0] if self._stores else None

    def close(self) -> None:
        """End all runs and sessions, and cancel their async tools."""
        self.closed = True
        self.connection.close()
        for reference in self.homes.keyrefs():  # Unlike iterating, this is safe while other threads begin runs.
            if home := reference():
                home.cancel()
        for store in self._stores:
            store.close()


@dataclass(slots=True)
class Host:
    """The application's side of a run: its settings, its way to the executor, its tools and who is asking."""

    config: ClientConfig
    shared: Shared
    view: View
    middleware: Sequence[Middleware]
    approver: Approver | None
    context: Any
    client: object  # Keeps the client from being collected, which would close its executor.
    options: Options
    on_run: OnRun | None
    _tenant: str | None = field(default=None, init=False)

    @property
    def tenant(self) -> str | None:
        """Whose run it is. Raises InputError if the view's function can't tell."""
        self._tenant = self._tenant or self.options.tenant_of(self.context)
        return self._tenant
