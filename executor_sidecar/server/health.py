"""gRPC's standard health service.

grpc_health's own servicer sends while it holds a lock that the server's one polling thread also takes. A client
that leaves while another arrives then freezes the whole server.
"""

import threading
from collections.abc import Callable, Iterator

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthServicer

from executor_sidecar.wire import SERVICE

METHOD_PREFIX = "/grpc.health.v1.Health/"
MAX_WATCHERS = 512  # Each takes a thread, and needs no key.
_KNOWN = ("", SERVICE)


class Health(HealthServicer):
    """It is serving while `can_serve` says so. Watchers hear of a change at the next `review`."""

    def __init__(self, can_serve: Callable[[], bool]) -> None:
        self._can_serve = can_serve
        self._was_serving = True
        self._watchers: set[threading.Event] = set()

    def review(self) -> None:
        """Tell the watchers, if the status has changed."""
        if self._was_serving != (is_serving := self._can_serve()):
            self._was_serving = is_serving
            for watcher in self._watchers.copy():
                watcher.set()

    def Check(self, request: HealthCheckRequest, context: grpc.ServicerContext) -> HealthCheckResponse:
        if request.service not in _KNOWN:
            context.abort(grpc.StatusCode.NOT_FOUND, "no such service")
        self.review()
        return self._answer(request)

    def Watch(self, request: HealthCheckRequest, context: grpc.ServicerContext) -> Iterator[HealthCheckResponse]:
        if len(self._watchers) >= MAX_WATCHERS:  # On this status, a client goes on without health checks.
            context.abort(grpc.StatusCode.UNIMPLEMENTED, "too many clients watch this executor's health")
        changed, sent = threading.Event(), None
        context.add_callback(changed.set)
        self._watchers.add(changed)
        try:
            while context.is_active():
                if (answer := self._answer(request)) != sent:
                    yield (sent := answer)
                changed.wait()
                changed.clear()
        finally:
            self._watchers.discard(changed)

    def _answer(self, request: HealthCheckRequest) -> HealthCheckResponse:
        if request.service not in _KNOWN:
            return HealthCheckResponse(status="SERVICE_UNKNOWN")
        return HealthCheckResponse(status="SERVING" if self._was_serving else "NOT_SERVING")
