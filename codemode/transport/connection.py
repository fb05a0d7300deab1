"""A client's link to its executor: made on first use, made anew after a failure, shared by all its runs."""

from __future__ import annotations

import os
import threading
import time
from typing import TYPE_CHECKING, Any

from codemode._util.addresses import Address
from codemode.config import ClientConfig
from codemode.errors import CodemodeError, ConfigError, ExecutorAuthError, ExecutorConnectionError
from codemode.transport.embedded import EmbeddedExecutor
from executor_sidecar.wire import HEARTBEAT_SECONDS, SERVICE

# gRPC is imported late: an embedded executor starts while it loads, and a client that a
# pre-forking server has made but not used leaves it untouched.
if TYPE_CHECKING:
    import grpc

    from codemode.transport.stream import Stream, StreamLostError
    from executor_sidecar.wire import executor_pb2 as pb

# Keeping a stream open saves time, but ties runs to one replica.
_RUNS_A_REMOTE_STREAM = 8
_REMOTE_STREAM_SECONDS = 5
_MAX_IDLE_STREAMS = 16

_grpc_user: int | None = None  # The process in which a channel was first opened.


class Connection:
    def __init__(self, config: ClientConfig, *, embedded: bool, confined: bool = True) -> None:
        if embedded and config.require_remote:
            raise ConfigError("require_remote forbids the embedded executor; set executor_url and use from_env()")
        self._config = config
        self._remote = None if embedded else Address.parse(config.executor_url or "")
        self._confined = confined
        self.name = "the embedded executor" if embedded else f"the executor at {config.executor_url}"
        key = None if embedded else config.executor_api_key
        self._metadata = [("authorization", f"Bearer {key.get_secret_value()}")] if key else []
        self._lock = threading.Lock()
        self._embedded: EmbeddedExecutor | None = None
        self._channel: grpc.Channel | None = None
        self._stub: Any = None
        self._idle: list[Stream] = []
        self._streams: set[Stream] = set()
        self._closed = threading.Event()
        self._watched = False

    @property
    def is_open(self) -> bool:
        return self._channel is not None

    def stream(self, *, fresh: bool = False) -> Stream:
        refuse_after_fork()
        with self._lock:
            while self._idle and not fresh:
                if self._is_reusable(stream := self._idle.pop()):
                    return stream
                stream.close()
            self._connect()
            from codemode.transport.stream import Stream

            stream = Stream(self._stub.Run, self._metadata)
            self._streams.add(stream)
            return stream

    def put_back(self, stream: Stream) -> None:
        stream.runs += 1
        if self._is_reusable(stream) and len(self._idle) < _MAX_IDLE_STREAMS:
            self._idle.append(stream)
        else:
            stream.close()

    def describe(self, timeout: float | None = None) -> pb.Description:
        """Ask the executor about itself, once. Raises what a run would."""
        refuse_after_fork()
        with self._lock:
            self._start_embedded()
        import grpc

        from codemode.transport.stream import StreamLostError
        from executor_sidecar.wire import executor_pb2 as pb

        try:
            with self._lock:
                self._connect()
                describe = self._stub.Describe
            timeout = timeout or self._config.executor_timeout
            answer: pb.Description = describe(pb.DescribeRequest(), timeout=timeout, metadata=self._metadata)
            return answer
        except grpc.RpcError as error:
            raise self.failed(StreamLostError(error.code(), error.details() or "")) from None
        except StreamLostError as loss:
            raise self.failed(loss) from None

    def is_serving(self) -> bool:
        """Whether the executor accepts this client, and isn't draining."""
        try:
            self.describe()
        except CodemodeError:
            return False
        import grpc
        from grpc_health.v1 import health_pb2, health_pb2_grpc

        try:
            check = health_pb2_grpc.HealthStub(self._channel).Check  # type: ignore[arg-type,attr-defined]
            answer = check(health_pb2.HealthCheckRequest(service=SERVICE), timeout=self._config.executor_timeout)
        except grpc.RpcError:
            return False
        return bool(answer.status == health_pb2.HealthCheckResponse.SERVING)

    def start(self) -> None:
        """Have an embedded executor on its way before gRPC is imported."""
        refuse_after_fork()
        if self._channel is None:
            with self._lock:
                self._start_embedded()

    def failed(self, loss: StreamLostError) -> CodemodeError:
        """Note a failure, and return the error that explains it."""
        from codemode.transport.channel import explain

        error = explain(loss, self.name, self._config if self._remote else None)
        if type(error) in (ExecutorConnectionError, ExecutorAuthError):
            with self._lock:  # The next run dials at once. Streams on the old channel keep it alive.
                self._channel = None
        return error

    def close(self) -> None:
        if _grpc_user not in (None, os.getpid()):
            return
        with self._lock:
            self._closed.set()
            for stream in self._streams:
                stream.close(CodemodeError("the client was closed"))
            self._streams.clear()
            self._idle.clear()
            if self._channel:
                self._channel.close()
            if self._embedded:
                self._embedded.close()
            self._channel = self._stub = self._embedded = None

    def _is_reusable(self, stream: Stream) -> bool:
        if stream.closed or self._remote is None:
            return not stream.closed
        young = time.monotonic() - stream.opened < _REMOTE_STREAM_SECONDS
        return young and stream.runs < _RUNS_A_REMOTE_STREAM and len(self._remote.hosts) <= 1

    def _start_embedded(self) -> None:
        if self._closed.is_set():
            raise CodemodeError("the client was closed")
        if self._remote or (self._embedded and self._embedded.alive()):
            return
        if self._embedded:
            self._embedded.close()
        self._channel = None
        self._embedded = EmbeddedExecutor(self._config, confined=self._confined)

    def _connect(self) -> None:
        global _grpc_user
        self._start_embedded()
        if self._channel:
            return
        from codemode.transport.channel import open_channel
        from executor_sidecar.wire.executor_pb2_grpc import ExecutorStub

        if self._embedded:
            self._embedded.wait_until_ready()
        _grpc_user = os.getpid()
        if self._remote:
            self._channel = open_channel(self._remote, self._config)
        elif self._embedded:
            self._channel = open_channel(self._embedded.address, None)
        self._stub = ExecutorStub(self._channel)
        if not self._watched:
            self._watched = True
            threading.Thread(target=self._end_silent_streams, name="codemode-watchdog", daemon=True).start()

    def _end_silent_streams(self) -> None:
        import grpc

        from codemode.transport.stream import StreamLostError

        patience = self._config.executor_timeout
        silence = f"it was silent for {patience:g} s (executor_timeout)"
        while not self._closed.wait(HEARTBEAT_SECONDS / 2):
            for stream in self._streams.copy():
                since = stream.waiting_since
                if stream.closed:
                    self._streams.discard(stream)
                elif since and time.monotonic() - since > patience + HEARTBEAT_SECONDS:
                    stream.close(StreamLostError(grpc.StatusCode.DEADLINE_EXCEEDED, silence))


def refuse_after_fork() -> None:
    if _grpc_user not in (None, os.getpid()):
        raise CodemodeError(
            "this process was forked after a Codemode client had connected, and gRPC doesn't survive that. "
            "Run nothing before the fork (making the client is fine), or start processes with 'spawn'"
        )
