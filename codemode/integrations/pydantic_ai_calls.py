"""A pydantic-ai toolset's tools as a script's. Each call goes back through pydantic-ai, as a model's call would."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_ai import ApprovalRequired, CallDeferred, RunContext, ToolCallPart, ToolDefinition, ToolDenied, ToolReturn
from pydantic_ai.tool_manager import ToolManager
from pydantic_ai.toolsets import AbstractToolset, ApprovalRequiredToolset

from codemode.context import current_call
from codemode.registry.tools import ToolOptions, ToolSpec


@dataclass
class Calls:
    """One script's calls of wrapped tools. They pass pydantic-ai's own validation, hooks, limits and tracing."""

    ctx: RunContext[Any]
    manager: ToolManager[Any]
    guards: list[ApprovalRequiredToolset[Any]]
    turn: asyncio.Lock | None
    approved: list[str]  # The ids that a person approved at the last pause.
    content: list[Any] = field(default_factory=list)  # What the tools meant for the model's eyes.
    asked_about: set[str] = field(default_factory=set)
    under_way: int = 0

    @contextmanager
    def serving(self) -> Iterator[None]:
        """The specs of `spec_of` outlive a script. While this lasts, their calls come here."""
        token = _calls.set(self)
        try:
            yield
        finally:
            _calls.reset(token)

    def needs_approval(self, definition: ToolDefinition, arguments: dict[str, Any]) -> bool:
        """Once true it stays true, so a call that is noted here can only be made with approval."""
        call = repr((definition.name, arguments))
        if definition.kind == "unapproved" or any(self._stops(guard, definition, arguments) for guard in self.guards):
            self.asked_about.add(call)
        return call in self.asked_about

    async def make(self, name: str, arguments: dict[str, Any]) -> Any:
        """Call a wrapped tool, and give the part of its return that is for the script."""
        call = current_call()
        assert call
        approved = call.id in self.approved or repr((name, arguments)) in self.asked_about
        if limits := self.ctx.usage_limits:
            limits.check_before_tool_call(
                replace(self.ctx.usage, tool_calls=self.ctx.usage.tool_calls + self.under_way + 1)
            )
        self.under_way += 1
        try:
            async with self.turn or nullcontext():
                part = ToolCallPart(name, arguments, call.id)
                returned = await self.manager.handle_call(part, approved=approved, wrap_validation_errors=False)
        except (ApprovalRequired, CallDeferred):
            raise PermissionError("it asked to wait for a decision after it had begun, which a script can't") from None
        finally:
            self.under_way -= 1
        if isinstance(returned, ToolDenied):
            raise PermissionError(returned.message)
        if not isinstance(returned, ToolReturn):
            return returned
        self.content += [returned.content] if isinstance(returned.content, str) else returned.content or ()
        return returned.return_value

    def _stops(self, guard: ApprovalRequiredToolset[Any], definition: ToolDefinition, given: dict[str, Any]) -> bool:
        assert self.manager.tools
        try:
            arguments = self.manager.tools[definition.name].args_validator.validate_python(given)
            return guard.approval_required_func(replace(self.ctx, tool_name=definition.name), definition, arguments)
        except Exception:  # A guard that can't tell mustn't wave the call through.
            return True


_calls: ContextVar[Calls] = ContextVar("codemode.calls")


def can_be_lent(definition: ToolDefinition) -> bool:
    """External tools and output tools end the model's turn, and the model hasn't asked for a deferred one yet."""
    return definition.kind in ("function", "unapproved") and not definition.defer_loading


def guards_of(toolset: AbstractToolset[Any]) -> list[ApprovalRequiredToolset[Any]]:
    """The `approval_required()` wrappers on the outside. Beneath another wrapper, tools may go by other names."""
    return [toolset, *guards_of(toolset.wrapped)] if isinstance(toolset, ApprovalRequiredToolset) else []


def spec_of(definition: ToolDefinition, *, guarded: bool) -> ToolSpec:
    """A tool for the registry. `guarded` says that an `approval_required()` has a say in each call."""

    async def call(**arguments: Any) -> Any:
        return await _calls.get().make(definition.name, arguments)

    def needs_approval(arguments: dict[str, Any]) -> bool:
        return _calls.get().needs_approval(definition, arguments)

    options = ToolOptions(definition.name, definition.description, definition.parameters_json_schema)
    approval = needs_approval if guarded or definition.kind == "unapproved" else None
    return ToolSpec(call, replace(options, output_schema=definition.return_schema, requires_approval=approval))
