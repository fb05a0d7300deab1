"""One server's connections in this process: one for each identity, since a session holds what its user has done."""

import asyncio
from collections.abc import Callable

from codemode.sources import loop
from codemode.sources.mcp.definitions import Definition
from codemode.sources.mcp.link import Link

_IDLE_SECONDS = 300.0
_MAX_IDLE = 100
_PATIENCE = 10

_Identity = frozenset[tuple[str, str]]


class Pool:
    """Runs whose headers are equal have one identity. It is used on the sources' loop alone."""

    def __init__(self, name: str, definition: Definition, on_tools_changed: Callable[[], object]) -> None:
        self.listing = asyncio.Lock()
        self._definition = definition
        self._on_tools_changed = on_tools_changed
        self._links: dict[_Identity, Link] = {}
        self._leaving: set[Link] = set()
        self._lists_as: _Identity | None = None
        self._auth = definition.auth
        if definition.auth == "oauth":
            from codemode.sources.mcp.oauth import StoredLogin

            self._auth = StoredLogin(name, str(definition.url))

    def link(self, headers: dict[str, str], *, for_listing: bool = False) -> Link:
        """This identity's connection. If it has none that can be used, a new one begins."""
        identity = frozenset((name.lower(), value) for name, value in headers.items())
        if for_listing:
            self._lists_as = identity
        if (link := self._links.get(identity)) and link.usable:
            return link
        self._make_room()
        lasting = identity == self._lists_as or not callable(self._definition.headers)
        idle_seconds = None if lasting else _IDLE_SECONDS
        link = self._links[identity] = Link(self._definition, headers, self._auth, self._on_tools_changed, idle_seconds)
        if lasting and not for_listing:
            link.when_ready(self._on_tools_changed)  # A server that has restarted may have other tools.
        return link

    async def close(self) -> None:
        """End every connection."""
        links, self._links = [*self._links.values(), *self._leaving], {}
        await asyncio.gather(*(link.close() for link in links))

    def _make_room(self) -> None:
        ended = [identity for identity, link in self._links.items() if not link.usable]
        idle = [one for one, link in self._links.items() if link.usable and not link.busy and one != self._lists_as]
        idle.sort(key=lambda identity: self._links[identity].used_at, reverse=True)
        for identity in ended + idle[_MAX_IDLE - 1 :]:
            self._leaving.add(link := self._links.pop(identity))
            loop.spawn(self._see_off(link))

    async def _see_off(self, link: Link) -> None:
        await link.close(_PATIENCE)
        self._leaving.discard(link)
