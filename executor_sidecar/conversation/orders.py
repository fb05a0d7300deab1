"""What a desk and its supervisor tell each other. A desk numbers the runs, and a supervisor the workers.

An ordinary run needs no answer: the desk has a spare at hand and says Ask, Begin and End.
"""

from typing import Any, Literal

from msgspec import Struct

from executor_sidecar.conversation.refusals import Code
from executor_sidecar.frames import Outcome, Pid
from executor_sidecar.wire.messages import Description, Limits, Wheel

Preload = Literal["", "frames", "plots", "science"]  # What a zygote has imported.


class Message(Struct, tag=True, array_like=True):
    """The base of both directions."""


class Claim(Struct, eq=False, array_like=True):
    """A run's claim to a slot and, with `opens_session`, to a session's place. Its limits are the agreed ones."""

    tenant: str = ""
    depth: int = 0
    limits: Limits = Limits()
    opens_session: bool = False
    stored: bool = False


class Setup(Struct):
    """An embedded supervisor's first message. Orders follow it, in lists."""

    settings: dict[str, Any]
    directory: str
    parent: int
    confined: bool


class Ask(Message):
    """Asks for a slot. With `taken` it only reports one, which Leeway allowed.

    `worker` is the session's, if it has one. A run that needs Node.js or wheels is granted a worker of its own.
    """

    run: int
    claim: Claim
    taken: bool
    correlation_id: str
    worker: int
    preload: Preload
    node: bool
    wheels: list[Wheel]


class Begin(Message):
    """The run has this worker. `last` says that it was the last spare at hand."""

    run: int
    worker: int
    last: bool


class Due(Message):
    """When the run's time is up, by the monotonic clock, and how long it may then take to unwind."""

    run: int
    deadline: float
    session: bool


class End(Message):
    """The run is over, or no longer waits. With `keep`, its worker stays for the session's next step."""

    run: int
    status: str
    keep: bool


class Release(Message):
    """The desk has no more use for a worker that has no run."""

    worker: int


class Want(Message):
    """Asks for a supply of such spares."""

    preload: Preload


class AskExit(Message):
    """The run's worker has hung up. Asks why."""

    run: int


class Describe(Message):
    """Asks for a Described."""


Order = Ask | Begin | Due | End | Release | Want | AskExit | Describe


class Leeway(Message):
    """The desk may take slots unasked while it has no more runs than this. The first says that all is ready."""

    runs: int


class Handover(Message):
    """A worker. Its link, stdout and stderr travel with this. `run` is 0 for a spare, else the run that it grants."""

    worker: int
    pid: Pid
    work: str
    max_data_bytes: int
    preload: Preload
    run: int


class Granted(Message):
    """The run has its slot."""

    run: int


class Refused(Message):
    """The run gets no slot or worker, or has lost it. With `run` 0 the executor can't serve at all."""

    run: int
    code: Code
    reason: str


class Barren(Message):
    """No such spare can be forked for now. Want tries again."""

    preload: Preload
    reason: str


class Dropped(Message):
    """An idle session's worker has been ended."""

    worker: int
    reason: str


class Exited(Message):
    """Answers AskExit, with the watchdog's verdict or else the exit code, which is None while the worker lives."""

    run: int
    verdict: Outcome | None
    code: int | None = None
    oom_killer_ran: bool = False
    peak_memory_bytes: int = 0


class Described(Message):
    """Answers Describe."""

    description: Description
    can_start: bool


class Heartbeat(Message):
    """Comes each second while any run is under way or waits."""


Notice = Leeway | Handover | Granted | Refused | Barren | Dropped | Exited | Described | Heartbeat
