"""A small agent, on OpenAI's Chat Completions API or any server that speaks it.

Set OPENAI_API_KEY, and OPENAI_BASE_URL and OPENAI_MODEL for another server. It needs the `llm` extra.
"""

import os
import sys

from openai import NotFoundError, OpenAI

from codemode import Codemode
from codemode.integrations.sdk import SdkTool

STOCK = {"bolt": 140, "nut": 12, "washer": 0}


def list_parts() -> list[str]:
    """The names of all parts."""
    return list(STOCK)


def in_stock(part: str) -> int:
    """How many of a part are in the warehouse."""
    return STOCK[part]


def solve(task: str, tool: SdkTool, max_turns: int = 10) -> str:
    openai, definitions = OpenAI(), [tool.definition("openai-chat")]
    model = os.environ.get("OPENAI_MODEL", "gpt-5-mini")
    messages = [{"role": "user", "content": task}]
    for _ in range(max_turns):
        try:
            reply = openai.chat.completions.create(model=model, messages=messages, tools=definitions)
        except NotFoundError:
            sys.exit(f"The server has no model {model!r}. Set OPENAI_MODEL to one that it has.")
        message = reply.choices[0].message
        if not message.tool_calls:
            return message.content
        messages += [message, *map(tool.answer, message.tool_calls)]
    sys.exit(f"No answer after {max_turns} turns.")


if __name__ == "__main__":
    with Codemode() as client:
        client.registry.register(list_parts)
        client.registry.register(in_stock)
        print(solve("Which parts have fewer than 20 in stock?", SdkTool(client)))
