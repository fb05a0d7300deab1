"""Stubs look like a module, so models import them, or call them bare. Python's own error doesn't say what works."""

import re

from codemode.catalogue.literals import quoted
from codemode.registry.view import View
from codemode.result import ScriptError


def advice(error: ScriptError, view: View) -> str:
    """The form that would have worked, if the script failed in one of those ways. It names only visible tools."""
    if error.type == "ModuleNotFoundError" and error.message.startswith("No module named 'tools'"):
        return '`tools` is already a global. Import nothing, and write tools["name"](...).'
    if error.type == "NameError" and (undefined := re.match(r"name '(\w+)' is not defined", error.message)):
        for name in view.names():
            if undefined[1] in (name, *name.split(".", 1)):
                return f"Tools are called through `tools`, as in tools[{quoted(name)}](...)."
    return ""
