"""Codemode as a pydantic-ai toolset."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter
from typing_extensions import TypedDict

from codemode._util import steps
from codemode._util.extras import needing
from codemode._util.names import listed
from codemode.client import Codemode
from codemode.errors import InputError
from codemode.integrations import figures, pauses
from codemode.integrations.lending import Loan, check_options
from codemode.integrations.runner import Answer, Runner, Script
from codemode.registry.tools import ToolSpec
from codemode.result import ExecutionResult

with needing("pydantic_ai"):
    from pydantic_ai import ApprovalRequired, BinaryContent, RunContext, ToolDefinition, ToolReturn, UserError
    from pydantic_ai.exceptions import ToolFailed
    from pydantic_ai.tool_manager import ToolManager
    from pydantic_ai.toolsets import AbstractToolset, CombinedToolset, ToolsetTool, WrapperToolset

    from codemode.integrations.pydantic_ai_calls import Calls, can_be_lent, guards_of, spec_of

__all__ = ["CodemodeToolset"]

_LOANS_REMEMBERED = 1000
_IF_DENIED = "If a script is denied, the calls that it made before it needed approval have still taken effect."
_NO_PAUSE = (
    "a paused script goes on from its metadata, and starting it again would repeat its calls; "
    "answer with requests.build_results(approvals=..., metadata=requests.metadata)"
)
_OTHER_CODE = (
    "this call's code isn't that of the paused script in its metadata. "
    "A script that has begun can't take override_args; approve or deny its calls as they are"
)


class _Arguments(TypedDict):
    code: str


_VALIDATOR: Any = TypeAdapter(_Arguments).validator
_SCHEMA = Script.model_json_schema()


@dataclass(init=False, eq=False)
class CodemodeToolset(WrapperToolset[Any]):
    """One tool, with the argument `code`. Its scripts call the client's tools, and those of `wrapped`.

    The options are those of `Codemode.as_crewai_tool`; `tool_filter` is for the client's tools. Without a `context`,
    they get the view's, or else the run's `deps`. Sessions are kept by `conversation_id`. A pause is a deferred call.
    """

    client: Codemode
    _shared: "_Shared" = field(repr=False)  # pydantic-ai copies a toolset for each run, field by field.

    def __init__(
        self,
        client: Codemode,
        wrapped: AbstractToolset[Any] | None = None,
        *,
        tool_filter: Iterable[str] | None = None,
        name: str = "execute",
        context: Any = None,
        session: bool = False,
        timeout: float | None = None,
        on_result: Callable[[ExecutionResult], object] | None = None,
        _shared: "_Shared | None" = None,
    ) -> None:
        names = check_options(client, tool_filter, timeout)
        if not isinstance(wrapped, AbstractToolset | None):
            raise InputError(f"wrapped is one toolset, such as FunctionToolset(tools), not {type(wrapped).__name__}")
        self.client = client
        self.wrapped = CombinedToolset([]) if wrapped is None else wrapped
        self._shared = _shared or _Shared(
            Runner(client, names, name, context, session, timeout, on_result), names, session
        )

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        """The one tool, and those of `wrapped` that a script can't call: they are external, or not loaded yet."""
        tools = await self.wrapped.get_tools(ctx)
        lent = {name: tool for name, tool in tools.items() if can_be_lent(tool.tool_def)}
        runner = self._shared.runner_for(ctx, [tool.tool_def for tool in lent.values()], guards_of(self.wrapped))
        if runner.name in tools.keys() - lent.keys():
            raise UserError(f"the wrapped toolset has a tool {runner.name!r}; give CodemodeToolset another name=")
        may_pause = any(spec.requires_approval for spec in runner.tools.specs())
        definition = ToolDefinition(
            name=runner.name,
            description=f"{runner.description}\n\n{_IF_DENIED}" if may_pause else runner.description,
            parameters_json_schema=_SCHEMA,
            sequential=any(tool.tool_def.sequential for tool in lent.values()),
        )
        ours = _ScriptTool(
            toolset=self,
            tool_def=definition,
            max_retries=ctx.max_retries,
            args_validator=_VALIDATOR,
            runner=runner,
            lent=lent,
            may_pause=may_pause,
        )
        return {name: tool for name, tool in tools.items() if name not in lent} | {runner.name: ours}

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        """Run a script, or go on with one that was approved. A failure doesn't use up the agent's retries."""
        if not isinstance(tool, _ScriptTool):
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        runner, stored = tool.runner, ctx.tool_call_metadata
        context = runner.context(runner.implied(ctx.deps))
        approved: list[str] = []
        if isinstance(stored, Mapping) and "continuation" in stored:
            if stored.get("code") != tool_args["code"]:
                raise UserError(_OTHER_CODE)
            approved, denied = _decisions(stored)
            work = runner.resume(*pauses.opened(stored), approve=approved, deny=denied, context=context)
        elif ctx.tool_call_approved and tool.may_pause:
            raise UserError(_NO_PAUSE)
        else:
            work = runner.run(tool_args["code"], context, ctx.conversation_id)
        manager = ToolManager(self.wrapped, ctx.root_capability, ctx, tool.lent)
        turn = asyncio.Lock() if tool.tool_def.sequential else None
        calls = Calls(ctx, manager, guards_of(self.wrapped), turn, approved)
        with calls.serving():
            return _reply(await steps.run_async(work), tool_args["code"], calls.content)


@dataclass(kw_only=True)
class _ScriptTool(ToolsetTool[Any]):
    runner: Runner
    lent: dict[str, ToolsetTool[Any]]
    may_pause: bool


@dataclass
class _Shared:
    """Each run may be offered other tools. A session keeps one loan, and other runs share one where theirs agree."""

    runner: Runner
    tool_filter: list[str] | None
    keeps_sessions: bool
    loans: dict[object, tuple[Loan, str, list[ToolSpec]]] = field(default_factory=dict)  # The least recent first.

    def runner_for(self, ctx: RunContext[Any], definitions: list[ToolDefinition], guards: list[Any]) -> Runner:
        offer = repr((definitions, bool(guards)))
        context = self.runner.context(self.runner.implied(ctx.deps))
        key = self.runner.session_key(context, str(ctx.conversation_id)) if self.keeps_sessions else offer
        known = self.loans.pop(key, None)
        loan, offered, specs = known or (Loan(self.runner.client, self.tool_filter), "", [])
        if offer != offered:
            specs = [spec_of(definition, guarded=bool(guards)) for definition in definitions]
        loan.lend(specs)
        self.loans[key] = (loan, offer, specs)
        if len(self.loans) > _LOANS_REMEMBERED:
            self.loans.pop(next(iter(self.loans)), None)
        return self.runner.on(loan.client)


def _decisions(pause: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    """The ids to approve and to deny. An upcoming call must be named, since an application may never have shown it."""
    denied = listed(pause.get("deny", ()), "deny")
    pending = [call["id"] for call in pause["pending"] if call["id"] not in denied]
    return list(dict.fromkeys(pending + listed(pause.get("approve", ()), "approve"))), denied


def _reply(answer: Answer, code: str, content: list[Any]) -> ToolReturn[Any]:
    if pause := pauses.pause_of(answer.result):
        raise ApprovalRequired({**pause, "code": code})
    images, left_out = figures.for_model(answer.result.images, in_an_error=answer.failed)
    text = answer.text + left_out
    if answer.failed:
        raise ToolFailed(text)
    shown = [BinaryContent(png, media_type="image/png") for png in images]
    return ToolReturn([text, *shown] if shown else text, content=content or None)
