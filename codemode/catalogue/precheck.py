from codemode.registry import ComponentRegistry
from codemode.result import ScriptError


class Precheck:
    def find_problem(self, code: str, view: ComponentRegistry) -> ScriptError | None:
        return None
