"""The operations of a document, each with all that it takes to describe and to call it."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from urllib.parse import urljoin

from codemode.errors import ConfigError
from codemode.sources.credentials import checked_headers
from codemode.sources.openapi.definitions import is_url
from codemode.sources.openapi.references import Node, References, UnusableError
from codemode.sources.openapi.schemas import Schemas, is_set, note

BODY, CONTENT_TYPE, FULL_RESPONSE = "body", "content_type", "full_response"
FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
PLACEHOLDER = re.compile(r"\{([^{}]+)\}")

_METHODS = ("get", "head", "post", "put", "patch", "delete", "options", "trace")
_STYLES = {  # The first is the default.
    "path": ("simple", "label", "matrix"),
    "query": ("form", "spaceDelimited", "pipeDelimited", "deepObject"),
    "header": ("simple",),
    "cookie": ("form",),
}
# OpenAPI says to ignore the first three as parameters. The others would let a script reshape the request itself.
_NOT_FOR_SCRIPTS = {"accept", "content-type", "authorization"} | {
    *("host", "content-length", "transfer-encoding", "connection", "accept-encoding", "cookie", "proxy-authorization")
}
_MAX_DESCRIPTION = 1000


@dataclass(frozen=True, slots=True)
class Parameter:
    """One value in a request's path, query, headers or cookies."""

    keyword: str
    name: str
    place: str
    required: bool
    style: str
    explode: bool
    allow_reserved: bool
    as_json: bool
    schema: Node
    description: str

    @property
    def is_idempotency_key(self) -> bool:
        """Whether the server uses it to recognise a request that is sent again."""
        return self.place == "header" and self.name.lower() in ("idempotency-key", "x-idempotency-key")


class Media(NamedTuple):
    """One form in which a body may be sent."""

    type: str
    schema: Node
    encoding: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Operation:
    """A method on a path."""

    name: str
    method: str
    path: str
    server: str
    description: str
    parameters: list[Parameter]
    bodies: list[Media]  # The default first.
    needs_body: bool
    body_description: str
    accept: str
    results: list[Node | None]  # The schema of each kind of success; None where it has no content.

    @property
    def read_only(self) -> bool:
        """Whether HTTP says that it changes nothing."""
        return self.method in ("GET", "HEAD")

    @property
    def idempotent(self) -> bool:
        """Whether HTTP, or a key that the server asks for, makes it safe to send twice."""
        keyed = any(parameter.is_idempotency_key for parameter in self.parameters)
        return keyed or self.method in ("PUT", "DELETE", "OPTIONS")


class Entry(NamedTuple):
    """An operation as the document lists it: enough to choose it, before the rest is read."""

    name: str
    id: str  # Its name, unless another operation has the same id.
    tags: list[str]
    method: str
    path: str
    item: Node

    @property
    def labels(self) -> list[str]:
        """What `include`, `exclude` and `requires_approval` match."""
        return [self.name, self.id, *self.tags]


def is_json(media_type: str) -> bool:
    """Whether a media type, with or without parameters, is JSON of any kind."""
    return essence(media_type).endswith(("/json", "+json"))


def essence(media_type: str) -> str:
    """A media type without its parameters."""
    return media_type.partition(";")[0].strip().lower()


def check_version(document: object) -> dict[str, Any]:
    """The document, if it is one of OpenAPI 3."""
    if isinstance(document, dict) and "swagger" in document:
        raise ConfigError(
            "its document is Swagger 2.0; convert it to OpenAPI 3, as with `npx swagger2openapi old.json -o new.json`"
        )
    if not (isinstance(document, dict) and "openapi" in document):
        raise ConfigError("its document isn't OpenAPI: it lacks a key such as `openapi: 3.1.0`")
    if not re.fullmatch(r"3(\.\d.*)?", version := str(document["openapi"]).strip()):
        raise ConfigError(f"its document is OpenAPI {version[:20]}, and only 3.0 and 3.1 are read")
    if not isinstance(document.get("paths"), dict):
        raise ConfigError("its document has no `paths`, so there is nothing to call")
    return document


