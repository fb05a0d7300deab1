"""What a CodeAgent says to its model."""

import re
from collections.abc import Collection

from codemode._util.text import shorten
from codemode.agents.model import Messages
from codemode.client import Codemode, describe

CODE_ONLY = "Reply with the complete code in one fenced block, and nothing else."
GENERATE = "Write {language} code that does what the user asks. " + CODE_ONLY
REFACTOR = "Refactor the user's {language} code so that it is clearer and behaves as before. " + CODE_ONLY
FIX = "Find what is wrong with the user's {language} code, and fix the cause. Change nothing else. " + CODE_ONLY
REVIEW = (
    "Review the user's {language} code for faults, security risks, needless cost and unclear parts. "
    "Put the most serious first, and say for each where it is and how to mend it."
)
EXPLAIN = "Explain the user's {language} code in plain words: what it is for, and then how it works."
SOLVE = f"Write a Python script for the user's task. {CODE_ONLY} We pass it to a runner, which is described thus:"
_NO_NETWORK = " There is no network, and no subprocess."
_NO_FILES_KEPT = "no variable or file is kept."


def surroundings(client: Codemode, *, confined: bool, keeps_files: bool = False, knows_packages: bool = True) -> str:
    """What a script can do, and the client's tools."""
    text = describe(client)
    if not knows_packages:
        text = re.sub(r"\nIt can import the standard library.*", "", text, count=1)
    if keeps_files:
        text = text.replace(_NO_FILES_KEPT, "only the files in its working directory are kept.", 1)
    return text if confined else text.replace(" in a sandbox", "", 1).replace(_NO_NETWORK, "", 1)


def conversation(name: str, role: str, instructions: str | None, *request: str) -> Messages:
    """The opening messages: a system prompt, and the request's parts as paragraphs."""
    return [
        {"role": "system", "content": paragraphs(f"You are {name}, a careful programmer.", role, instructions)},
        {"role": "user", "content": paragraphs(*request)},
    ]


def paragraphs(*parts: str | None) -> str:
    """The parts that aren't empty, with blank lines between them."""
    return "\n\n".join(filter(None, parts))


def fenced(code: str, language: str = "python") -> str:
    """In a fence that nothing in the code can close."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", code)), default=0))
    return f"{fence}{language}\n{code}\n{fence}"


def listed(title: str, names: Collection[str]) -> str:
    """A titled line of quoted names, or nothing if there are none."""
    return f"{title}: {shorten(', '.join(map(repr, names)), 2000)}" if names else ""
