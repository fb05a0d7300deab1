"""Codemode as one tool in a loop of your own, over OpenAI's or Anthropic's API. It imports neither SDK."""

import base64
import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

from codemode._util import steps
from codemode.catalogue.prompt import CODE_DESCRIPTION
from codemode.client import Codemode
from codemode.errors import InputError
from codemode.integrations import figures
from codemode.integrations.runner import Answer, Runner
from codemode.result import ExecutionResult

__all__ = ["SdkTool"]

Api = Literal["openai-chat", "openai-responses", "anthropic"]


class SdkTool:
    """The tool's definition for a request, and the answer to each call of it. Both follow the same filter.

    With `session`, the calls of one conversation share their variables and files. `on_result` gets each
    run's whole result, with its files and its continuation.
    """

    def __init__(
        self,
        client: Codemode,
        tool_filter: Iterable[str] | None = None,
        *,
        name: str = "execute",
        session: bool = False,
        timeout: float | None = None,
        on_result: Callable[[ExecutionResult], object] | None = None,
    ) -> None:
        if not isinstance(client, Codemode):
            raise InputError(f"SdkTool takes a Codemode, not {type(client).__name__}")
        self.name = name
        self._runner = Runner(client, tool_filter, name, session=session, timeout=timeout, on_result=on_result)

    def definition(self, api: Api) -> Any:
        """An entry for the request's `tools`: a plain dict, typed so that each SDK's own annotations accept it."""
        code = {"type": "string", "description": CODE_DESCRIPTION}
        schema = {"type": "object", "properties": {"code": code}, "required": ["code"], "additionalProperties": False}
        common = {"name": self.name, "description": self._runner.description}
        match api:
            case "openai-chat":
                return {"type": "function", "function": common | {"parameters": schema}}
            case "openai-responses":
                return {"type": "function", **common, "parameters": schema, "strict": True}
            case "anthropic":
                return common | {"input_schema": schema}
        raise InputError(f"api is 'openai-chat', 'openai-responses' or 'anthropic', not {api!r}")

    def answer(self, call: object, *, context: Any = None, conversation: str | None = None) -> Any:
        """Run the model's call, given as the SDK's object or as a dict, and return the reply in the same API's format.

        The model's mistakes are told to it in the reply. `conversation` picks the session; by default `context` does.
        """
        return steps.run(self._answering(call, context, conversation))

    async def answer_async(self, call: object, *, context: Any = None, conversation: str | None = None) -> Any:
        """`answer`, without blocking the loop."""
        return await steps.run_async(self._answering(call, context, conversation))

    def _answering(self, call: object, context: Any, conversation: str | None) -> steps.Steps[dict[str, Any]]:
        asked = _Call.read(call)
        if refusal := asked.refusal(self.name):
            return refusal
        return asked.report((yield from self._runner.run(asked.arguments["code"], context, conversation)))


@dataclass(frozen=True)
class _Call:
    api: Api
    id: str
    name: str
    arguments: Any

    @classmethod
    def read(cls, call: object) -> "_Call":
        field = partial(_field, call)
        if function := field("function"):
            return cls("openai-chat", field("id"), _field(function, "name"), _loads(_field(function, "arguments")))
        if field("type") == "function_call":
            return cls("openai-responses", field("call_id"), field("name"), _loads(field("arguments")))
        if field("type") == "tool_use":
            return cls("anthropic", field("id"), field("name"), field("input"))
        raise InputError(
            "answer() takes one of a message's tool_calls, a function_call item or a tool_use block, "
            f"not {field('type') or type(call).__name__!r}"
        )

    def refusal(self, own_name: str) -> dict[str, Any] | None:
        if self.name != own_name:  # Models do call what they saw in the stubs directly.
            problem = f"there is no tool {self.name!r} here. Call {own_name!r} with a script that uses `tools`."
        elif not (isinstance(self.arguments, Mapping) and isinstance(self.arguments.get("code"), str)):
            problem = 'the arguments must be one complete JSON object, {"code": "<the script>"}. Nothing ran.'
        else:
            return None
        return self._reply(f"ERROR: {problem}", failed=True)

    def report(self, answer: Answer) -> dict[str, Any]:
        drawn = [] if self.api == "openai-chat" else answer.result.images
        images, left_out = figures.for_model(drawn, in_an_error=answer.failed and self.api == "anthropic")
        return self._reply(answer.text + left_out, failed=answer.failed, images=images)

    def _reply(self, text: str, *, failed: bool, images: Iterable[bytes] = ()) -> dict[str, Any]:
        encoded = [base64.b64encode(image).decode() for image in images]
        if self.api == "openai-chat":  # Its tool messages hold only text.
            return {"role": "tool", "tool_call_id": self.id, "content": text}
        if self.api == "openai-responses":
            parts = [{"type": "input_image", "image_url": f"data:image/png;base64,{data}"} for data in encoded]
            output = [{"type": "input_text", "text": text}, *parts] if parts else text
            return {"type": "function_call_output", "call_id": self.id, "output": output}
        sources = [{"type": "base64", "media_type": "image/png", "data": data} for data in encoded]
        blocks = [{"type": "image", "source": source} for source in sources]
        content = [{"type": "text", "text": text}, *blocks] if blocks else text
        return {"type": "tool_result", "tool_use_id": self.id, "content": content, "is_error": failed}


def _field(holder: object, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)


def _loads(arguments: Any) -> Any:
    try:
        return json.loads(arguments, strict=False) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        return None
