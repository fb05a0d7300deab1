"""The tools that scripts may call."""

import copy
import importlib
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self, TypeVar

from codemode.errors import InputError
from codemode.registry.foreign import is_foreign
from codemode.registry.tools import Approval, Schema, ToolOptions, ToolSpec, is_marked
from codemode.registry.view import Shelf, View

if TYPE_CHECKING:
    from codemode.sources.mcp.servers import McpServer
    from codemode.sources.openapi.api import Api

_Tool = TypeVar("_Tool")
Headers = Mapping[str, str] | Callable[[Any], Any]


class ComponentRegistry:
    """Tools by name. It may be shared by threads, and changed while runs are under way."""

    def __init__(self) -> None:
        self._shelf = Shelf()
        self.view = View(self._shelf)

    def register_tool(
        self,
        name: str,
        tool: Any,
        description: str | None = None,
        input_schema: Schema | None = None,
        output_schema: Schema | None = None,
        overwrite: bool = False,
        requires_approval: Approval | None = None,
        *,
        read_only: bool | None = None,
        idempotent: bool | None = None,
        show_samples: bool | None = None,
    ) -> None:
        """Register a function, an object with `run` or a framework's tool. What isn't given comes from the tool."""
        marks = requires_approval, read_only, idempotent, show_samples
        options = ToolOptions(name, description, input_schema, output_schema, *marks)
        self._writable.replace([], [ToolSpec(tool, options)], overwrite)

    def register(
        self,
        tool: _Tool,
        *,
        overwrite: bool = False,
        requires_approval: Approval | None = None,
        read_only: bool | None = None,
        idempotent: bool | None = None,
        show_samples: bool | None = None,
    ) -> _Tool:
        """Register a tool under its own name. This also works as a decorator."""
        options = ToolOptions(
            requires_approval=requires_approval, read_only=read_only, idempotent=idempotent, show_samples=show_samples
        )
        self._writable.replace([], [ToolSpec(tool, options)], overwrite)
        return tool

    def discover_tools(self, module: object) -> list[str]:
        """Register what `@tool` marks, and frameworks' tools, in a module (or its name) or on any object."""
        if isinstance(module, list | tuple | set | dict | os.PathLike):  # Its attributes hold no tools.
            raise InputError(
                f"discover_tools takes a module, its name or an object, not a {type(module).__name__}; "
                "for a collection of tools, call register on each"
            )
        holder = importlib.import_module(module) if isinstance(module, str) else module
        names = [name for name, found in inspect.getmembers_static(holder) if is_marked(found) or is_foreign(found)]
        specs = [ToolSpec(getattr(holder, name), ToolOptions()) for name in names]
        self._writable.replace([], specs)
        return list(dict.fromkeys(spec.name for spec in specs))

    def add_mcp_server(
        self,
        name: str,
        command: Sequence[str | os.PathLike[str]] | None = None,
        *,
        url: str | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        headers: Headers | None = None,
        transport: Literal["stdio", "http", "sse"] | None = None,
        requires_approval: bool | Iterable[str] = False,
        call_timeout: float | None = None,
        start_timeout: float | None = None,
        auth: Any = None,
        trust_annotations: bool = False,
        max_response_bytes: int | None = None,
    ) -> "McpServer":
        """Start an MCP server, or connect to one, and register its tools as `name.tool`.

        Args:
            headers: A dict, or a function that gives one for a run's context, and for None when tools are listed.
            requires_approval: True for all tools, "writes" for those that aren't `read_only`, or the server's own
                names for some.
            auth: "oauth" for the login of `codemode mcp login`, or an httpx auth object.
            trust_annotations: Let the server's hints set `read_only` and `idempotent`.
        """
        from codemode.sources.mcp.servers import add_server

        return add_server(
            self._writable,
            name,
            command=command,
            url=url,
            env=env,
            cwd=cwd,
            headers=headers,
            transport=transport,
            requires_approval=requires_approval,
            call_timeout=call_timeout,
            start_timeout=start_timeout,
            auth=auth,
            trust_annotations=trust_annotations,
            max_response_bytes=max_response_bytes,
        )

    def add_mcp_servers(self, path: str | os.PathLike[str]) -> "list[McpServer]":
        """Add each server in the `mcpServers` block of an MCP client's JSON file, or of a codemode.yaml."""
        from codemode.sources.mcp.servers import add_servers_of

        return add_servers_of(self._writable, path)

    def add_openapi(
        self,
        name: str,
        document: str | os.PathLike[str] | Mapping[str, Any],
        base_url: str | None = None,
        headers: Headers | None = None,
        auth: Any = None,
        include: Iterable[str] | None = None,
        exclude: Iterable[str] | None = None,
        requires_approval: bool | Iterable[str] = False,
        *,
        ca_file: str | os.PathLike[str] | None = None,
        call_timeout: float | None = None,
        retries: int | None = None,
        max_response_bytes: int | None = None,
    ) -> "Api":
        """Register the operations of an OpenAPI document (a path, a URL or a dict) as `name.operationId`.

        Args:
            base_url: Where the API is, in place of the document's `servers`.
            headers: A dict, or a function that gives one for a run's context, and for None to fetch the document.
            auth: An httpx auth object, or a user and a password.
            include: Glob patterns over operation ids and tags. So is `exclude`, which wins.
            requires_approval: True for all operations, "writes" for all but GET and HEAD, or such patterns.
        """
        from codemode.sources.openapi.adding import add_api

        return add_api(
            self._writable,
            name,
            document=document,
            base_url=base_url,
            headers=headers,
            auth=auth,
            include=include,
            exclude=exclude,
            requires_approval=requires_approval,
            ca_file=ca_file,
            call_timeout=call_timeout,
            retries=retries,
            max_response_bytes=max_response_bytes,
        )

    def get_tool(self, name: str) -> Any:
        """The object that was registered."""
        return self.view.spec(name).source

    def list_tools(self) -> list[str]:
        """The names of the tools, sorted."""
        return self.view.names()

    def scoped(self, names: Iterable[str]) -> Self:
        """A live, read-only view of the tools with these names. A view of a view is never wider."""
        narrower = copy.copy(self)
        narrower.view = self.view.scoped(names)
        return narrower

    def __contains__(self, name: object) -> bool:
        return name in self.view

    @property
    def _writable(self) -> Shelf:
        if self.view.scope is not None:
            raise InputError("a scoped view is read-only; register the tool on the registry that it came from")
        return self._shelf


def shelf_of(registry: ComponentRegistry) -> Shelf:
    """For code that adds tools on a registry's behalf."""
    return registry._shelf
