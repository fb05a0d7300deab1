"""The gRPC server: where it listens, and who may call it."""

from __future__ import annotations

import hashlib
import hmac
import logging
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

import grpc
from grpc_health.v1 import health_pb2_grpc

from executor_sidecar.server import health
from executor_sidecar.server.executor import Executor
from executor_sidecar.wire import MESSAGE_BYTES
from executor_sidecar.wire.executor_pb2_grpc import add_ExecutorServicer_to_server

if TYPE_CHECKING:
    from executor_sidecar.settings.executor import ExecutorSettings

_SPARE_STREAMS = 1024 + health.MAX_WATCHERS  # Streams that clients keep open between runs.
_OPTIONS = [
    ("grpc.max_receive_message_length", MESSAGE_BYTES),
    ("grpc.so_reuseport", 0),  # A taken port must be an error.
    # Pings find clients that vanished, and so end their sessions.
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),
    # Reconnecting makes a client look up the name again and find new replicas. Open streams carry on.
    ("grpc.max_connection_age_ms", 300_000),
]


class ListenError(Exception):
    """The server can't or mustn't listen as configured."""


class Server:
    def __init__(self, executor: Executor, keys: list[str]) -> None:
        self.executor = executor
        admission = executor.admission
        streams = admission.max_running + admission.max_sessions + executor.settings.max_queued_runs + _SPARE_STREAMS
        self.grpc = grpc.server(
            ThreadPoolExecutor(streams),
            interceptors=[_KeyCheck(keys, executor)] if keys else [],
            options=_OPTIONS,
            maximum_concurrent_rpcs=streams,
        )
        self.health = health.Health(lambda: executor.can_serve)
        health_pb2_grpc.add_HealthServicer_to_server(self.health, self.grpc)
        add_ExecutorServicer_to_server(executor, self.grpc)

    def listen(self, settings: ExecutorSettings) -> str:
        """Bind as the settings say, and return the address."""
        host = f"[{settings.sidecar_host}]" if ":" in settings.sidecar_host else settings.sidecar_host
        address = f"unix:{settings.sidecar_socket}" if settings.sidecar_socket else f"{host}:{settings.sidecar_port}"
        try:
            if settings.tls_enabled:
                port = self.grpc.add_secure_port(address, _credentials(settings))
            else:
                port = self.grpc.add_insecure_port(address)
        except RuntimeError:
            certificate = ", and that tls_key_file belongs to tls_cert_file" if settings.tls_enabled else ""
            raise ListenError(f"can't listen on {address}; check that it is free{certificate}") from None
        if not settings.sidecar_socket:
            return f"{host}:{port}"
        os.chmod(settings.sidecar_socket, 0o666)  # Applications have other uids, and must authenticate.
        return address


def accepted_keys(settings: ExecutorSettings) -> list[str]:
    """The API keys. Raises unless clients have to prove themselves in some way."""
    secrets = [key.get_secret_value() for key in (settings.api_key, settings.previous_api_key) if key]
    if settings.tls_require_client_auth and not settings.tls_enabled:
        raise ListenError("tls_require_client_auth needs tls_enabled")
    if not secrets and not settings.tls_require_client_auth:
        raise ListenError(
            "refusing to listen without authentication: set CODEMODE_API_KEY, or tls_enabled and "
            "tls_require_client_auth; `codemode init` sets up both"
        )
    return secrets


def _credentials(settings: ExecutorSettings) -> grpc.ServerCredentials:
    def read(setting: str) -> bytes:
        if (path := getattr(settings, setting)) is None:
            raise ListenError(f"TLS needs the setting {setting}; `codemode init` makes the certificates")
        try:
            return Path(path).read_bytes()
        except OSError as error:
            raise ListenError(f"{setting}: can't read {path}: {error.strerror}") from None

    mutual = settings.tls_require_client_auth
    pair = (read("tls_key_file"), read("tls_cert_file"))
    return grpc.ssl_server_credentials([pair], read("tls_ca_file") if mutual else None, mutual)


class _KeyCheck(grpc.ServerInterceptor):
    """Guards every method but the health check's."""

    def __init__(self, keys: list[str], executor: Executor) -> None:
        self._accepted = [_digest(f"Bearer {key}") for key in keys]
        self._log = executor.log

    def intercept_service(self, continuation: Callable[..., Any], details: grpc.HandlerCallDetails) -> Any:
        if details.method.startswith(health.METHOD_PREFIX):
            return continuation(details)
        offered = str(dict(details.invocation_metadata).get("authorization", ""))
        matches = [hmac.compare_digest(_digest(offered), accepted) for accepted in self._accepted]
        if any(matches):
            return continuation(details)
        reason = "the API key is wrong" if offered else "no API key was sent"
        self._log("call_refused", logging.WARNING, reason=reason)
        return grpc.stream_stream_rpc_method_handler(
            lambda requests, context: context.abort(grpc.StatusCode.UNAUTHENTICATED, reason)
        )


def _digest(text: str) -> bytes:
    """Comparing digests takes the same time whatever the lengths."""
    return hashlib.sha256(text.encode()).digest()
