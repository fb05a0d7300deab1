"""Which stored session an MCP request belongs to.

The protocol has no conversation that outlasts a connection. So the server makes up a name for each, which can't be
guessed, and the model sends it back. Any process on the same store can then go on with it.
"""

import hashlib
import secrets
from dataclasses import replace

from pydantic import Field

from codemode._util.steps import Steps
from codemode.errors import InputError
from codemode.integrations.runner import Answer, Runner, Script

_RANDOM_DIGITS, _CHECK_DIGITS = 32, 8


class ScriptInConversation(Script):
    conversation: str = Field("", description="The one that an earlier answer named. Leave it out the first time.")


class Conversations:
    """With `one_client`, as over stdio, requests that name no conversation share one."""

    def __init__(self, *, one_client: bool) -> None:
        self._default = _new_name() if one_client else None

    def run(self, runner: Runner, script: Script) -> Steps[Answer]:
        """Run a script in its conversation, and tell the model that one's name unless it gave it."""
        given = getattr(script, "conversation", "").strip()
        # Two models might make up the same name, and would then share their variables.
        if given and given != _with_check(given[:_RANDOM_DIGITS]):
            raise InputError(
                "this server gave out no such conversation. Copy it from an earlier answer, or leave it out"
            )
        name = given or self._default or _new_name()
        answer = yield from runner.run(script.code, None, name)
        footer = f'To keep these variables and files, pass conversation="{name}" with each later script.'
        return answer if given else replace(answer, footer=footer)


def _new_name() -> str:
    return _with_check(secrets.token_hex(_RANDOM_DIGITS // 2))


def _with_check(digits: str) -> str:
    return digits + hashlib.sha256(ascii(digits).encode()).hexdigest()[:_CHECK_DIGITS]
