"""The check before a run: a tool call that is bound to fail is refused before any other call takes effect.

It is a courtesy to the model, and nothing depends on it: each call is validated again when it is made.
So whenever it is in doubt, or the code would cost too much to read, it lets the script run.
"""

import inspect
import math
import re
import unicodedata
from typing import Any

from codemode._util.source import syntax_tree
from codemode._util.text import shorten
from codemode.catalogue import schemas
from codemode.errors import ComponentNotFoundError
from codemode.precheck.calls import Arguments, WrittenCall
from codemode.precheck.certainty import EXITS, REFLECTION, Script
from codemode.registry.near import near_names
from codemode.registry.tools import ToolSpec
from codemode.registry.view import CONTINUE, META_TOOLS, View
from codemode.result import ScriptError

_MAX_CODE = 50_000
_AFFECTS_LATER_STEPS = re.compile(rf"\b(?:{'|'.join(sorted(EXITS | REFLECTION))}|import\s*\*|import\s+__main__)(?!\w)")
# Normalising an identifier takes time quadratic in a run of combining marks.
_COSTLY_TO_NORMALISE = re.compile(r"(?<![^\x00-\x7f])[^\x00-\x7f]{1000}")


class Precheck:
    """One for each run, or for all the steps of a session."""

    def __init__(self) -> None:
        self._steps = 0
        self._in_doubt = False  # An earlier step may have replaced `tools`, or defined a function that exits.

    def find_problem(self, code: str, view: View) -> ScriptError | None:
        """The error of the first call that is bound to fail, if there is one."""
        self._steps += 1
        if self._in_doubt or len(code) > _MAX_CODE or (not code.isascii() and _COSTLY_TO_NORMALISE.search(code)):
            self._in_doubt = True
            return None
        as_python_reads_it = unicodedata.normalize("NFKC", code)
        if "tools" not in as_python_reads_it:
            self._in_doubt = bool(_AFFECTS_LATER_STEPS.search(as_python_reads_it))
            return None
        try:
            return self._read(code, view)
        except SyntaxError:  # The executor reports it; or, if its Python is newer, runs the code.
            self._in_doubt = bool(re.search(r"\btools\b(?!\s*[\[.])", as_python_reads_it))
        except (ValueError, RecursionError, MemoryError):
            self._in_doubt = True
        return None

    def _read(self, code: str, view: View) -> ScriptError | None:
        tree = syntax_tree(code)
        script = Script(tree, first_step=self._steps == 1)
        if not script.tools_may_change:
            for call in script.certain_calls([*tree.body]):
                if problem := _problem_with(call, view):
                    return ScriptError("ToolError", shorten(problem, 2000), call.node.lineno)
        self._in_doubt = script.tools_may_change or script.first_exit < math.inf
        return None


def _problem_with(call: WrittenCall, view: View) -> str | None:
    if call.tool in META_TOOLS or (call.tool == CONTINUE and CONTINUE not in view):
        return None
    try:
        spec = view.spec(view.without_anew(call.tool)[0])
    except ComponentNotFoundError as error:
        return str(error)
    root = schemas.input_of(spec)
    schema = schemas.flattened(root, root)
    for arguments in call.arguments():
        if problem := _mismatch(spec, schema, arguments):
            return f"{call.tool}: invalid arguments: {problem}"
    return None


def _mismatch(spec: ToolSpec, schema: dict[str, Any], arguments: Arguments) -> str | None:
    try:
        parameters = spec.parameters
    except Exception:  # The call itself will say what is wrong with the tool.
        return None
    try:
        given = parameters.bind([None] * arguments.positional, dict.fromkeys(arguments.names))
    except TypeError as error:
        return str(error)
    known = schema["properties"]
    strangers = [name for name in given if name not in known]
    closed = schema.get("additionalProperties") is False and "patternProperties" not in schema
    missing = [name for name in dict.fromkeys(schema["required"]) if arguments.complete and name not in given]
    if not (missing or (closed and strangers)) or _takes_more_than_it_says(spec):
        return None
    problems = []
    for name in strangers[:5]:
        if near := near_names(name, [other for other in known if other not in given], 1):
            problems.append(f"unknown argument {name[:100]!r}; did you mean {near[0]!r}?")
            missing = [other for other in missing if other != near[0]]
        elif closed:
            problems.append(f"unknown argument {name[:100]!r}")
    problems += [f"missing argument {name!r}" for name in missing]
    return f"{'; '.join(problems)} (it takes {', '.join(known) or 'no arguments'})"


def _takes_more_than_it_says(spec: ToolSpec) -> bool:
    """A pydantic field may answer to names that its schema leaves out, and a model may fill in what is missing."""
    model: Any = spec.options.input_schema
    if isinstance(model, dict):
        return False
    if model is None:
        return "validation_alias" in str(inspect.signature(spec.function))
    decorators = model.__pydantic_decorators__
    validators = [*decorators.model_validators.values(), *decorators.root_validators.values()]
    rewrites = model.__pydantic_custom_init__ or any(validator.info.mode != "after" for validator in validators)
    return rewrites or any(field.validation_alias for field in model.model_fields.values())
