"""__list__, __schema__ and __search__. They show only what the run's view of the registry holds."""

from typing import Any

from codemode.catalogue import schemas
from codemode.config import ClientConfig
from codemode.registry.tools import ToolOptions, ToolSpec
from codemode.registry.view import View


def meta_tool(name: str, view: View, config: ClientConfig) -> ToolSpec:
    """`__list__`, `__schema__` or `__search__`, over the tools of this view."""

    def list_tools() -> dict[str, Any]:
        entries = [_entry(spec) for spec in view.specs()]
        return {"tools": entries, "count": len(entries)}

    def schema(name: str) -> dict[str, Any]:
        spec = view.spec(name)
        return {
            "tool_name": spec.name,
            "description": spec.description,
            "input_schema": spec.input_schema,
            "output_schema": spec.output_schema,
            "is_async": spec.is_async,
        }

    def search_tools(query: str, limit: int = 10) -> dict[str, Any]:
        from codemode.catalogue.search import search
        from codemode.catalogue.stubs import signature

        found = search(view, query, limit, config.embedding_model)
        matches = [_entry(spec) | {"signature": signature(spec, config.keep_frames)} for spec in found]
        return {"matches": matches, "count": len(matches), "query": query}

    function = {"__list__": list_tools, "__schema__": schema, "__search__": search_tools}[name]
    return ToolSpec(function, ToolOptions(name))


def _entry(spec: ToolSpec) -> dict[str, Any]:
    return {
        "name": spec.name,
        "description": spec.description,
        "is_async": spec.is_async,
        "has_input_schema": bool(schemas.input_of(spec)),
        "has_output_schema": schemas.output_of(spec) is not None,
    }
