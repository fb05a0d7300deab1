"""Codemode as an MCP server: `execute` and `search_tools`, in front of every tool of a client."""

from dataclasses import replace
from functools import partial
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from pydantic import BaseModel, Field, ValidationError

from codemode._util import steps, threads
from codemode._util.steps import Steps
from codemode._util.version import VERSION
from codemode.catalogue.search import search_text
from codemode.errors import CodemodeError, ContinuationError
from codemode.integrations.mcp import asking, content
from codemode.integrations.mcp.conversations import Conversations, ScriptInConversation
from codemode.integrations.runner import Answer, Runner, Script

_SEARCH = "Find the tools that scripts can call, by what they do. Returns their Python signatures, best first."
_NOBODY_TO_ASK = (
    "ERROR: a call needs a person's approval, and this MCP client can't ask for it through elicitation. "
    "The script has ended."
)


class _Search(BaseModel):
    query: str = Field(description="What you want to do, in a few words.")
    limit: int = Field(10, ge=1, le=100)


def build_server(runner: Runner, conversations: Conversations | None = None) -> Any:
    """The SDK's server, of either release. With `conversations`, each has a stored session."""
    script = ScriptInConversation if conversations else Script
    questions = asking.OpenQuestions(runner.client)

    async def list_tools() -> types.ListToolsResult:
        description = await threads.in_thread(lambda: runner.description)
        tools = [
            {"name": "execute", "description": description, "inputSchema": script.model_json_schema()},
            {
                "name": "search_tools",
                "description": _SEARCH,
                "inputSchema": _Search.model_json_schema(),
                "annotations": {"readOnlyHint": True},
            },
        ]
        return types.ListToolsResult.model_validate({"tools": tools})

    async def call_tool(request: Any, name: str, arguments: dict[str, Any] | None, params: Any = None) -> Any:
        try:
            if name == "execute":
                asked = script.model_validate(arguments or {})
                start = conversations.run(runner, asked) if conversations else runner.run(asked.code, None)
                return await _execute(runner, questions, request, asked.code, start, params)
            if name == "search_tools":
                search = _Search.model_validate(arguments or {})
                searching = partial(search_text, runner.client.registry.view, runner.client.config)
                return _result(await threads.in_thread(partial(searching, search.query, search.limit)))
            problem = f"no tool {name!r}; there are execute and search_tools, and scripts call the rest"
        except ValidationError as error:
            problem = "; ".join(f"{'.'.join(map(str, one['loc']))}: {one['msg']}" for one in error.errors())
        except CodemodeError as error:
            problem = str(error)
        return _result(f"ERROR: {problem}", failed=True)

    make: Any = partial(Server, "codemode", version=VERSION)
    if not hasattr(Server, "call_tool"):  # Release 2 takes handlers as arguments, and release 1 through decorators.
        return make(
            on_list_tools=lambda request, params: list_tools(),
            on_call_tool=lambda request, params: call_tool(request, params.name, params.arguments, params),
        )
    server = make()
    server.list_tools()(list_tools)
    server.call_tool(validate_input=False)(lambda name, arguments: call_tool(server.request_context, name, arguments))
    return server


async def _execute(
    runner: Runner, questions: asking.OpenQuestions, request: Any, code: str, start: Steps[Answer], params: Any
) -> Any:
    """Run a script. One that was paused for a question goes on when its request comes again with the answer."""
    if (state := getattr(params, "request_state", None)) is not None:
        answer = await questions.answered(state, code, params.input_responses, partial(_go_on, runner))
        if isinstance(answer, asking.Pause):
            return asking.input_required(answer)
    else:
        answer = await steps.run_async(start)
    while answer.result.continuation:
        pause = asking.Pause.of(code, answer)
        if asking.can_ask(request) and asking.asks_through_results(request):
            await questions.keep(pause)
            return asking.input_required(pause)
        if (approved := await asking.elicit(request, pause)) is None:
            blocks = content.beside_text(answer.result, failed=True)
            return _result(f"{_NOBODY_TO_ASK}\n\n{answer.text}", blocks, failed=True)
        answer = await _go_on(runner, pause, approved)
    return _result(answer.text, content.beside_text(answer.result, failed=answer.failed), failed=answer.failed)


async def _go_on(runner: Runner, pause: asking.Pause, approved: bool) -> Answer:
    approve, deny = (pause.call_ids, []) if approved else ([], pause.call_ids)
    resuming = runner.resume(pause.continuation, pause.stdout, pause.stderr, approve=approve, deny=deny)
    try:
        return replace(await steps.run_async(resuming), footer=pause.footer)
    except ContinuationError as error:  # Another process on the store may have taken the same reply.
        raise ContinuationError(f"{error}. Its calls may have taken effect, so check before you repeat them") from None


def _result(text: str, more: list[dict[str, Any]] | None = None, *, failed: bool = False) -> types.CallToolResult:
    blocks = [{"type": "text", "text": text}, *(more or ())]
    return types.CallToolResult.model_validate({"content": blocks, "isError": failed})
