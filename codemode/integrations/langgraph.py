"""One call of the LangChain tool. In a graph with a checkpointer, a pause becomes an interrupt.

LangGraph runs a node again from its start when it resumes. So each outcome of the script is saved beside the
node's checkpoint, and read back on the next pass, in whichever process that is. LangGraph's own `@task` does
the same, but finds a result by the order of calls, which a ToolNode's parallel calls don't keep from pass to pass.
"""

import threading
import uuid
from collections.abc import Awaitable, Callable, Generator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypedDict

from codemode.core.rendering import jsonable
from codemode.core.resuming import Claim
from codemode.integrations.runner import Answer, Runner
from codemode.result import ToolCall

# What LangGraph puts into a node's config. Outside a graph these are absent, and LangGraph isn't imported.
_CHECKPOINTER, _RUNTIME, _SCRATCHPAD = "__pregel_checkpointer", "__pregel_runtime", "__pregel_scratchpad"
_CHANNEL = "__codemode__"
_HOW_TO_ANSWER = 'resume with {"approve": [id, ...], "deny": [id, ...]}, naming pending calls, each in one list'

_interrupting = threading.Lock()  # interrupt() isn't safe for two threads of one node.


class Outcome(TypedDict):
    """Plain data, which every checkpointer can store. Later releases must be able to read it."""

    text: str
    failed: bool
    artifact: dict[str, Any]
    printed: list[str]  # At a pause: stdout and stderr so far.


# The logic is written once, as a generator of things to wait for: each as a blocking and an async function.
_Wait = tuple[Callable[[], Any], Callable[[], Awaitable[Any]]]
_Steps = Generator[_Wait, Any, Outcome]


@dataclass
class Call:
    runner: Runner
    claim: Claim | None
    code: str
    call_id: str | None
    node: Mapping[str, Any]  # The `configurable` part of the config.

    def run(self) -> Outcome:
        steps, value = self._steps(), None
        try:
            while True:
                value = steps.send(value)[0]()
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    async def run_async(self) -> Outcome:
        steps, value = self._steps(), None
        try:
            while True:
                value = await steps.send(value)[1]()
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]

    def _steps(self) -> _Steps:
        runner, client, saver = self.runner, self.runner.client, self.node.get(_CHECKPOINTER)
        of_graph = getattr(self.node.get(_RUNTIME), "context", None)
        context = runner.context(self.node.get("codemode_context", of_graph))
        wait = _either(runner.run, runner.run_async, self.code, context, self.node.get("thread_id"))
        if not hasattr(saver, "put_writes"):
            return _outcome((yield wait))
        assert saver is not None

        task = self.node["checkpoint_ns"]
        graph = task.rpartition("|")[0]
        place = {"thread_id": self.node["thread_id"], "checkpoint_ns": graph}
        checkpoint = {"configurable": place | {"checkpoint_id": self.node["checkpoint_map"][graph]}}
        stored = yield _either(saver.get_tuple, saver.aget_tuple, checkpoint)
        saved = {key: value for key, channel, value in (stored and stored.pending_writes) or () if channel == _CHANNEL}
        call = self.call_id or self.node[_SCRATCHPAD].call_counter()
        used: list[Any] = []  # The answers that this script has had.
        printed: list[str] = []
        while True:
            key = str(uuid.uuid5(uuid.NAMESPACE_OID, repr((task, call, self.code, len(used)))))
            if key not in saved:
                done = yield wait
                saved[key] = _outcome(runner.resumed(done, *printed) if used else done)
                yield _either(saver.put_writes, saver.aput_writes, checkpoint, [(_CHANNEL, saved[key])], key)
            outcome: Outcome = saved[key]
            if (continuation := outcome["artifact"].get("continuation")) is None:
                return outcome
            printed = outcome["printed"]
            decision = self._ask(outcome["artifact"]["pending"], used)
            wait = _either(
                client.resume, client.resume_async, continuation, context=context, claim=self.claim, **decision
            )

    def _ask(self, pending: list[dict[str, Any]], used: list[Any]) -> dict[str, list[str]]:
        """Interrupt until an answer names a pending call. Only ids count, so no answer can reach the wrong script."""
        from langgraph.errors import GraphInterrupt
        from langgraph.types import interrupt

        question = {"type": "codemode_approval", "code": self.code, "pending": pending}
        ids = [call["id"] for call in pending]
        with _interrupting:
            while True:
                try:
                    answers, pause = [interrupt(question)], None
                except (
                    GraphInterrupt
                ) as raised:  # Parallel calls share the node's answers: another may have drawn ours.
                    answers, pause = self.node[_SCRATCHPAD].resume, raised
                for answer in answers:
                    if not any(answer is earlier for earlier in used) and (decision := _decision(answer, ids)):
                        used.append(answer)
                        return decision
                if pause:
                    raise pause
                question["hint"] = _HOW_TO_ANSWER


def _either(blocking: Callable[..., Any], not_blocking: Callable[..., Any], *args: Any, **kwargs: Any) -> _Wait:
    return partial(blocking, *args, **kwargs), partial(not_blocking, *args, **kwargs)


def _decision(answer: object, ids: list[str]) -> dict[str, list[str]] | None:
    if not isinstance(answer, Mapping):
        return None
    decision = {}
    for verdict in ("approve", "deny"):
        named = answer.get(verdict)
        decision[verdict] = [one for one in ids if one in (named if isinstance(named, list | tuple | set) else [named])]
    decided = decision["approve"] + decision["deny"]
    return decision if decided and len(decided) == len(set(decided)) else None


def _outcome(answer: Answer) -> Outcome:
    result = answer.result
    artifact: dict[str, Any] = {"status": str(result.status), "files": result.files, "images": result.images}
    if result.continuation is not None:
        artifact |= {"pending": [_shown(call) for call in result.pending], "continuation": result.continuation}
    printed = [result.stdout, result.stderr] if result.continuation else []
    return {"text": answer.text, "failed": answer.failed, "artifact": artifact, "printed": printed}


def _shown(call: ToolCall) -> dict[str, Any]:
    return {"id": call.id, "name": call.name, "arguments": _storable(jsonable(call.arguments))}


def _storable(value: Any) -> Any:
    """Checkpoints are MessagePack, whose integers end at 64 bits."""
    if isinstance(value, dict):
        return {key: _storable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_storable(item) for item in value]
    return str(value) if isinstance(value, int) and value.bit_length() > 63 else value
