"""What the run machine is given, and what it asks its driver to do."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from codemode.calls.call import Call, Job, Report
from codemode.config import ClientConfig
from codemode.errors import CodemodeError
from codemode.record.request import Request
from codemode.registry.view import View
from codemode.result import ExecutionResult
from codemode.transport.link import LinkEvent
from executor_sidecar.wire.messages import HostMessage, Limits, Wheel

Repeat = Literal["hurried", "at its first pace"]


@dataclass
class Plan:
    """All that is settled before a run begins."""

    config: ClientConfig
    request: Request
    view: View
    limits: Limits
    wheels: list[Wheel] = field(default_factory=list)
    depth: int = 0
    decisions: Mapping[str, bool] = field(default_factory=dict)  # By call id, for a resumed run.
    has_approver: bool = False
    shows_output: bool = False
    looks_ahead: bool = False  # The script runs on past a pause, and gets stand-ins for results.
    in_session: bool = False
    has_state: bool = False  # The session's worker holds earlier steps, so no other worker can stand in for it.
    stored: bool = False  # The session can be rebuilt from the store, so its step may pause.
    repeat: Repeat | None = None  # The step has ended before, and is run again to rebuild its session.


class Cancel:
    """The caller no longer wants the run."""


class Connect:
    """Get a link to a worker. The messages that follow go to it."""


@dataclass
class Show:
    """Pass output to the caller."""

    stream: str
    text: str


@dataclass
class Retrying:
    """The executor was lost, and the run will be tried again."""

    error: CodemodeError


@dataclass(slots=True)
class Settled:
    """A call has its outcome, or is pending. `invoked` says whether it got as far as the middleware."""

    call: Call
    invoked: bool


@dataclass
class End:
    """The run is over. It has an error in place of a result only if no tool was called."""

    outcome: ExecutionResult | CodemodeError
    link_is_sound: bool = False  # It may carry another run.
    session_lost: str | None = None  # Why the session's state is gone.


Event = LinkEvent | Report | Cancel
Command = HostMessage | Job | Connect | Show | Retrying | Settled | End


class ProtocolError(Exception):
    """The other side sent what no honest worker would."""
