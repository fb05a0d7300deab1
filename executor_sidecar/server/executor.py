"""The Executor service: gRPC in front of a supervisor."""

from __future__ import annotations

import logging
import os
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import grpc
from msgspec import to_builtins

from executor_sidecar.conversation.desk import Desk
from executor_sidecar.conversation.intake import Terms
from executor_sidecar.conversation.orders import Order
from executor_sidecar.conversation.refusals import RefusalError
from executor_sidecar.frames.channel import Channel, socket_pair
from executor_sidecar.server.lifetime import supervising
from executor_sidecar.server.stream import Stream
from executor_sidecar.server.supervisor import Supervisor
from executor_sidecar.server.zygotes import Zygote
from executor_sidecar.wire import executor_pb2 as pb
from executor_sidecar.wire.executor_pb2_grpc import ExecutorServicer

if TYPE_CHECKING:
    from executor_sidecar.settings.executor import ExecutorSettings


class Executor(ExecutorServicer):
    """To its supervisor, the sidecar is a host like any other."""

    def __init__(self, supervisor: Supervisor, desk: Desk) -> None:
        self.supervisor, self.desk = supervisor, desk
        self.settings, self.log = supervisor.settings, supervisor.log
        self.pool, self.admission = supervisor.pool, supervisor.admission
        self.terms = Terms(self.settings)

    @property
    def can_serve(self) -> bool:
        """Whether a new run could start, given a free slot."""
        return self.supervisor.can_start and not (self.admission.draining or self.desk.failure)

    def Run(self, requests: Iterator[pb.HostMessage], context: grpc.ServicerContext) -> Iterator[pb.ExecutorMessage]:
        """Serve one stream."""
        self._require_certificate(context)
        return Stream(self, requests, context).answers()

    def Describe(self, request: pb.DescribeRequest, context: grpc.ServicerContext) -> pb.Description:
        """Say what this executor is and has."""
        self._require_certificate(context)
        return pb.Description(**to_builtins(self.supervisor.describe()))

    def _require_certificate(self, context: grpc.ServicerContext) -> None:
        """The handshake has checked it, except on the socket that is there for the container's health check."""
        if self.settings.tls_require_client_auth and "x509_pem_cert" not in context.auth_context():
            context.abort(grpc.StatusCode.UNAUTHENTICATED, "no client certificate was shown")


@contextmanager
def running(settings: ExecutorSettings, directory: str) -> Iterator[Executor]:
    """An executor that owns `directory`. Raises CannotConfineError."""
    near, far = socket_pair()
    with supervising(settings, directory, Zygote(), Channel(far, list[Order])) as supervisor:
        thread = threading.Thread(target=_supervise, args=(supervisor,), name="supervisor", daemon=True)
        thread.start()
        desk = Desk(near, settings.warm_workers)
        try:
            yield Executor(supervisor, desk)
        finally:
            desk.fail(RefusalError("UNAVAILABLE", "the executor is shutting down"))
            thread.join()


def _supervise(supervisor: Supervisor) -> None:
    try:
        supervisor.serve()
    except Exception:  # No limit would hold from here on. The workers end with this process.
        supervisor.log("supervisor_failed", logging.CRITICAL, traceback=traceback.format_exc())
        os._exit(1)
