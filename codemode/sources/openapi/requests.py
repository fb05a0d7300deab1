"""A call's arguments as an HTTP request, in which each value reaches its own place and no other."""

import mimetypes
from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import httpx

from codemode._util.text import jsonable
from codemode.sources.credentials import checked_headers
from codemode.sources.openapi import routes, styles
from codemode.sources.openapi.operations import (
    BODY,
    CONTENT_TYPE,
    FORM,
    PLACEHOLDER,
    Media,
    Operation,
    essence,
    is_json,
)
from codemode.sources.openapi.schemas import is_set

JSON_PATCH = "application/json-patch+json"
_BINARY = "application/octet-stream"


class Draft(NamedTuple):
    """A request without the host's credentials."""

    method: str
    url: httpx.URL
    headers: dict[str, str]
    cookies: list[tuple[str, str]]
    content: bytes | None


def form_of(media_type: str) -> Literal["json", "form", "multipart", "raw"]:
    """How a body of this media type is written. JSON is also YAML."""
    kind = essence(media_type)
    if is_json(kind) or kind == "*/*" or kind.endswith("yaml"):
        return "json"
    return "form" if kind == FORM else "multipart" if kind.startswith("multipart/") else "raw"


def media_of(operation: Operation, arguments: Mapping[str, Any]) -> Media | None:
    """The form in which this call's body is sent, if it has one."""
    if not operation.bodies or BODY not in arguments or (arguments[BODY] is None and not operation.needs_body):
        return None
    wanted = JSON_PATCH if isinstance(arguments[BODY], list) else None
    wanted = arguments.get(CONTENT_TYPE, wanted) if len(operation.bodies) > 1 else None
    return next((media for media in operation.bodies if media.type == wanted), operation.bodies[0])


def draft(
    operation: Operation, arguments: Mapping[str, Any], known: routes.Routes, files: Collection[str], call_id: str
) -> Draft:
    """Raises ValueError for a value that can't be sent safely. `files` names the multipart fields that are files."""
    in_path: dict[str, str] = {}
    headers = {"Accept": operation.accept}
    pairs: dict[str, list[tuple[str, str]]] = {"query": [], "cookie": []}
    for one in operation.parameters:
        value = jsonable(arguments.get(one.keyword))
        if one.is_idempotency_key and not styles.text(value).strip():
            value = call_id  # The request may be sent again, which is safe only with a key.
        if value is None and one.place != "path":
            continue
        value = styles.as_json(value) if one.as_json else value
        if one.place == "path":
            in_path[one.name] = styles.in_path(one.name, value, one.style, one.explode)
            routes.check_value(one.keyword, in_path[one.name])
        elif one.place == "header":
            headers |= checked_headers({one.name: styles.in_header(value, one.explode)})
        else:
            pairs[one.place] += styles.in_query(one.name, value, one.style, one.explode, one.allow_reserved)
    path = PLACEHOLDER.sub(lambda name: in_path[name[1]], operation.path)
    if in_path:
        known.check(operation.method, operation.path, path)
    content = None
    if media := media_of(operation, arguments):
        headers["Content-Type"], content = _body(media, arguments[BODY], files)
    return Draft(operation.method, _url(operation.server, path, pairs["query"]), headers, pairs["cookie"], content)


def _url(server: str, path: str, pairs: list[tuple[str, str]]) -> httpx.URL:
    """What the server's URL or the path already has in its query, such as a key, can't be given a second time."""
    base = urlsplit(server)
    path, _, own_query = path.partition("#")[0].partition("?")  # Some documents tell operations apart with these.
    fixed = [query for query in (base.query, own_query) if query]
    taken = {name for query in fixed for name, _ in parse_qsl(query, keep_blank_values=True)}
    query = "&".join([*fixed, *(f"{name}={value}" for name, value in pairs if unquote(name) not in taken)])
    try:
        return httpx.URL(base._replace(path=base.path.rstrip("/") + path, query=query, fragment="").geturl())
    except httpx.InvalidURL:
        raise ValueError("the URL would be too long, or malformed") from None


def _body(media: Media, body: Any, files: Collection[str]) -> tuple[str, bytes]:
    form = form_of(media.type)
    if form == "raw" or (form == "json" and isinstance(body, bytes) and not is_json(media.type)):
        return _BINARY if "*" in media.type else media.type, _bytes(body)
    if form == "json":
        return "application/json" if "*" in media.type else media.type, styles.as_json(jsonable(body)).encode()
    if not isinstance(body, dict):
        raise ValueError(f"a body of type {media.type} is a dict of fields")
    fields = [(str(name), value, _encoding(media, name)) for name, value in body.items() if value is not None]
    if form == "form":
        pairs = [pair for name, value, how in fields for pair in _form_field(name, jsonable(value), how)]
        return media.type, "&".join(f"{name}={value}" for name, value in pairs).encode()
    parts = [part for name, value, how in fields for part in _parts(name, value, how, name in files)]
    if not parts:
        return f"{essence(media.type)}; boundary=empty", b"--empty--\r\n"
    request = httpx.Request("POST", "http://unused", files=parts)
    return f"{essence(media.type)};{request.headers['Content-Type'].partition(';')[2]}", request.read()


def _encoding(media: Media, name: str) -> Mapping[str, Any]:
    return how if isinstance(how := media.encoding.get(name), dict) else {}


def _form_field(name: str, value: Any, how: Mapping[str, Any]) -> list[tuple[str, str]]:
    """Without a style, OpenAPI sends an object as JSON."""
    styled = "style" in how or "explode" in how
    if not styled and (isinstance(value, dict) or is_json(str(how.get("contentType")))):
        value = styles.as_json(value)
    style = str(how.get("style", "form"))
    return styles.in_query(
        name, value, style, is_set(how.get("explode", style == "form")), is_set(how.get("allowReserved"))
    )


def _parts(name: str, value: Any, how: Mapping[str, Any], is_file: bool) -> Iterator[tuple[str, Any]]:
    declared = str(how.get("contentType", "")).partition(",")[0].strip()
    declared = "" if "*" in declared else declared
    for item in value if isinstance(value, list | tuple) and (is_file or not is_json(declared)) else [value]:
        if is_file or isinstance(item, bytes):
            upload = item if isinstance(item, dict) else {"content": item}
            filename = upload.get("filename") or name
            kind = upload.get("content_type") or mimetypes.guess_type(filename)[0] or declared or _BINARY
            checked_headers({"Content-Type": kind})
            yield name, (filename, _bytes(upload["content"]), kind)
        elif is_json(declared) or isinstance(item, dict | list | tuple):
            yield name, (None, styles.as_json(jsonable(item)).encode(), declared or "application/json")
        else:
            yield name, (None, styles.text(jsonable(item)).encode(), declared or None)


def _bytes(content: Any) -> bytes:
    return content if isinstance(content, bytes) else styles.text(jsonable(content)).encode()
