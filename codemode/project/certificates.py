"""A private certificate authority, and the executor's and the client's certificates."""

import ipaddress
import re
import secrets
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from codemode.errors import ConfigError
from codemode.project import private_files

DIRECTORY = Path(".codemode/tls")
FILES = tuple(f"{role}.{kind}" for role in ("ca", "server", "client") for kind in ("crt", "key"))
DEFAULT_NAMES = ("localhost", "executor", "127.0.0.1", "::1")
DEFAULT_DAYS = 825
AUTHORITY_DAYS = 3650
_CLOCK_SKEW = timedelta(days=1)  # A desktop VM's clock falls behind while its host sleeps.
_HOST_NAME = re.compile(r"(\*\.)?[\w-]{1,63}(\.[\w-]{1,63})*", re.ASCII)


@dataclass(frozen=True)
class Identity:
    """A certificate and its private key."""

    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey

    def files(self, directory: Path, role: str) -> dict[Path, bytes]:
        """The contents of `<role>.crt` and `<role>.key`, by path. Nothing is written."""
        pem = serialization.Encoding.PEM
        key = self.key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        return {directory / f"{role}.crt": self.certificate.public_bytes(pem), directory / f"{role}.key": key}


def generate(directory: Path, names: Iterable[str] = (), days: int = DEFAULT_DAYS) -> None:
    """Write a new authority and both certificates, replacing any that are there."""
    with private_files.writing(new_files(directory, names, days)):
        pass


def new_files(directory: Path, names: Iterable[str] = (), days: int = DEFAULT_DAYS) -> dict[Path, bytes]:
    """What `generate` would write."""
    authority = new_authority()
    return authority.files(directory, "ca") | issued_files(authority, directory, names, days)


def issued_files(authority: Identity, directory: Path, names: Iterable[str], days: int) -> dict[Path, bytes]:
    """The files of a new server certificate and a new client one, by path. Nothing is written."""
    server = issue_server(authority, [*DEFAULT_NAMES, *names], days)
    return server.files(directory, "server") | issue_client(authority, days).files(directory, "client")


def new_authority(days: int = AUTHORITY_DAYS) -> Identity:
    # With a name of its own, another folder's authority is reported as unknown and not as a bad signature.
    return _issue(None, f"Codemode CA {secrets.token_hex(4)}", days, [])


def issue_server(authority: Identity, names: Iterable[str], days: int = DEFAULT_DAYS) -> Identity:
    covered = x509.SubjectAlternativeName(dict.fromkeys(map(_general_name, names)))
    usage = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
    return _issue(authority, "Codemode executor", days, [usage, covered])


def issue_client(authority: Identity, days: int = DEFAULT_DAYS) -> Identity:
    return _issue(authority, "Codemode client", days, [x509.ExtendedKeyUsage([ExtendedKeyUsageOID.CLIENT_AUTH])])


def load_authority(directory: Path) -> Identity:
    certificate, path = load(directory / "ca.crt")[0], directory / "ca.key"
    try:
        key = serialization.load_pem_private_key(path.read_bytes(), None)
    except OSError as error:
        raise ConfigError(f"can't read {path}: {error.strerror}") from None
    except (ValueError, TypeError):
        raise ConfigError(f"{path} isn't an unencrypted PEM private key") from None
    if not isinstance(key, ec.EllipticCurvePrivateKey) or key.public_key() != certificate.public_key():
        raise ConfigError(f"{path} isn't the key of an authority that Codemode made")
    return Identity(certificate, key)


def load(path: Path) -> list[x509.Certificate]:
    """The certificates in a PEM file; at least one."""
    try:
        return x509.load_pem_x509_certificates(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"can't read {path}: {error.strerror}") from None
    except ValueError:
        raise ConfigError(f"{path} isn't a PEM certificate") from None


def names_in(certificate: x509.Certificate) -> list[str]:
    return [
        str(name.value)
        for extension in certificate.extensions
        if isinstance(extension.value, x509.SubjectAlternativeName)
        for name in extension.value
        if isinstance(name, x509.DNSName | x509.IPAddress)
    ]


def days_left(certificate: x509.Certificate) -> float:
    return (certificate.not_valid_after_utc - datetime.now(UTC)) / timedelta(days=1)


def is_issued_by(certificate: x509.Certificate, authority: x509.Certificate) -> bool:
    try:
        certificate.verify_directly_issued_by(authority)
    except (ValueError, TypeError, InvalidSignature):
        return False
    return True


def _general_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        if not _HOST_NAME.fullmatch(name):
            raise ConfigError(f"{name!r} isn't an IP address or an ASCII host name, without scheme or port") from None
        return x509.DNSName(name.lower())


def _issue(authority: Identity | None, name: str, days: int, extensions: list[x509.ExtensionType]) -> Identity:
    """Without `authority`, the certificate is one."""
    key = ec.generate_private_key(ec.SECP256R1())
    is_authority, signer = authority is None, authority.key if authority else key
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
    now = datetime.now(UTC)
    expiry = now + timedelta(days)
    usage = x509.KeyUsage(
        digital_signature=True,
        key_cert_sign=is_authority,
        crl_sign=is_authority,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(authority.certificate.subject if authority else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(min(now, expiry) - _CLOCK_SKEW)
        .not_valid_after(expiry)
        .add_extension(x509.BasicConstraints(is_authority, 0 if is_authority else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    for extension in extensions:
        builder = builder.add_extension(extension, critical=False)
    return Identity(builder.sign(signer, hashes.SHA256()), key)
