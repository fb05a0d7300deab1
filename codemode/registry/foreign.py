"""CrewAI's and LangChain's tools as ours. They are known by their classes' modules, so neither is imported to look."""

import inspect
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ForeignTool:
    """What a registry needs of a CrewAI or LangChain tool."""

    call: Callable[..., Any]  # Goes through the framework, with its validation, callbacks and usage limits.
    written: Callable[..., Any]  # What the tool's author wrote, for its return hint.
    description: str
    input_schema: Any
    output_schema: Any = None


def is_foreign(source: object) -> bool:
    """Whether it is a CrewAI or LangChain tool."""
    return _adapter(source) is not None


def adapt(source: Any) -> ForeignTool | None:
    """None for anything but a CrewAI or LangChain tool."""
    adapter = _adapter(source)
    return adapter(source) if adapter else None


def _adapter(source: object) -> Callable[[Any], ForeignTool] | None:
    for kind in type(source).__mro__:
        match kind.__module__.partition(".")[0], kind.__name__:
            case "crewai", "BaseTool" | "CrewStructuredTool":
                return _from_crewai
            case "langchain_core", "BaseTool":
                return _from_langchain
    return None


def _from_crewai(tool: Any) -> ForeignTool:
    written = getattr(tool, "func", None) or tool._run

    def blocking(arguments: dict[str, Any]) -> Any:
        return _unless_failure(tool.run(**arguments) if hasattr(tool, "run") else tool.invoke(arguments))

    async def not_blocking(arguments: dict[str, Any]) -> Any:
        return _unless_failure(await (tool.arun(**arguments) if hasattr(tool, "run") else tool.ainvoke(arguments)))

    description = tool.description
    if description.startswith("Tool Name:"):  # Some releases put the name and the schema in front.
        description = description.partition("\nTool Description: ")[2] or description
    schema = tool.args_schema
    if schema is None or (not schema.model_fields and inspect.getfullargspec(written).varkw):
        schema = {"type": "object"}
    only_async = hasattr(tool, "func") and inspect.iscoroutinefunction(written)
    call = _caller(tool, blocking, not_blocking, only_async)
    return ForeignTool(call, written, description, schema, getattr(tool, "result_schema", None))


def _unless_failure(value: Any) -> Any:
    """CrewAI returns a failure, such as a spent usage limit, where a script expects an exception."""
    if any(kind.__name__ == "ToolFailure" and kind.__module__.startswith("crewai.") for kind in type(value).__mro__):
        raise RuntimeError(value.message)
    return value


def _from_langchain(tool: Any) -> ForeignTool:
    from langchain_core.runnables import ensure_config
    from langchain_core.tools import Tool

    # Not `invoke`, which would unwrap arguments shaped like a tool call, and so run ones that we never validated.
    def start(method: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        config = ensure_config()
        return method(arguments, callbacks=config.get("callbacks"), config=config)

    async def not_blocking(arguments: dict[str, Any]) -> Any:
        return await start(tool.arun, arguments)

    if isinstance(tool, Tool) and tool.args_schema is None:
        schema = {"type": "object", "properties": tool.args, "required": [*tool.args], "additionalProperties": False}
    else:
        schema = tool.tool_call_schema  # Without the injected arguments, which aren't a model's to give.
        if not isinstance(schema, dict) and not hasattr(schema, "model_json_schema"):  # A model of pydantic 1.
            schema = schema.schema() | {"additionalProperties": False}
    only_async = getattr(tool, "func", True) is None
    written = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
    call = _caller(tool, lambda arguments: start(tool.run, arguments), not_blocking, only_async)
    # With an artifact, the hint describes a pair of which a caller gets only the first.
    return ForeignTool(call, written if tool.response_format == "content" else call, tool.description, schema)


def _caller(
    tool: Any,
    blocking: Callable[[dict[str, Any]], Any],
    not_blocking: Callable[[dict[str, Any]], Any],
    only_async: bool,
) -> Callable[..., Any]:
    async def call_async(**arguments: Any) -> Any:
        return await not_blocking(arguments)

    def call(**arguments: Any) -> Any:
        try:
            return blocking(arguments)
        except NotImplementedError as error:
            # Both frameworks demand a `_run`, so a class that is only async has one that just raises this.
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            if frame.f_code.co_name != "_run" or _inherits_arun(tool):
                raise
            return not_blocking(arguments)

    return call_async if only_async else call


def _inherits_arun(tool: Any) -> bool:
    return getattr(tool, "_arun", _inherits_arun).__module__.partition(".")[0] in (
        "crewai",
        "langchain_core",
        "codemode",
    )
