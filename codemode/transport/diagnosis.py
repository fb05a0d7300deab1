"""Finds out why TLS kept a connection from coming up.

gRPC reports a refused certificate, plain text to a TLS port and a relay with nothing behind it all as "Socket
closed". Only the last is worth a retry, so this repeats the handshake to tell them apart.
It sends no key and no request.
"""

import re
import socket
import ssl
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial

from codemode._util.addresses import Address
from codemode.config import ClientConfig
from codemode.errors import ConfigError

_PROBE_SECONDS = 1
_RENEW = "`codemode tls generate-certs`"
# OpenSSL's names and numbers.
_NOT_TLS = {"WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE", "PACKET_LENGTH_TOO_LONG", "UNKNOWN_PROTOCOL"}
_CERTIFICATE_ALERT = re.compile(r"ALERT_.*(CERTIFICATE|UNKNOWN_CA)")
_NOT_YET_VALID, _EXPIRED, _WRONG_NAME, _WRONG_IP = 9, 10, 62, 64

_Dial = Callable[[], socket.socket]


def tls_context(config: ClientConfig) -> ssl.SSLContext:
    """Raises ConfigError for a file that TLS can't use, of which gRPC would say only that it failed."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.set_alpn_protocols(["h2"])
    certificate, key = config.tls_client_cert_file, config.tls_client_key_file
    try:
        if config.tls_ca_file:
            context.load_verify_locations(config.tls_ca_file)
    except OSError:
        raise ConfigError(f"tls_ca_file: {config.tls_ca_file} isn't a PEM certificate") from None
    try:
        if certificate:
            context.load_cert_chain(certificate, key, password="")  # Without one, OpenSSL would prompt.
    except OSError:
        raise ConfigError(
            f"tls_client_cert_file and tls_client_key_file: {certificate} and {key} "
            "aren't a PEM certificate and its own unencrypted key"
        ) from None
    return context


def find_mismatch(config: ClientConfig, details: str) -> str | None:
    """What the two sides disagree on, and the remedy. None if another attempt could succeed."""
    address = Address.parse(config.executor_url or "")
    dials = [partial(socket.create_connection, host, _PROBE_SECONDS) for host in address.hosts]
    finding = None
    for dial in dials or [partial(_dial_unix, address.socket_path)]:
        if address.tls or config.tls_enabled:
            finding = _probe_as_tls_client(dial, address.server_name, config, details)
        else:
            finding = _probe_as_plain_client(dial, address.server_name)
        if finding is None:  # This replica may yet come up.
            break
    return finding


def _probe_as_plain_client(dial: _Dial, name: str) -> str | None:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # Only whether it speaks TLS is of interest.
    context.set_alpn_protocols(["h2"])
    error = _handshake(dial, context, name)
    if error and "ALERT" not in _reason(error):
        return None
    return (
        "expects TLS, and this client sent plain text. Set tls_enabled and tls_ca_file, "
        "or run in the folder where `codemode init` ran"
    )


def _probe_as_tls_client(dial: _Dial, name: str, config: ClientConfig, details: str) -> str | None:
    try:
        context = tls_context(config)
    except ConfigError:  # The files changed since the channel was opened, and the next attempt will say so.
        return None
    if not config.tls_ca_file:
        context.load_default_certs()
    # TLS 1.2 refuses a client during the handshake, and 1.3 only after it. Failing the first and passing the
    # second is therefore a refusal, where an absent executor fails both and an idle proxy passes both.
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    if (error := _handshake(dial, context, name)) is None or isinstance(error, TimeoutError):
        return None
    if not isinstance(error, ssl.SSLCertVerificationError) and not _is_refusal(error):
        if _reason(error) in _NOT_TLS:
            return "doesn't speak TLS, and this client requires it. Set tls_enabled alike on both sides"
        context.maximum_version = ssl.TLSVersion.MAXIMUM_SUPPORTED
        error = _handshake(dial, context, name, then_read=True)
    if isinstance(error, ssl.SSLCertVerificationError):
        # With no CA file, gRPC has public roots of its own and has to agree. It tells of one address alone.
        agreed = config.tls_ca_file or re.search("(?i)verif|certificate", details)
        return _executor_certificate(error, name, config) if agreed else None
    return _client_certificate(config) if error and _is_refusal(error) else None


class _DroppedError(OSError):
    """The other side finished the handshake, and then hung up."""


def _handshake(dial: _Dial, context: ssl.SSLContext, name: str, *, then_read: bool = False) -> OSError | None:
    try:
        with dial() as plain, context.wrap_socket(plain, server_hostname=name) as secured:
            try:
                greeted = not then_read or bool(secured.recv(1))  # An HTTP/2 server speaks first.
            except (ConnectionError, ssl.SSLEOFError):
                greeted = False
            return None if greeted else _DroppedError()
    except OSError as error:
        return error


def _dial_unix(path: str) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(_PROBE_SECONDS)
    try:
        connection.connect(path)
    except OSError:
        connection.close()
        raise
    return connection


def _reason(error: OSError) -> str:
    return getattr(error, "reason", None) or ""


def _is_refusal(error: OSError) -> bool:
    return isinstance(error, _DroppedError) or bool(_CERTIFICATE_ALERT.search(_reason(error)))


def _executor_certificate(error: ssl.SSLCertVerificationError, name: str, config: ClientConfig) -> str:
    if error.verify_code == _EXPIRED:
        return f"has an expired certificate. Renew it with {_RENEW}, and restart the executor"
    if error.verify_code == _NOT_YET_VALID:
        return "has a certificate that isn't valid yet. Check this machine's clock"
    if error.verify_code in (_WRONG_NAME, _WRONG_IP):
        return (
            f"has a certificate that doesn't cover the name {name!r}. "
            f"Add it with `codemode tls generate-certs --host {name}`, and restart the executor"
        )
    trusted = config.tls_ca_file or "the public authorities"
    return (
        f"has a certificate from a CA that this client doesn't trust ({error.verify_message}; checked against "
        f"{trusted}). Set tls_ca_file to the executor's CA, or restart the executor if the certificates are new"
    )


def _client_certificate(config: ClientConfig) -> str:
    from codemode.project import certificates

    if (path := config.tls_client_cert_file) is None:
        return "requires a client certificate, and none is set. Set tls_client_cert_file and tls_client_key_file"
    certificate, now = certificates.load(path)[0], datetime.now(UTC)
    if (expiry := certificate.not_valid_after_utc) < now:
        return f"refused the client certificate {path}, which expired on {expiry:%Y-%m-%d}. Renew it with {_RENEW}"
    if certificate.not_valid_before_utc > now:
        return f"refused the client certificate {path}, which isn't valid yet. Check this machine's clock"
    return (
        f"refused the client certificate {path}: it isn't a client's certificate from the CA that the executor "
        "trusts. Use the client.crt and client.key that were made with the executor's certificate"
    )
