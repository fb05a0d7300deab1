"""An executor behind gRPC: a channel made on first use and anew after a failure, and streams kept between runs."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from functools import cache
from weakref import WeakSet

import grpc

from codemode._util.addresses import Address
from codemode.config import ClientConfig
from codemode.errors import CodemodeError, ExecutorAuthError, ExecutorConnectionError
from codemode.transport.call import Call
from codemode.transport.channel import explain, open_channel
from codemode.transport.remote_link import RemoteLink
from codemode.transport.translation import description
from executor_sidecar.wire import SERVICE
from executor_sidecar.wire import executor_pb2 as pb
from executor_sidecar.wire.executor_pb2_grpc import ExecutorStub
from executor_sidecar.wire.messages import Description

# Keeping a stream open saves time, but ties runs to one replica.
_RUNS_A_STREAM = 8
_STREAM_SECONDS = 5
_MAX_IDLE_STREAMS = 16
_LEAST_PATIENCE = 2


class Remote:
    """All of one client's streams to one address."""

    def __init__(self, address: Address, config: ClientConfig, name: str) -> None:
        self._address = address
        self._config = config
        self._name = name
        key = config.executor_api_key
        self.metadata = [("authorization", f"Bearer {key.get_secret_value()}")] if key else []
        self._lock = threading.RLock()
        self._dialling = threading.Lock()
        self._channel: grpc.Channel | None = None
        self._diagnose = cache(self._find_mismatch)  # Runs that fail together share one look at the cause.
        self._idle: list[Call] = []
        self._links: WeakSet[RemoteLink] = WeakSet()
        self._chores: deque[Callable[[], object]] = deque()
        self._closed = False

    @property
    def is_open(self) -> bool:
        return self._channel is not None

    def open(self, *, session: bool) -> RemoteLink:
        link = RemoteLink(self)
        with self._lock:
            self._links.add(link)
            while (kept := self._idle.pop() if self._idle and not session else None) and not self._is_reusable(kept):
                kept.cancel()
        if kept:
            link.attach(kept)
        else:
            self.connect(link)
        return link

    def put_back(self, link: RemoteLink) -> None:
        if call := link.detach():
            call.runs += 1
            with self._lock:
                if self._is_reusable(call) and len(self._idle) < _MAX_IDLE_STREAMS:
                    self._idle.append(call)
                else:
                    call.cancel()

    def connect(self, link: RemoteLink) -> None:
        def dial() -> None:
            try:
                link.attach(Call(channel or self.channel(), self.metadata, link))
            except Exception as error:
                link.close(error if isinstance(error, CodemodeError) else self._error_for(error))

        if channel := self._channel:
            dial()
        else:
            self._in_turn(dial)

    def patience(self, timeout: float) -> float:
        """Unless `executor_timeout` was set, a run gives a silent executor up while it has time to go elsewhere."""
        config = self._config
        if "executor_timeout" in config.model_fields_set or not config.retry_enabled:
            return config.executor_timeout
        return min(config.executor_timeout, max(_LEAST_PATIENCE, (timeout or config.executor_timeout) / 6))

    def explain(self, code: grpc.StatusCode, details: str, then: Callable[[CodemodeError], object]) -> None:
        """Work out a failure's cause in the background, and pass the error to `then`."""
        self._in_turn(lambda: then(self.failed(code, details)))

    def describe(self, timeout: float | None = None) -> Description:
        timeout = timeout or self.patience(0)
        describe = ExecutorStub(self.channel()).Describe
        try:
            return description(describe(pb.DescribeRequest(), timeout=timeout, metadata=self.metadata))
        except grpc.RpcError as error:
            raise self.failed(error.code(), error.details() or "") from None

    def is_healthy(self) -> bool:
        from grpc_health.v1 import health_pb2, health_pb2_grpc

        try:
            check = health_pb2_grpc.HealthStub(self.channel()).Check  # type: ignore[attr-defined]
            answer = check(health_pb2.HealthCheckRequest(service=SERVICE), timeout=self._config.executor_timeout)
        except grpc.RpcError:
            return False
        return bool(answer.status == health_pb2.HealthCheckResponse.SERVING)

    def channel(self) -> grpc.Channel:
        """It may wait, for a name's addresses."""
        with self._dialling:
            if (channel := self._channel) is None and not self._closed:
                try:
                    channel = open_channel(self._address, self._config)
                except OSError as error:
                    raise self._error_for(error) from None
                self._diagnose.cache_clear()
            with self._lock:
                if channel is None or self._closed:
                    raise CodemodeError("the client was closed")
                self._channel = channel
            return channel

    def failed(self, code: grpc.StatusCode, details: str) -> CodemodeError:
        """Note a failure, and return the error that explains it. It may wait, for a TLS handshake."""
        error = explain(code, details, self._name, self._diagnose)
        if type(error) in (ExecutorConnectionError, ExecutorAuthError) and code != grpc.StatusCode.NOT_FOUND:
            self._hang_up()
        return error

    def close(self) -> None:
        with self._lock:
            self._closed = True
            links = list(self._links)
        for link in links:
            link.close(CodemodeError("the client was closed"))
        self._hang_up()

    def _hang_up(self) -> None:
        """The next run dials at once. The old channel closes itself after its last stream."""
        with self._lock:
            _, self._channel, idle, self._idle = self._channel, None, self._idle, []
        for call in idle:
            call.cancel()

    def _is_reusable(self, call: Call) -> bool:
        fresh = call.runs < _RUNS_A_STREAM and time.monotonic() - call.opened < _STREAM_SECONDS
        return fresh and len(self._address.hosts) <= 1 and not (call.status or self._closed)

    def _error_for(self, error: Exception) -> CodemodeError:
        return self.failed(grpc.StatusCode.UNAVAILABLE, str(error))

    def _find_mismatch(self, details: str) -> str | None:
        from codemode.transport.diagnosis import find_mismatch

        try:
            return find_mismatch(self._config, details)
        except (CodemodeError, OSError):  # A certificate's file has changed, and the next attempt will say so.
            return None

    def _in_turn(self, chore: Callable[[], object]) -> None:
        """Do what may wait on one thread, however many runs need it."""
        with self._lock:
            self._chores.append(chore)
            if len(self._chores) == 1:
                threading.Thread(target=self._do_chores, name="codemode-dialler", daemon=True).start()

    def _do_chores(self) -> None:
        while True:
            self._chores[0]()
            with self._lock:
                self._chores.popleft()
                if not self._chores:
                    return
