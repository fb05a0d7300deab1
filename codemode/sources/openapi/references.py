"""Following `$ref`, within the document and the files in its folder. Nothing is fetched."""

from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urldefrag, urljoin, urlsplit
from urllib.request import url2pathname

from referencing import Registry, Resource
from referencing.exceptions import Unresolvable

from codemode.errors import ConfigError
from codemode.sources.openapi import parsing

_MAX_CHAIN = 50


class UnusableError(ValueError):
    """A part of the document is broken, or isn't supported. Only the operations that need it are lost."""


class Node(NamedTuple):
    """A part of the document, with the file that its references are relative to."""

    value: Any
    file: str


class References:
    """A document with its other files, each of which is read once."""

    def __init__(self, document: dict[str, Any], path: Path | None, room: int) -> None:
        self._folder = path.resolve().parent if path else None
        self._room = room
        self.root = Node(document, path.resolve().as_uri() if path else "")
        self._files: dict[str, Registry[Any] | str] = {self.root.file: _alone(document)}
        self._targets: dict[str, Node] = {}

    def address(self, reference: object, file: str) -> str:
        """A reference in the absolute form that `target` takes."""
        if not isinstance(reference, str):
            raise UnusableError("a $ref isn't text; in YAML, one that begins with # needs quotes")
        try:
            return file + reference if reference.startswith("#") else urljoin(file, reference)
        except ValueError:
            raise UnusableError("a $ref is malformed") from None

    def target(self, address: str) -> Node:
        """What lies at an address."""
        if address not in self._targets:
            file, _, pointer = address.partition("#")
            resolver = self._file(file).resolver()
            try:
                found = resolver.lookup(f"#{pointer}").contents
            except (Unresolvable, TypeError, ValueError):
                raise UnusableError(f"the $ref {'#' + pointer[:200]!r} leads nowhere") from None
            self._targets[address] = Node(found, file)
        return self._targets[address]

    def follow(self, node: Node, what: str) -> Node:
        """The object that a node is or refers to. Keys beside a `$ref`, such as a description, win."""
        value, file = node
        for _ in range(_MAX_CHAIN):
            if not isinstance(value, dict):
                raise UnusableError(f"{what} isn't an object")
            if "$ref" not in value:
                return Node(value, file)
            beside = {key: item for key, item in value.items() if key != "$ref"}
            value, file = self.target(self.address(value["$ref"], file))
            value = value | beside if beside and isinstance(value, dict) else value
        raise UnusableError(f"{what} refers to itself")

    def _file(self, uri: str) -> Registry[Any]:
        if uri not in self._files:
            try:
                self._files[uri] = _alone(self._read(uri))
            except (ConfigError, UnusableError) as error:
                self._files[uri] = str(error)
        if isinstance(found := self._files[uri], str):
            raise UnusableError(found)
        return found

    def _read(self, uri: str) -> Any:
        parts = urlsplit(urldefrag(uri).url)
        if parts.scheme not in ("file", "") or parts.netloc:
            raise UnusableError(f"a $ref to a URL (at {parts.hostname}) isn't fetched; bundle the document")
        if self._folder is None:
            raise UnusableError(f"a $ref to another file ({parts.path[:200]}) needs a document that is itself a file")
        try:
            path = Path(url2pathname(parts.path)).resolve()  # A link counts as where it leads.
        except (OSError, ValueError, RuntimeError):
            raise UnusableError("a $ref names no possible file") from None
        if not path.is_relative_to(self._folder):
            raise UnusableError(f"a $ref to {path} isn't read, since it is outside the document's folder")
        if path.suffix.lower() not in (".json", ".yaml", ".yml"):
            raise UnusableError(f"a $ref to {path} isn't read, since it isn't a .json, .yaml or .yml file")
        content = parsing.read(path, self._room)
        self._room -= len(content)
        return parsing.parse(content, str(path))


def _alone(contents: Any) -> Registry[Any]:
    """A registry for each file, since one that grew would be crawled again for each new file."""
    registry: Registry[Any] = Registry().with_resource("", Resource.opaque(contents)).crawl()
    return registry
