"""Everything between a run's Start and its first instruction: checks, a worker, and the uploads."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import TYPE_CHECKING

import grpc
from msgspec import msgpack

from executor_sidecar.frames import Job, Kind, frame, frames
from executor_sidecar.server.pool import preload_for
from executor_sidecar.server.refusals import RefusalError, invalid
from executor_sidecar.server.workspace import FilesError, Workspace
from executor_sidecar.server.zygotes import Worker
from executor_sidecar.wire import PIECE_BYTES, PROTOCOL
from executor_sidecar.wire import executor_pb2 as pb
from executor_sidecar.worker.plan import Special

if TYPE_CHECKING:
    from executor_sidecar.server.executor import Executor
    from executor_sidecar.settings.executor import ExecutorSettings

_LIMITS = ["max_output_bytes", "max_value_bytes", "max_files_bytes", "max_file_count", "max_tool_calls"]
_NO_NODE = (
    "the executor has no Node.js. Install it so that `node` is on the executor's PATH, "
    "or build the image with `codemode docker build --node`"
)


class Events(Iterator[pb.HostEvent]):
    """The host's events, whatever messages they came in."""

    def __init__(self, messages: Iterator[pb.HostMessage]) -> None:
        self._messages = messages
        self._at_hand: deque[pb.HostEvent] = deque()

    def __next__(self) -> pb.HostEvent:
        while not self._at_hand:
            self._at_hand.extend(next(self._messages).events)
        return self._at_hand.popleft()

    def replies_at_hand(self) -> Iterator[pb.Piece]:
        while self._at_hand and self._at_hand[0].HasField("reply"):
            yield self._at_hand.popleft().reply

    def expect(self) -> pb.HostEvent:
        if (event := next(self, None)) is None:
            raise invalid("the stream ended during an upload")
        return event

    def file_data(self, piece: pb.FilePiece, kind: str) -> Iterator[bytes]:
        """The bytes of the file or wheel that begins with `piece`."""
        yield piece.data
        while piece.more:
            piece = getattr(self.expect(), kind)
            yield piece.data


def check(executor: Executor, start: pb.Start) -> str | None:
    """Why a run is rejected unread, if it is. Raises if the host is at fault."""
    if start.protocol > PROTOCOL or start.language not in pb.Language.values():
        raise RefusalError(
            grpc.StatusCode.UNIMPLEMENTED,
            f"the client speaks protocol {start.protocol} and this executor {PROTOCOL}; upgrade the executor",
        )
    if any(not name or "=" in name or "\0" in name + value for name, value in start.env.items()):
        raise invalid("a name in env is empty or holds '=', or a name or value holds a NUL")
    if len(start.code) > (limit := executor.settings.max_code_length):
        return f"the code is {len(start.code):,} characters; the limit is {limit:,} (max_code_length)"
    return _NO_NODE if start.language == pb.JAVASCRIPT and not executor.pool.node else None


def agree_limits(settings: ExecutorSettings, asked: pb.Limits) -> pb.Limits:
    ours = {name: getattr(settings, name) for name in _LIMITS}
    return pb.Limits(**{name: min(limit, getattr(asked, name) or limit) for name, limit in ours.items()})


def take_worker(
    executor: Executor, start: pb.Start, events: Events, send: Callable[[pb.ExecutorMessage], None], scope: ExitStack
) -> Worker:
    if start.language == pb.JAVASCRIPT:
        return executor.pool.take(special=executor.pool.rights_for_node())
    if not start.wheels:
        return executor.pool.take(preload_for(start.code))

    cache = executor.libraries
    digests = [wheel.sha256 for wheel in start.wheels]
    scope.enter_context(cache.in_use(digests))
    wanted = [digest for digest in digests if not cache.has(digest)]
    send(pb.ExecutorMessage(events=[pb.ExecutorEvent(wheels_wanted=pb.WheelsWanted(sha256=wanted))]))
    for digest in wanted:
        cache.add(digest, events.file_data(events.expect().wheel, "wheel"))
    # A zygote that has loaded one version of a package can't serve a run that brings another.
    preload = () if cache.replaces_installed(start.wheels) else preload_for(start.code)
    return executor.pool.take(preload, Special(libraries=[cache.path(digest) for digest in digests]))


def receive_uploads(start: pb.Start, limits: pb.Limits, events: Events, workspace: Workspace, timeout: float) -> bytes:
    """Write the run's files, and return the frames that start it."""
    prelude = []
    prelude_size = file_count = files_size = 0

    def counted(chunks: Iterator[bytes]) -> Iterator[bytes]:
        nonlocal files_size
        for chunk in chunks:
            if (files_size := files_size + len(chunk)) > limits.max_files_bytes:
                raise invalid(f"files are past the limit of {limits.max_files_bytes:,} bytes (max_files_bytes)")
            yield chunk

    while (kind := (event := events.expect()).WhichOneof("kind")) != "go":
        if kind == "file":
            if (file_count := file_count + 1) > limits.max_file_count:
                raise invalid(f"there are more than {limits.max_file_count:,} files (max_file_count)")
            try:
                workspace.write(event.file.name, counted(events.file_data(event.file, "file")))
            except FilesError as error:
                raise invalid(str(error)) from None
        elif kind in ("inputs", "clock"):
            piece = getattr(event, kind)
            prelude_size += len(piece.data) + 1
            if prelude_size > limits.max_value_bytes + (32 * PIECE_BYTES if kind == "clock" else 1024):
                raise invalid(f"inputs are past the limit of {limits.max_value_bytes:,} bytes (max_value_bytes)")
            prelude.append(frame(Kind[kind.upper()], piece.data, more=piece.more))

    job = Job(
        code=start.code,
        language=pb.Language.Name(start.language),
        env=dict(start.env),
        seed=start.seed or os.urandom(32),
        session=start.session,
        max_value_bytes=limits.max_value_bytes,
        max_tool_calls=limits.max_tool_calls,
        timeout=timeout,
    )
    return b"".join([*prelude, *frames(Kind.JOB, msgpack.encode(job))])
