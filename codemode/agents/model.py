"""Asking a language model, and taking code from its reply."""

import os
import re
from collections.abc import Awaitable, Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

from codemode._util import source, threads
from codemode._util.text import shorten
from codemode.errors import ConfigError, ModelError

if TYPE_CHECKING:
    from openai import OpenAI

Messages = list[dict[str, str]]
ModelFunction = Callable[[Messages], str | Awaitable[str]]

_DEFAULT_MODEL = "gpt-4o-mini"
_CHOOSE_A_MODEL = ". Models are retired; name a current one with llm=, --model or OPENAI_MODEL_NAME"
_REASONING = re.compile(r"\A\s*<think>.*?(</think>|\Z)", re.DOTALL)  # Some servers leave it in the reply.
_END_OF_REASONING = re.compile(r"^</think>[ \t\r]*$", re.MULTILINE)
_APOLOGY = re.compile(r"\s*(sorry[,. ]|I(['\u2019]m| am) (sorry|unable|not able)|I (can.?t|cannot|won.t)\b)", re.I)


class UnusableReplyError(ModelError):
    """Cut off, empty or without code. Asking again may help."""


class Model:
    """A language model: a name on an OpenAI-compatible endpoint, or the caller's function."""

    def __init__(self, llm: str | ModelFunction | None, base_url: str | None, api_key: str | None) -> None:
        if not (llm is None or isinstance(llm, str) or callable(llm)):
            raise ConfigError(f"llm must be a model's name or a function of messages, not {type(llm).__name__}")
        self._llm = llm
        self._base_url = base_url
        self._api_key = api_key

    @property
    def llm(self) -> str | ModelFunction:
        return self._llm or os.environ.get("OPENAI_MODEL_NAME") or _DEFAULT_MODEL

    def ask(self, messages: Messages, **options: Any) -> str:
        threads.stop_if_cancelled()
        if isinstance(llm := self.llm, str):
            reply = self._complete(messages, {"model": llm, **options})
        else:
            reply = threads.settle(llm([dict(message) for message in messages], **options))
        if not isinstance(reply, str | None):
            raise ModelError(f"the model's reply must be a string, not {type(reply).__name__}")
        reply = _without_reasoning(reply or "")
        if not reply.strip():
            raise UnusableReplyError("the model's reply is empty")
        return reply

    def ask_for_code(self, messages: Messages, language: str, earlier: str, /, **options: Any) -> str:
        """The bare code in the reply, which may also quote the `earlier` code. Raises if there is none."""
        reply = self.ask(messages, **options)
        code = source.find_code(reply, language, earlier)
        if _APOLOGY.match(reply) and (code is None or (language != "python" and code.strip() == reply.strip())):
            raise ModelError(f"the model refused: {_quoted(reply)}")
        if not (code and code.strip()):
            raise UnusableReplyError(f"the model's reply holds no {language} code: {_quoted(reply)}")
        return code.strip("\n").rstrip()

    def close(self) -> None:
        if client := vars(self).pop("_client", None):
            client.close()

    def _complete(self, messages: Any, options: dict[str, Any]) -> str | None:
        client = self._client
        import openai

        place = f"the model {options['model']!r} at {client.base_url.copy_with(userinfo=b'')}"
        try:
            completion = client.chat.completions.create(messages=messages, **options)
        except (openai.OpenAIError, ValueError) as error:
            is_gone = getattr(error, "status_code", None) in (404, 410) or "model_" in str(getattr(error, "code", ""))
            remedy = _CHOOSE_A_MODEL if is_gone else ""
            raise ModelError(f"{place} gave no reply: {shorten(str(error), 1000)}{remedy}") from error
        choice = (getattr(completion, "choices", None) or [None])[0]
        if choice is None or choice.message is None:
            raise ModelError(f"{place} didn't answer with a chat completion: {_quoted(str(completion))}")
        if choice.message.refusal or choice.finish_reason == "content_filter":
            raise ModelError(f"the model refused: {_quoted(choice.message.refusal or 'content_filter')}")
        if choice.finish_reason == "length":
            raise UnusableReplyError("the model's reply was cut off by the token limit; raise it, or ask for less")
        content: str | None = choice.message.content
        return content

    @cached_property
    def _client(self) -> "OpenAI":
        try:
            from openai import OpenAI
        except ImportError:
            raise ConfigError(
                "a model given by name needs the openai package: install codemode with its `llm` extra"
            ) from None
        base_url = self._base_url or os.environ.get("OPENAI_BASE_URL") or None
        api_key = self._api_key or os.environ.get("OPENAI_API_KEY")
        if not (api_key or base_url):
            raise ConfigError(
                "there is no model to ask: set OPENAI_API_KEY (or api_key=), "
                "or OPENAI_BASE_URL (or base_url=) for another OpenAI-compatible server"
            )
        return OpenAI(base_url=base_url, api_key=api_key or "none")  # The SDK wants a key; a local server doesn't.


def _without_reasoning(reply: str) -> str:
    """Where the chat template supplies the opening tag, the reply has only the closing one."""
    if reasoning := _REASONING.match(reply):
        return reply[reasoning.end() :]
    end = _END_OF_REASONING.search(reply)
    if end is None or reply.count("```", 0, end.start()) % 2 or source.parse(reply):  # It may be part of the code.
        return reply
    return reply[end.end() :]


def _quoted(text: str) -> str:
    return repr(shorten(text.strip(), 300))
