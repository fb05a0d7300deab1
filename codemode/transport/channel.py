"""A gRPC channel to one executor or its replicas, and what its failures mean."""

import json
from collections.abc import Callable
from functools import cache
from importlib import import_module
from pathlib import Path
from urllib.parse import unquote

import grpc

from codemode._util import threads
from codemode._util.addresses import Address
from codemode.config import ClientConfig
from codemode.errors import (
    CodemodeError,
    ConfigError,
    ExecutorAuthError,
    ExecutorConnectionError,
    ExecutorOverloadedError,
    InputError,
)
from executor_sidecar.wire import MESSAGE_BYTES, SERVICE

Diagnose = Callable[[str], str | None]

_NEVER_CONNECTED = "last error: "  # What gRPC puts before the cause when no address took the connection.
_BALANCING = {"loadBalancingConfig": [{"round_robin": {}}], "healthCheckConfig": {"serviceName": SERVICE}}
_OPTIONS: list[tuple[str, int | str]] = [
    ("grpc.max_receive_message_length", MESSAGE_BYTES),
    ("grpc.enable_http_proxy", 0),  # Proxy variables would capture localhost.
    ("grpc.enable_retries", 0),  # Only we know whether a run may be repeated.
    ("grpc.use_local_subchannel_pool", 1),  # A new channel doesn't inherit an old one's back-off.
    ("grpc.initial_reconnect_backoff_ms", 200),
    ("grpc.max_reconnect_backoff_ms", 2000),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
]


def open_channel(address: Address, config: ClientConfig) -> grpc.Channel:
    """Raises OSError if no name in a list resolves."""
    target = address.target()
    options = [*_OPTIONS, ("grpc.service_config", json.dumps(_BALANCING))] if address.hosts else _OPTIONS
    if address.socket_path:  # gRPC would send the path, which stricter servers and proxies refuse.
        options = [*options, ("grpc.default_authority", address.server_name)]
    if threads.are_greenlets():
        _yield_to_greenlets()
    if not (address.tls or config.tls_enabled):
        return grpc.insecure_channel(target, options)
    credentials = grpc.ssl_channel_credentials(
        *(_read(config, setting) for setting in ("tls_ca_file", "tls_client_key_file", "tls_client_cert_file"))
    )
    from codemode.transport.diagnosis import tls_context  # Only a client with TLS needs ssl.

    tls_context(config)
    if len(address.hosts) > 1:
        options = [*options, ("grpc.default_authority", address.server_name)]
    return grpc.secure_channel(target, credentials, options)


def explain(code: grpc.StatusCode, details: str, name: str, diagnose: Diagnose) -> CodemodeError:
    """The error for a failed stream. Plain ExecutorConnectionError and its subclass are worth a retry."""
    match code:
        case grpc.StatusCode.UNAUTHENTICATED:
            return ExecutorAuthError(
                f"{name} refused this client: {details}. Set CODEMODE_EXECUTOR_API_KEY to the executor's key"
            )
        case grpc.StatusCode.RESOURCE_EXHAUSTED:
            return ExecutorOverloadedError(f"{name}: {details}. Try again later, or add capacity")
        case grpc.StatusCode.INVALID_ARGUMENT:
            return InputError(f"{name} refused the run: {details}")
        case grpc.StatusCode.UNIMPLEMENTED:
            return ConfigError(f"{name} can't serve this client: {details}")
        case grpc.StatusCode.UNAVAILABLE if _NEVER_CONNECTED in details:
            if mismatch := diagnose(details):
                return ExecutorAuthError(f"{name} {mismatch}")
    cause = details.rpartition(_NEVER_CONNECTED)[2].removeprefix("UNKNOWN: ").removeprefix("UNAVAILABLE: ")
    if cause.endswith("backend unhealthy"):  # It answered the health check with NOT_SERVING.
        cause = "the executor is shutting down, or can't start runs"
    remedy = "Check executor_url, and that it runs: `codemode docker status`"
    return ExecutorConnectionError(f"can't reach {name}: {unquote(cause).rstrip('.')}. {remedy}")


@cache
def _yield_to_greenlets() -> None:
    """Without this, gRPC waits in C on the one real thread, and the whole process stands still."""
    import_module("grpc.experimental.gevent").init_gevent()


def _read(config: ClientConfig, setting: str) -> bytes | None:
    path: Path | None = getattr(config, setting)
    try:
        return path.read_bytes() if path else None
    except OSError as error:
        raise ConfigError(f"{setting}: can't read {path}: {error.strerror}") from None
