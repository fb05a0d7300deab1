"""Early, clear refusals of code that can't work in the sandbox. Nothing depends on them for safety."""

import ast
from fnmatch import fnmatchcase

from executor_sidecar.worker.plan import Plan

_ADVICE = "The sandbox has no network and starts no processes; call the host's functions through `tools`."
_IMPORTERS = ("__import__", "importlib.import_module")


class RejectedError(Exception):
    def __init__(self, line: int, message: str) -> None:
        super().__init__(message)
        self.line = line


class Validator:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._aliases: dict[str, str] = {}  # Local name to dotted origin, kept across a session's steps.
        self._blocks_a_builtin = any("." not in pattern for pattern in plan.blocked_calls)

    def check(self, tree: ast.Module, source: str) -> None:
        """Raise RejectedError for the first blocked import or call."""
        if source.isascii() and not ("import" in source or self._aliases or self._blocks_a_builtin):
            return  # No name in it can lead to a module, and the walk costs more than compiling does.
        nodes = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom | ast.Call)]
        for node in sorted(nodes, key=lambda node: node.lineno):
            match node:
                case ast.Import(names=names):
                    for alias in names:
                        self._check_import(alias.name, node.lineno)
                        package = alias.name.partition(".")[0]
                        self._aliases[alias.asname or package] = alias.name if alias.asname else package
                case ast.ImportFrom(module=str(module), names=names, level=0):
                    for alias in names:
                        self._check_import(origin := f"{module}.{alias.name}", node.lineno)
                        self._check_call(origin, node.lineno)
                        self._aliases[alias.asname or alias.name] = origin
                case ast.Call(func=function, args=arguments) if origin := self._origin(function):
                    self._check_call(origin, node.lineno)
                    if origin in _IMPORTERS and arguments and isinstance(arguments[0], ast.Constant):
                        self._check_import(str(arguments[0].value), node.lineno)

    def _origin(self, node: ast.expr) -> str:
        """The dotted name of an imported or built-in function; empty for anything else."""
        attributes = []
        while isinstance(node, ast.Attribute):
            attributes.append(node.attr)
            node = node.value
        if not isinstance(node, ast.Name) or (attributes and node.id not in self._aliases):
            return ""
        return ".".join([self._aliases.get(node.id, node.id), *reversed(attributes)])

    def _check_import(self, name: str, line: int) -> None:
        for blocked in self._plan.blocked_imports:
            if _within(name, blocked):
                raise RejectedError(line, f"importing '{blocked}' is not allowed. {_ADVICE}")
        allowed = self._plan.allowed_imports
        if allowed is not None and not any(_within(name, module) for module in [*allowed, "__future__"]):
            choices = ", ".join(allowed) or "no modules"
            raise RejectedError(line, f"importing '{name}' is not allowed. Use `tools`, and {choices}.")

    def _check_call(self, name: str, line: int) -> None:
        if any(fnmatchcase(name, pattern) for pattern in self._plan.blocked_calls):
            raise RejectedError(line, f"'{name}' is not allowed. {_ADVICE}")


def _within(name: str, module: str) -> bool:
    return name == module or name.startswith(module + ".")
