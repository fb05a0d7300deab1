"""What the container's health check is told. It is a small program that starts every few seconds, and loads no gRPC."""

import json
import os
import socket
import threading
from contextlib import suppress

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from msgspec import structs

from executor_sidecar.server.listening import Server

_PATIENCE_SECONDS = 5


def answer_probes(server: Server, path: str) -> None:
    """Give the status to whoever connects to `path`. Scripts can open no socket at all.

    Each answer takes a call through the gRPC server, so one that is frozen is found out. That call has no client
    certificate, so it goes over a socket in the executor's private directory, where it opens nothing but the check.
    """
    own_address = f"unix:{server.executor.pool.plan.directory}/health.sock"
    server.grpc.add_insecure_port(own_address)
    with suppress(FileNotFoundError):
        os.unlink(path)
    listener = socket.create_server(path, family=socket.AF_UNIX)

    def answer() -> None:
        while True:
            with suppress(OSError), listener.accept()[0] as probe:
                probe.sendall(json.dumps(_status(server, _is_serving(server, own_address))).encode())

    threading.Thread(target=answer, name="probes", daemon=True).start()


def _is_serving(server: Server, address: str) -> bool:
    with grpc.insecure_channel(address, [("grpc.default_authority", "localhost")]) as channel:
        check = health_pb2_grpc.HealthStub(channel).Check  # type: ignore[attr-defined]
        try:
            answer = check(health_pb2.HealthCheckRequest(), timeout=_PATIENCE_SECONDS, wait_for_ready=True)
        except grpc.RpcError as error:  # A server that turns a call away for its load has answered.
            return error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED and server.executor.can_serve
    return bool(answer.status == health_pb2.HealthCheckResponse.SERVING)


def _status(server: Server, serving: bool) -> dict[str, object]:
    executor, settings = server.executor, server.executor.settings
    described = executor.supervisor.describe()
    return {
        "serving": serving,
        "draining": executor.admission.draining,
        "landlock_abi": described.landlock_abi,
        "seccomp": described.seccomp,
        "tls": settings.tls_enabled,
        "client_certificates": settings.tls_require_client_auth,
        "api_key": bool(settings.api_key or settings.previous_api_key),
        "python": described.python_version,
        "javascript": described.javascript,
        "packages": described.packages,
        "load": structs.asdict(described.load),
    }
