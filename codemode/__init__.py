"""Run model-written Python in a kernel sandbox that calls your application's tools."""

from importlib import import_module
from typing import TYPE_CHECKING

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
    SandboxUnavailableError,
    SessionClosedError,
)

if TYPE_CHECKING:
    from codemode.client import Codemode
    from codemode.config import ClientConfig
    from codemode.registry import ComponentRegistry
    from codemode.result import ExecutionResult, ScriptError, Status, ToolCall
    from codemode.session import Session
    from codemode.tools import tool

__version__ = "0.1.0"
__all__ = [
    "ClientConfig",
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
    "SandboxUnavailableError",
    "ScriptError",
    "Session",
    "SessionClosedError",
    "Status",
    "ToolCall",
    "current_call",
    "current_context",
    "tool",
]

# Loaded on use, so that importing the package costs next to nothing.
_MODULES = {
    "ClientConfig": "config",
    "Codemode": "client",
    "ComponentRegistry": "registry",
    "ExecutionResult": "result",
    "ScriptError": "result",
    "Session": "session",
    "Status": "result",
    "ToolCall": "result",
    "tool": "tools",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'codemode' has no attribute {name!r}")
        return getattr(import_module(f"codemode.{_MODULES[name]}"), name)
