"""Run model-written Python in a kernel sandbox that calls your application's tools."""

from importlib import import_module
from typing import TYPE_CHECKING

from codemode._util.version import VERSION
from codemode.context import current_call, current_context
from codemode.errors import (
    CodemodeError,
    ComponentAlreadyExistsError,
    ComponentNotFoundError,
    ConfigError,
    ContinuationError,
    ExecutorAuthError,
    ExecutorConnectionError,
    ExecutorOverloadedError,
    InputError,
    LibraryError,
    ModelError,
    OutcomeUnknownError,
    PauseWithdrawnError,
    SandboxUnavailableError,
    SessionClosedError,
    StoreError,
)

if TYPE_CHECKING:
    from codemode.agents.agent import CodeAgent
    from codemode.agents.interpreter import CodeInterpreterTool as CodeInterpreterTool
    from codemode.agents.python import run_python
    from codemode.agents.settings import CodeConfig
    from codemode.agents.solving import Attempt, Solution
    from codemode.client import Codemode
    from codemode.config import ClientConfig
    from codemode.limits import Limits
    from codemode.registry.components import ComponentRegistry
    from codemode.registry.tools import tool
    from codemode.result import ExecutionResult, RunEvent, ScriptError, SessionStep, Status, ToolCall, Usage
    from codemode.session import Session

__version__ = VERSION
# CodeInterpreterTool is left out, since `import *` would then need CrewAI.
__all__ = [
    "Attempt",
    "ClientConfig",
    "CodeAgent",
    "CodeConfig",
    "Codemode",
    "CodemodeError",
    "ComponentAlreadyExistsError",
    "ComponentNotFoundError",
    "ComponentRegistry",
    "ConfigError",
    "ContinuationError",
    "ExecutionResult",
    "ExecutorAuthError",
    "ExecutorConnectionError",
    "ExecutorOverloadedError",
    "InputError",
    "LibraryError",
    "Limits",
    "ModelError",
    "OutcomeUnknownError",
    "PauseWithdrawnError",
    "RunEvent",
    "SandboxUnavailableError",
    "ScriptError",
    "Session",
    "SessionClosedError",
    "SessionStep",
    "Solution",
    "Status",
    "StoreError",
    "ToolCall",
    "Usage",
    "current_call",
    "current_context",
    "run_python",
    "tool",
]

# Loaded on use, so that importing the package costs next to nothing.
_MODULES = {
    "Attempt": "agents.solving",
    "ClientConfig": "config",
    "CodeAgent": "agents.agent",
    "CodeConfig": "agents.settings",
    "CodeInterpreterTool": "agents.interpreter",
    "Codemode": "client",
    "ComponentRegistry": "registry.components",
    "ExecutionResult": "result",
    "Limits": "limits",
    "RunEvent": "result",
    "ScriptError": "result",
    "Session": "session",
    "SessionStep": "result",
    "Solution": "agents.solving",
    "Status": "result",
    "ToolCall": "result",
    "Usage": "result",
    "run_python": "agents.python",
    "tool": "registry.tools",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'codemode' has no attribute {name!r}")
        return getattr(import_module(f"codemode.{_MODULES[name]}"), name)
