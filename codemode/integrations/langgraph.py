"""One call of the LangChain tool. In a graph with a checkpointer, a pause becomes an interrupt.

LangGraph runs a node again from its start when it resumes. So each outcome of the script is saved beside the
node's checkpoint, and read back on the next pass, in whichever process that is. LangGraph's own `@task` does
the same, but finds a result by the order of calls, which a ToolNode's parallel calls don't keep from pass to pass.
"""

import itertools
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar, TypedDict
from weakref import WeakKeyDictionary

from codemode._util.steps import Steps, Wait, either, off_loop
from codemode._util.text import jsonable
from codemode.errors import CodemodeError, StoreError
from codemode.integrations.runner import Answer, Runner
from codemode.result import ToolCall
from codemode.runs.resuming import Claim

# What LangGraph puts into a node's config. Outside a graph these are absent, and LangGraph isn't imported.
_CHECKPOINTER, _RUNTIME, _SCRATCHPAD = "__pregel_checkpointer", "__pregel_runtime", "__pregel_scratchpad"
_CHANNEL = "__codemode__"
_HOW_TO_ANSWER = 'resume with {"approve": [id, ...], "deny": [id, ...]}, naming listed calls, each in one list'
_CUT_OFF = (
    "ERROR: the graph stopped while this script ran, and its result is lost. It was not run again, "
    "since its calls may have taken effect. Check what they did before you repeat any."
)

Node = Mapping[str, Any]  # The `configurable` part of the config.


class Outcome(TypedDict):
    """Plain data, which every checkpointer can store. Later releases must be able to read it."""

    text: str
    failed: bool
    artifact: dict[str, Any]
    printed: list[str]  # At a pause: stdout and stderr so far.


def call(runner: Runner, claim: Claim | None, code: str, call_id: str | None, node: Node) -> Steps[Outcome]:
    """Run a script for a graph's node. With a checkpointer, a pause becomes an interrupt."""
    implied = runner.implied(getattr(node.get(_RUNTIME), "context", None))
    context = runner.context(node.get("codemode_context", implied))
    start = runner.run(code, context, node.get("thread_id"))
    if not hasattr(node.get(_CHECKPOINTER), "put_writes"):
        return _outcome((yield from start))
    from langgraph.errors import GraphInterrupt

    this_pass = _Pass.of(node)
    record = _Record(node, (node[_SCRATCHPAD].call_counter() if call_id is None else call_id, code))
    try:
        with this_pass.working():
            yield from record.load()
            used: list[object] = []  # The answers that this script has had.
            outcome = yield from record.once(0, start)
            while continuation := outcome["artifact"].get("continuation"):
                with this_pass.lock:  # interrupt() isn't safe for two threads of one node.
                    decision = _ask(node, code, outcome["artifact"], used)
                resumed = runner.resume(continuation, *outcome["printed"], context=context, claim=claim, **decision)
                outcome = yield from record.once(len(used), resumed)
            return outcome
    except GraphInterrupt as pause:
        end = partial(this_pass.end, pause)
        yield off_loop(end)
        raise


class _Pass:
    """The calls of one pass through a node. An async node ends at its first interrupt, and abandons the others."""

    _all: ClassVar["WeakKeyDictionary[Callable[..., Any], _Pass]"] = WeakKeyDictionary()
    _all_lock = threading.Lock()

    def __init__(self) -> None:
        self.lock = threading.Condition()
        self._working = 0
        self._pause: BaseException | None = None

    @classmethod
    def of(cls, node: Node) -> "_Pass":
        with cls._all_lock:  # The scratchpad lasts for one pass, as does this function, which can be a weak key.
            return cls._all.setdefault(node[_SCRATCHPAD].get_null_resume, cls())

    @contextmanager
    def working(self) -> Iterator[None]:
        with self.lock:
            if self._pause:  # Too late for this pass.
                raise type(self._pause)(*self._pause.args)
            self._working += 1
        try:
            yield
        finally:
            with self.lock:
                self._working -= 1
                self.lock.notify_all()

    def end(self, pause: BaseException) -> None:
        with self.lock:
            self.lock.wait_for(lambda: not self._working)
            self._pause = type(pause)(*pause.args)  # Without its traceback, which would keep the key alive.


class _Record:
    """What one call has done so far, as pending writes of the checkpoint that its node started from."""

    def __init__(self, node: Node, identity: tuple[object, str]) -> None:
        task = node["checkpoint_ns"]
        graph = task.rpartition("|")[0]
        place = {"thread_id": node["thread_id"], "checkpoint_ns": graph, "checkpoint_id": node["checkpoint_map"][graph]}
        self._checkpoint = {"configurable": place}
        self._saver = node[_CHECKPOINTER]
        self._identity = uuid.uuid5(uuid.NAMESPACE_OID, ascii((task, *identity)))
        self._saved: dict[str, Any] = {}

    def load(self) -> Steps[None]:
        stored = yield either(self._saver.get_tuple, self._saver.aget_tuple, self._checkpoint)
        writes = (stored and stored.pending_writes) or ()
        self._saved = {str(key): value for key, channel, value in writes if channel == _CHANNEL}

    def once(self, stage: int, work: Steps[Answer]) -> Steps[Outcome]:
        """The start is saved first, so that a script that was cut off is never run a second time."""
        if (saved := self._saved.get(self._key(stage))) is not None:
            return saved  # type: ignore[no-any-return]
        attempt = next(n for n in itertools.count() if self._key(stage, n, "failed") not in self._saved)
        if self._key(stage, attempt, "began") in self._saved:
            artifact = {"status": "crashed", "files": {}, "images": []}
            return {"text": _CUT_OFF, "failed": True, "artifact": artifact, "printed": []}
        yield self._save(True, stage, attempt, "began")
        try:
            outcome = _outcome((yield from work))
        except StoreError:  # Calls may have been made, so the script stays begun.
            raise
        except CodemodeError:  # The others are raised only when no tool was called.
            yield self._save(True, stage, attempt, "failed")
            raise
        yield self._save(outcome, stage)
        return outcome

    def _save(self, value: object, *key: object) -> Wait:
        writes = [(_CHANNEL, value)]
        return either(self._saver.put_writes, self._saver.aput_writes, self._checkpoint, writes, self._key(*key))

    def _key(self, *parts: object) -> str:
        return str(uuid.uuid5(self._identity, repr(parts)))


def _ask(node: Node, code: str, paused: dict[str, Any], used: list[object]) -> dict[str, list[str]]:
    """Interrupt until an answer names a listed call. Only ids count, so no answer can reach the wrong script."""
    from langgraph.errors import GraphInterrupt
    from langgraph.types import interrupt

    pending, upcoming = paused["pending"], paused.get("upcoming", [])  # The first release stored none.
    question = {"type": "codemode_approval", "code": code, "pending": pending, "upcoming": upcoming}
    ids = [call["id"] for call in pending + upcoming]
    while True:
        try:
            answers, pause = [interrupt(question)], None
        except GraphInterrupt as raised:  # Parallel calls share the node's answers: another may have drawn ours.
            answers, pause = node[_SCRATCHPAD].resume, raised
        for answer in answers:
            if not any(answer is earlier for earlier in used) and (decision := _decision(answer, ids)):
                used.append(answer)
                return decision
        if pause:
            raise pause
        question["hint"] = _HOW_TO_ANSWER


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
        artifact["upcoming"] = [_shown(call) for call in result.upcoming]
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
