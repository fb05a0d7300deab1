"""__list__, __schema__ and __search__. They show only what the run's view of the registry holds."""

from typing import Any

from codemode.config import ClientConfig
from codemode.registry import ComponentRegistry
from codemode.tools import ToolOptions, ToolSpec


def meta_tool(name: str, view: ComponentRegistry, config: ClientConfig) -> ToolSpec:
    def list_tools() -> dict[str, Any]:
        entries = [_entry(spec) for spec in view._specs()]
        return {"tools": entries, "count": len(entries)}

    def schema(name: str) -> dict[str, Any]:
        spec = view._spec(name)
        return {
            "tool_name": spec.name,
            "description": spec.description,
            "input_schema": spec.input_schema,
            "output_schema": spec.output_schema,
            "is_async": spec.is_async,
        }

    def search(query: str, limit: int = 10) -> dict[str, Any]:
        words = query.lower().split()
        scores = {spec: sum(w in f"{spec.name} {spec.description}".lower() for w in words) for spec in view._specs()}
        best = sorted(filter(scores.get, scores), key=lambda spec: -scores[spec])[: max(limit, 0)]
        return {"matches": [_entry(spec) for spec in best], "count": len(best), "query": query}

    return ToolSpec({"__list__": list_tools, "__schema__": schema, "__search__": search}[name], ToolOptions(name))


def _entry(spec: ToolSpec) -> dict[str, Any]:
    return {
        "name": spec.name,
        "description": spec.description,
        "is_async": spec.is_async,
        "has_input_schema": bool(spec.input_schema),
        "has_output_schema": spec.output_schema is not None,
    }
