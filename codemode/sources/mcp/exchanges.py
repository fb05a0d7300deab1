"""The messages between the SDK's session and its transport.

The SDK refuses a whole result for one odd part, even when the work was done. So the answers that matter are taken
from here as they came, and the SDK is given a stand-in.
"""

import asyncio
import json
import re
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Self

from mcp import types
from mcp.shared.message import SessionMessage
from pydantic import TypeAdapter, ValidationError

from codemode.sources.mcp.sdk import unwrapped

_MESSAGE: TypeAdapter[Any] = TypeAdapter(types.JSONRPCMessage)
_MAX_STARTS = 100
_STAND_INS: dict[str, dict[str, Any]] = {
    # The SDK checks no result that is an error against the tool's output schema.
    "tools/call": {"resultType": "complete", "content": [], "isError": True},
    "tools/list": {"resultType": "complete", "tools": [], "ttlMs": 0, "cacheScope": "private"},
}


class NotRunError(ConnectionError):
    """The server never got the request, or turned it away unread."""


@dataclass
class Exchange:
    """One request. Its `answer` is the result as it was sent, or an exception that says why none will come."""

    method: str
    headers: dict[str, str] = field(default_factory=dict)
    id: Any = None
    answer: asyncio.Future[dict[str, Any] | Exception] = field(default_factory=asyncio.Future)

    def settle(self, answer: dict[str, Any] | Exception) -> None:
        """The first answer stands."""
        if not self.answer.done():
            self.answer.set_result(answer)


current: ContextVar[Exchange | None] = ContextVar("codemode.exchange", default=None)


class Exchanges:
    """The requests that wait for an answer. To the session, this is the stream that it writes to."""

    def __init__(self) -> None:
        self.outgoing: Any = None
        self._waiting: dict[str, Exchange] = {}

    async def send(self, item: Any) -> None:
        """Note the id that the SDK gave the current task's request, and pass the message on."""
        message, exchange = unwrapped(item.message), current.get()
        if exchange and isinstance(message, types.JSONRPCRequest) and message.method == exchange.method:
            exchange.id = message.id
            self._waiting[str(message.id)] = exchange
            if exchange.headers:
                item.metadata.headers |= exchange.headers
        await self.outgoing.send(item)

    def forget(self, exchange: Exchange) -> None:
        """Nobody waits for its answer any more."""
        self._waiting.pop(str(exchange.id), None)

    def fail(self, request_id: object, error: Exception) -> bool:
        """Whether somebody was waiting for that request."""
        if exchange := self._waiting.get(str(request_id)):
            exchange.settle(error)
        return exchange is not None

    def received(self, item: Any) -> Any:
        """What the session should get in place of this item. None is nothing."""
        if isinstance(item, Exception) and (item := self._salvaged(item)) is None:
            return None
        message = unwrapped(item.message)
        if isinstance(message, types.JSONRPCResponse) and (exchange := self._waiting.get(str(message.id))):
            exchange.settle(message.result)
            message.result = _STAND_INS[exchange.method]
        return item

    def _salvaged(self, error: Exception) -> SessionMessage | None:
        """The message in a line that the SDK couldn't read, as when log text runs into it."""
        problems = error.errors() if isinstance(error, ValidationError) else []
        whole = next((one["input"] for one in problems if one["type"] in ("json_invalid", "missing")), "")
        line = whole if isinstance(whole, str) else json.dumps(whole, default=str)
        if '"jsonrpc"' not in line:
            return None
        decoder = json.JSONDecoder(strict=False)
        for start in islice(re.finditer(r'\{\s*"', line), _MAX_STARTS):
            try:
                return SessionMessage(_MESSAGE.validate_python(decoder.raw_decode(line, start.start())[0]))
            except (ValueError, RecursionError):
                continue
        if '"method"' not in line and (found := re.search(r'"id":\s*"?(\d+)', line)):
            self.fail(found[1], ConnectionError("its answer isn't valid JSON-RPC; log text may have run into it"))
        return None

    async def aclose(self) -> None:
        """As the stream's own."""
        await self.outgoing.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
