"""An API's operations in a registry."""

from __future__ import annotations

import os
import threading
import warnings
import weakref
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from difflib import get_close_matches
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import httpx

from codemode.context import current_call
from codemode.errors import ConfigError
from codemode.registry.tools import ToolOptions, ToolSpec
from codemode.sources import loop
from codemode.sources.credentials import headers_for, headers_for_listing
from codemode.sources.openapi import parsing, requests
from codemode.sources.openapi.definitions import Definition
from codemode.sources.openapi.operations import FULL_RESPONSE, Entry, Operation, Reader, check_version
from codemode.sources.openapi.references import References, UnusableError
from codemode.sources.openapi.routes import Routes
from codemode.sources.openapi.schemas import Schemas
from codemode.sources.openapi.sending import ApiError, Reply, Sender, same_origin
from codemode.sources.openapi.signatures import OperationSpec, file_fields, outline
from codemode.sources.source import RemoteTool, Source

if TYPE_CHECKING:
    from codemode.registry.view import Shelf

_WARNINGS = 10  # Reasons for skipping that get a warning of their own, and operations that each of them names.


class Api(Source):
    """An API whose operations are in a registry. Its connections end with `close`, with the registry, or at exit."""

    kind = "API"
    definition: Definition

    def __init__(self, shelf: Shelf, name: str, definition: Definition) -> None:
        super().__init__(shelf, name, definition)
        self.skipped: dict[str, str] = {}
        """The operations that aren't offered because the document is at fault, each with the reason."""
        self._routes = Routes([])
        self._importing = threading.Lock()
        self._senders: dict[int, Sender] = {}  # By process: a child leaves its parent's connections alone.
        self._finalizer = weakref.finalize(self, _close, self._senders)

    def _start(self) -> Callable[[], object]:
        return self._import

    def _disconnect(self) -> None:
        self._finalizer()

    def _import(self) -> None:
        with self._importing:
            if self._specs:
                return
            how = self.definition
            if how.ca_file:
                self._sender()  # A fault in it should show now, and not at the first call.
            reader = self._reader()
            entries = list(reader.entries())
            self._routes = Routes((entry.method, entry.path) for entry in entries)
            self.skipped = dict(reader.skipped)
            usable = []
            for entry in _chosen(entries, how):
                try:
                    usable.append((entry, reader.operation(entry)))
                except UnusableError as error:
                    self.skipped[entry.name] = str(error)
            if not usable:
                raise ConfigError(next(iter(self.skipped.values()), "it has no operations, or none that is included"))
            uses = Counter(one.keyword for _, operation in usable for one in operation.parameters)
            self._offer([self._spec(entry, operation, reader.schemas, uses) for entry, operation in usable])
            self._warn_of_skipped()

    def _reader(self) -> Reader:
        given, location, room = self.definition.document, None, parsing.MAX_BYTES
        if isinstance(given, str):
            reply = loop.submit(self._fetch(httpx.URL(given))).result()
            location = reply.url
            document = parsing.parse(reply.content, str(httpx.URL(given).copy_with(userinfo=b"", query=None)))
        elif isinstance(given, Path):
            room -= len(content := parsing.read(given))
            document = parsing.parse(content, str(given))
        else:
            document = parsing.copied(given)
        references = References(check_version(document), given if isinstance(given, Path) else None, room)
        return Reader(references, location, self.definition.base_url)

    async def _fetch(self, url: httpx.URL) -> Reply:
        """The credentials are the API's, and its document may be kept anywhere.

        With no base_url to tell, they are sent only once the document's host has asked for some.
        """
        draft = requests.Draft("GET", url, {"Accept": "application/json, application/yaml, */*;q=0.1"}, [], None)
        fetch = partial(self._sender().send, draft, limit=(parsing.MAX_BYTES, "the most that is read"))
        base_url, remark = self.definition.base_url, ""
        try:
            if not (base_url and same_origin(httpx.URL(base_url), url)):
                try:
                    return await fetch(None)
                except ApiError as error:
                    if base_url or error.status not in (401, 403):
                        raise
            headers, remark = await headers_for_listing(self.definition.headers)
            return await fetch(headers)
        except ApiError as error:
            raise ConfigError(f"its document can't be fetched: {str(error)[:300]}{remark}") from None

    def _spec(self, entry: Entry, operation: Operation, schemas: Schemas, uses: Counter[str]) -> ToolSpec:
        how = self.definition
        if isinstance(guarded := how.requires_approval, tuple):
            guarded = _matches(entry, guarded)
        elif guarded == "writes":
            guarded = not operation.read_only
        options = ToolOptions(
            f"{self.name}.{operation.name}",
            operation.description,
            outline(operation, entry.tags, uses),
            output_schema={},  # Says that the result is JSON, and not a Python function's own value.
            requires_approval=bool(guarded),
            read_only=operation.read_only,
            idempotent=operation.idempotent,
        )
        # What the host sends is no business of a script's.
        sent = {name.lower() for name in ({} if callable(how.headers) else how.headers)}
        kept = [one for one in operation.parameters if not (one.place == "header" and one.name.lower() in sent)]
        offered = operation if len(kept) == len(operation.parameters) else replace(operation, parameters=kept)
        supplied = ("header", "cookie") if callable(how.headers) or how.auth else ("cookie",) * ("cookie" in sent)
        return OperationSpec(RemoteTool(partial(self._call, offered, schemas)), options, offered, schemas, supplied)

    async def _call(self, operation: Operation, schemas: Schemas, arguments: dict[str, Any], context: Any) -> Any:
        media, call = requests.media_of(operation, arguments), current_call()
        files = file_fields(media.schema, schemas) if media and requests.form_of(media.type) == "multipart" else {}
        try:
            draft = requests.draft(operation, arguments, self._routes, files, call.id if call else uuid4().hex)
        except UnicodeEncodeError:
            raise ValueError("an argument holds a lone surrogate, which HTTP can't carry, so nothing ran") from None
        except ValueError as error:
            raise ValueError(f"{error}; nothing ran") from None
        headers = await headers_for(self.definition.headers, context)

        async def send() -> Any:
            repeatable = operation.read_only or operation.idempotent
            reply = await self._sender().send(draft, headers, writes=not operation.read_only, repeatable=repeatable)
            if arguments.get(FULL_RESPONSE):
                return {"status": reply.status, "headers": reply.headers, "body": reply.value}
            return reply.value

        return await loop.result_of(send())

    def _sender(self) -> Sender:
        if not self._finalizer.alive:
            raise ConnectionError(f"{self} was closed, so nothing ran")
        if os.getpid() not in self._senders:
            self._senders[os.getpid()] = Sender(self.definition)
        return self._senders[os.getpid()]

    def _warn_of_skipped(self) -> None:
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.skipped.items():
            by_reason.setdefault(reason, []).append(name)
        for reason, names in list(by_reason.items())[:_WARNINGS]:
            more = f" and {len(names) - _WARNINGS:,} more" * (len(names) > _WARNINGS)
            warnings.warn(f"{self}: skipped {', '.join(map(repr, names[:_WARNINGS]))}{more}: {reason}", stacklevel=1)
        if len(by_reason) > _WARNINGS:
            warnings.warn(f"{self}: skipped {len(self.skipped):,} in all; its `skipped` has each reason", stacklevel=1)


def _chosen(entries: list[Entry], how: Definition) -> list[Entry]:
    """A pattern that matches nothing is an error: a typo would expose an operation, or let it run unasked."""
    for option in ("include", "exclude", "requires_approval"):
        patterns = getattr(how, option)
        for pattern in patterns if isinstance(patterns, tuple) else ():
            if not any(_matches(entry, [pattern]) for entry in entries):
                labels = {label for entry in entries for label in entry.labels}
                near = get_close_matches(
                    pattern, labels | ({"writes"} if option == "requires_approval" else set()), n=1
                )
                hint = f"; did you mean {near[0]!r}?" if near and near[0] != pattern else ""
                raise ConfigError(f"{option} has {pattern!r}, which matches no operation id or tag{hint}")
    return [
        entry
        for entry in entries
        if (how.include is None or _matches(entry, how.include)) and not _matches(entry, how.exclude)
    ]


def _matches(entry: Entry, patterns: Iterable[str]) -> bool:
    return any(label == pattern or fnmatchcase(label, pattern) for pattern in patterns for label in entry.labels)


def _close(senders: dict[int, Sender]) -> None:
    if sender := senders.pop(os.getpid(), None):
        loop.finish(sender.close())
