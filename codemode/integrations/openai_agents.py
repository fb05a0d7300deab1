"""Codemode as a function tool of the OpenAI Agents SDK.

The SDK asks about a function tool before it runs, but a script's calls are known only as it goes. An agent that is used
as a tool can interrupt midway, so each script runs as such an agent, with `_Relay` in the place of a model. Calls that
need approval become that agent's tool calls, and the continuation is part of its history, which `RunState` stores.
"""

import base64
import json
import sys
from collections.abc import AsyncIterator, Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from codemode._util import steps
from codemode._util.extras import needing
from codemode.client import Codemode
from codemode.integrations import figures, pauses
from codemode.integrations.lending import check_options
from codemode.integrations.runner import Answer, Runner, Script
from codemode.registry.view import View
from codemode.result import ExecutionResult

with needing("openai_agents"):
    from agents import (
        Agent,
        FunctionTool,
        Model,
        ModelResponse,
        RunConfig,
        RunContextWrapper,
        Tool,
        ToolOutputImage,
        ToolOutputText,
        Usage,
    )
    from agents.tool_context import ToolContext
    from openai.types.responses import ResponseFunctionToolCall, ResponseOutputMessage, ResponseOutputText

__all__ = ["function_tool"]

_MALFORMED = 'ERROR: the arguments must be one complete JSON object, {"code": "<the script>"}. Nothing ran.'


def function_tool(
    client: Codemode,
    tool_filter: Iterable[str] | None = None,
    *,
    name: str = "execute",
    context: Any = None,
    session: bool = False,
    timeout: float | None = None,
    on_result: Callable[[ExecutionResult], object] | None = None,
) -> FunctionTool:
    """This client as one tool, with the argument `code`. Each call that needs approval is an interruption of the run.

    The options are those of `Codemode.as_crewai_tool`. Without a `context`, tools get the view's, or else the run's.
    Sessions are kept by `RunConfig.group_id`, or else by the context.
    """
    names = check_options(client, tool_filter, timeout)
    runner = Runner(client, names, name, context, session, timeout, on_result)
    script = _Script(name=name, model=_Relay(runner))
    script.view = runner.tools
    tool = script.as_tool(
        name,
        runner.description,
        parameters=Script,
        input_builder=lambda given: "Run the script.",
        run_config=RunConfig(tracing_disabled=True),  # The caller's could name a model, or filter the history.
        max_turns=sys.maxsize,
        failure_error_function=None,
    )
    run_as_agent = tool.on_invoke_tool

    async def invoke(call: ToolContext[Any], arguments: str) -> Any:
        try:
            code = Script.model_validate(json.loads(arguments, strict=False)).code
        except (ValueError, RecursionError):
            return _MALFORMED
        turn = _Turn(code, runner.context(runner.implied(call.context)), call.run_config and call.run_config.group_id)
        token = _turn.set(turn)
        try:
            await run_as_agent(call, json.dumps({"code": ""}))
        finally:
            _turn.reset(token)
        return turn.output

    tool.on_invoke_tool = invoke
    return tool


@dataclass
class _Turn:
    """What one invocation of the tool tells the relay, and gets back from it. A pause leaves no output."""

    code: str
    context: Any
    conversation: object
    output: Any = None


_turn: ContextVar[_Turn] = ContextVar("codemode.turn")


class _Script(Agent[Any]):
    view: View

    async def get_all_tools(self, run_context: RunContextWrapper[Any], **options: Any) -> list[Tool]:
        """A stand-in for each tool that may need approval. It only notes the decision; the script makes the call."""

        async def note(call: ToolContext[Any], arguments: str) -> ToolOutputText:
            return ToolOutputText(text="Approved.")  # It arrives as a list, which no rejection's text can pass for.

        return [
            FunctionTool(spec.name, spec.description, {}, note, strict_json_schema=False, needs_approval=True)
            for spec in self.view.specs()
            if spec.requires_approval
        ]


class _Relay(Model):
    """Each of its turns runs the script as far as the next pause, or to its end."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    async def get_response(
        self, system_instructions: str | None, input: Any, *args: Any, **kwargs: Any
    ) -> ModelResponse:
        turn = _turn.get()
        earlier = [item for item in input if item.get("role") == "assistant"]
        replies = {item["call_id"]: item["output"] for item in input if item.get("type") == "function_call_output"}
        if earlier:
            last = json.loads(earlier[-1]["content"][0]["text"])
            asked = last["pending"] + last["upcoming"]
            approved = [call["id"] for call in asked if isinstance(replies.get(_id(call, len(earlier) - 1)), list)]
            denied = [call["id"] for call in asked if call["id"] not in approved]
            work = self._runner.resume(*pauses.opened(last), approve=approved, deny=denied, context=turn.context)
        else:
            work = self._runner.run(turn.code, turn.context, turn.conversation)
        answer = await steps.run_async(work)
        if not (pause := pauses.pause_of(answer.result)):
            turn.output = _output(answer, reasons=[reply for reply in replies.values() if isinstance(reply, str)])
            return ModelResponse([_message("The script has ended.", len(earlier))], Usage(), None)
        calls = [
            ResponseFunctionToolCall(
                type="function_call",
                call_id=_id(call, len(earlier)),
                name=call["name"],
                arguments=json.dumps(call["arguments"]),
            )
            for call in pause["pending"] + pause["upcoming"]
        ]
        return ModelResponse([_message(json.dumps(pause), len(earlier)), *calls], Usage(), None)

    def stream_response(self, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        raise NotImplementedError("the SDK streams an agent that is a tool only when it is given on_stream")


def _id(call: dict[str, Any], turn: int) -> str:
    """A call can be pending a second time with other arguments, and the first decision mustn't cover that."""
    return f"{call['id']}-{turn}"


def _message(text: str, turn: int) -> ResponseOutputMessage:
    content = ResponseOutputText(type="output_text", text=text, annotations=[])
    return ResponseOutputMessage(
        type="message", id=f"turn-{turn}", role="assistant", status="completed", content=[content]
    )


def _output(answer: Answer, reasons: list[str]) -> str | list[ToolOutputText | ToolOutputImage]:
    images, left_out = figures.for_model(answer.result.images)
    text = "\n\n".join([answer.text, *(f"A call was denied: {reason}" for reason in dict.fromkeys(reasons))]) + left_out
    urls = [f"data:image/png;base64,{base64.b64encode(png).decode()}" for png in images]
    return [ToolOutputText(text=text), *(ToolOutputImage(image_url=url) for url in urls)] if urls else text