class Reader:
    """Reads operations. `location` is the document's URL, if it has one: relative servers start from it."""

    def __init__(self, references: References, location: str | None, base_url: str | None) -> None:
        self.schemas = Schemas(references)
        self.skipped: list[tuple[str, str]] = []  # Paths that can't even be listed, with the reason.
        self._references = references
        self._location = location
        self._base_url = base_url

    def entries(self) -> Iterator[Entry]:
        """Every operation, under a name that no other has."""
        document, file = self._references.root
        taken: set[str] = set()
        for path, given in document["paths"].items():
            if path.startswith("x-") or given is None:
                continue
            try:
                item = self._references.follow(Node(given, file), "the path")
            except UnusableError as error:
                self.skipped.append((path, str(error)))
                continue
            for method in _METHODS:
                if method not in item.value:
                    continue
                operation = _mapping(item.value, method)
                derived = "_".join([method, *re.findall(r"[^\W_]+", path)])
                name = own = str(operation.get("operationId") or "").strip() or derived
                number = 1
                while name in taken:
                    name, number = derived if number == 1 else f"{derived}_{number}", number + 1
                taken.add(name)
                tags = operation.get("tags") or []
                yield Entry(name, own, list(map(str, tags if isinstance(tags, list) else [tags])), method, path, item)

    def operation(self, entry: Entry) -> Operation:
        """Raises UnusableError if it is broken."""
        item, file = entry.item
        given, file = self._references.follow(Node(item[entry.method], file), "it")
        if not (entry.path.startswith("/") and entry.path.isprintable()):
            raise UnusableError("its path doesn't begin with /, or isn't on one line")
        body = Node({}, file)
        if given.get("requestBody") is not None:
            body = self._references.follow(Node(given["requestBody"], file), "its requestBody")
        bodies = self._bodies(body)
        reserved = [FULL_RESPONSE, *[BODY, CONTENT_TYPE][: len(bodies)]]
        accept, results = self._results(Node(_mapping(given, "responses"), file))
        return Operation(
            name=entry.name,
            method=entry.method.upper(),
            path=entry.path,
            server=self._base_url or self._server(given, item, self._references.root.value),
            description=_description(entry, given),
            parameters=self._parameters(entry, Node(given, file), reserved),
            bodies=bodies,
            needs_body=bool(bodies) and is_set(body.value.get("required")),
            body_description=note(body.value.get("description")),
            accept=accept,
            results=results,
        )

    def _server(self, *levels: dict[str, Any]) -> str:
        """The first server of the nearest level that has any."""
        servers = next((level["servers"] for level in levels if level.get("servers")), [{"url": "/"}])
        server = servers[0] if isinstance(servers, list) and isinstance(servers[0], dict) else {}
        variables = _mapping(server, "variables")
        url = PLACEHOLDER.sub(
            lambda name: str(_mapping(variables, name[1]).get("default", name[0])), str(server.get("url"))
        )
        try:
            url = urljoin(self._location or "", url.strip())
        except ValueError:
            url = ""
        if "url" not in server or "{" in url or not is_url(url):
            raise UnusableError("the document gives no whole address of a server; set base_url")
        return url

    def _parameters(self, entry: Entry, operation: Node, reserved: list[str]) -> list[Parameter]:
        found: dict[tuple[str, str], Parameter] = {}
        in_path = PLACEHOLDER.findall(entry.path)
        for name in in_path:  # One that isn't declared is still needed.
            found["path", name] = self._parameter(Node({"name": name, "in": "path"}, operation.file))
        for level, file in (entry.item, operation):
            if not isinstance(listed := level.get("parameters") or [], list):
                raise UnusableError("its parameters aren't a list")
            for given in listed:
                one = self._parameter(self._references.follow(Node(given, file), "a parameter"))
                key = one.name.lower() if one.place == "header" else one.name
                if not (
                    (one.place == "header" and key in _NOT_FOR_SCRIPTS) or (one.place == "path" and key not in in_path)
                ):
                    found[one.place, key] = one
        uses = Counter([*reserved, *(one.name for one in found.values())])
        parameters = [
            replace(one, keyword=f"{one.place}_{one.name}") if uses[one.name] > 1 else one for one in found.values()
        ]
        if len({one.keyword for one in parameters}) < len(parameters):
            raise UnusableError("two of its parameters would have one name")
        return parameters

    def _parameter(self, node: Node) -> Parameter:
        given, file = node
        name, place = given.get("name"), str(given.get("in"))
        if type(name) not in (str, int) or name == "" or place not in _STYLES:
            raise UnusableError("a parameter lacks its name, or isn't in path, query, header or cookie")
        name, style = str(name), given.get("style") or _STYLES[place][0]
        if style not in _STYLES[place]:
            raise UnusableError(f"the {place} parameter {name!r} can't have the style {style!r}")
        if place in ("header", "cookie"):
            try:
                checked_headers({name: ""})
            except ValueError:
                raise UnusableError(f"{name!r} can't be the name of a {place}") from None
        content = _mapping(given, "content")
        media_type = next(iter(content), "")
        schema = Node(_mapping(content, media_type).get("schema") or given.get("schema"), file)
        self.schemas.check(schema)
        required = place == "path" or is_set(given.get("required"))
        explode = is_set(given.get("explode", style == "form"))
        reserved = place == "query" and is_set(given.get("allowReserved"))
        about = note(given.get("description"))
        return Parameter(name, name, place, required, style, explode, reserved, is_json(media_type), schema, about)

    def _bodies(self, body: Node) -> list[Media]:
        content = _mapping(body.value, "content")
        offered = [
            Media(
                kind,
                Node(_mapping(content, kind).get("schema"), body.file),
                _mapping(_mapping(content, kind), "encoding"),
            )
            for kind in sorted(content, key=_rank)
            if kind.isascii() and kind.isprintable()
        ]
        # The same value as XML or as a form is no choice worth offering. Kinds of patch mean different things.
        bodies = offered[:1] + [one for one in offered[1:] if one.schema != offered[0].schema or "patch" in one.type]
        for media in bodies:
            self.schemas.check(media.schema)
        return bodies

    def _results(self, responses: Node) -> tuple[str, list[Node | None]]:
        successes = [status for status in responses.value if status.startswith("2")]
        accepted: list[str] = []
        results: list[Node | None] = []
        for status in successes or responses.value.keys() & {"default"}:
            response, file = self._references.follow(Node(responses.value[status] or {}, responses.file), "a response")
            content = _mapping(response, "content")
            kind = min(content, key=_rank, default="")
            result = None if status == "204" else Node({}, file)
            if is_json(kind) or kind == "*/*":
                self.schemas.check(result := Node(_mapping(content, kind).get("schema") or {}, file))
            if kind and "*" not in kind and kind.isascii() and kind.isprintable():
                accepted.append(kind)
            if result not in results:
                results.append(result)
        return ", ".join([*dict.fromkeys(accepted or ["application/json"]), "*/*;q=0.1"]), results


def _rank(media_type: str) -> int:
    """The forms that are nearest to a script's own values come first."""
    order = ["application/json", "application/merge-patch+json", "+json", "*/*", FORM, MULTIPART]
    kind = essence(media_type)
    return order.index(kind) if kind in order else order.index("+json") if is_json(kind) else len(order)


def _description(entry: Entry, given: dict[str, Any]) -> str:
    summary, more = note(given.get("summary")), note(given.get("description"), _MAX_DESCRIPTION)
    route = f"{entry.method.upper()} {entry.path}" + " (deprecated)" * is_set(given.get("deprecated"))
    return "\n".join(filter(None, ["" if more.startswith(summary) else summary, more, route]))


def _mapping(holder: Mapping[str, Any], key: str) -> dict[str, Any]:
    return value if isinstance(value := holder.get(key), dict) else {}
