"""`codemode validate`."""

import json
import os
import shutil
import ssl
from collections.abc import Iterator
from difflib import get_close_matches
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import urlsplit

import click

from codemode._util.addresses import Address
from codemode._util.extras import require
from codemode.cli.options import config_option
from codemode.config import ClientConfig
from codemode.deploy.settings import DockerSettings
from codemode.errors import ConfigError
from codemode.project import certificates, envfile
from codemode.registry.view import Shelf
from codemode.sources import blocks
from codemode.sources.mcp import definitions
from codemode.sources.openapi import definitions as apis
from executor_sidecar.settings.loading import Settings

Servers = dict[str, definitions.Definition]

_RENEWAL_DAYS = 30
_READ_ELSEWHERE = ("CODEMODE_COMPOSE_", "CODEMODE_MCP_TOKEN", "CODEMODE_MCP_CLIENT_SECRET")
_CERTIFICATES = ("tls_ca_file", "tls_cert_file", "tls_client_cert_file")
_PRIVATE_KEYS = ("tls_key_file", "tls_client_key_file")


@click.command("validate", short_help="Check the settings, and show where each comes from.")
@config_option
@click.option("--all", "show_all", is_flag=True, help="List the defaults too.")
def command(config: Path | None, show_all: bool) -> None:
    """Check codemode.yaml, .env, the environment, and the certificates, MCP servers and APIs that they name.

    It connects to nothing, and starts no server.
    """
    settings, docker, servers = checked_settings(config)
    for group, prefix in ((settings, ""), (docker, "docker.")):
        for name, value, origin in _rows(group):
            if origin or show_all:
                click.echo(f"{prefix + name:28}{value}  ({origin or 'default'})")
    for name, server in servers.items():  # Arguments and URLs may hold keys.
        click.echo(f"{'mcpServers.' + name:27} {server.command[0] if server.command else server.transport or 'http'}")
    for name, summary in _apis(config or settings.config_file):
        click.echo(f"{'apis.' + name:27} {summary}")
    for warning in warnings(settings, servers):
        click.echo(f"Warning: {warning}", err=True)
    where = f"the executor at {settings.executor_url}" if settings.executor_url else "the embedded executor"
    click.echo(f"The settings are valid. Scripts run in {where}.")


def checked_settings(config: Path | None) -> tuple[ClientConfig, DockerSettings, Servers]:
    """Raises ConfigError for what would stop the client, or an executor that is configured here."""
    # As in `from_config`, an MCP client's file gives only servers.
    ours = None if config and blocks.is_client_file(config, ClientConfig.sections()) else config
    settings, docker = ClientConfig.from_file(ours), DockerSettings.from_file(ours)
    path = config or settings.config_file
    servers = definitions.read(path) if path.exists() else {}
    if servers and not find_spec("mcp"):
        raise ConfigError(f'{path}: mcpServers needs the mcp extra: in the checkout, pip install ".[mcp]"')
    if settings.require_remote and not settings.executor_url:
        raise ConfigError("require_remote forbids the embedded executor; set executor_url")
    for name, path in _files_in_use(settings).items():
        if not os.access(path, os.R_OK):
            raise ConfigError(f"{name}: can't read {path}; `codemode init` makes the certificates")
        if name in _CERTIFICATES and _days_left(name, path) < 0:
            raise ConfigError(f"{name}: {path} has expired; renew it with `codemode tls generate-certs`")
    if _client_uses_tls(settings):
        from codemode.transport.diagnosis import tls_context

        tls_context(settings)
    if settings.api_key or settings.tls_cert_file or settings.tls_require_client_auth:
        check_executor(settings)
    return settings, docker, servers


def check_executor(settings: ClientConfig) -> None:
    """The executor refuses these too, but in a line of its log."""
    if settings.tls_require_client_auth and not settings.tls_enabled:
        raise ConfigError("tls_require_client_auth needs tls_enabled; set both or neither")
    if not (settings.api_key or settings.previous_api_key or settings.tls_require_client_auth):
        raise ConfigError(
            "an executor won't listen without authentication: set CODEMODE_API_KEY, or tls_enabled and "
            "tls_require_client_auth; `codemode init` sets up both"
        )
    if not settings.tls_enabled:
        return
    for name in ("tls_cert_file", "tls_key_file", *["tls_ca_file"] * settings.tls_require_client_auth):
        if getattr(settings, name) is None:
            raise ConfigError(f"an executor with TLS needs the setting {name}; `codemode init` makes the certificates")
    certificate, key = str(settings.tls_cert_file), str(settings.tls_key_file)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except OSError:
        raise ConfigError(
            f"tls_cert_file and tls_key_file: {certificate} and {key} aren't a readable PEM certificate and its own "
            "unencrypted key; `codemode tls generate-certs` makes a pair"
        ) from None


def warnings(settings: ClientConfig, servers: Servers) -> Iterator[str]:
    """What works, but is probably not meant."""
    dotenv = settings.config_file.with_name(".env")
    variables = envfile.read(dotenv)
    known = [f"CODEMODE_{name.upper()}" for name in ClientConfig.model_fields]
    known += [f"CODEMODE_DOCKER_{name.upper()}" for name in DockerSettings.model_fields]
    for name in sorted({name.upper() for name in (*variables, *os.environ)}.difference(known)):
        if name.startswith("CODEMODE_") and not name.startswith(_READ_ELSEWHERE):
            tails = [variable.removeprefix("CODEMODE_") for variable in known]
            near = get_close_matches(name.removeprefix("CODEMODE_"), tails, n=1)
            yield f"{name} isn't a setting" + (f"; did you mean CODEMODE_{near[0]}?" if near else "")
    if not settings.config_file.exists() and (misnamed := settings.config_file.with_suffix(".yml")).exists():
        yield f"{misnamed} isn't read; rename it to {settings.config_file.name}"

    files = _files_in_use(settings)
    for name, path in files.items():
        if name in _CERTIFICATES and (days := _days_left(name, path)) < _RENEWAL_DAYS:
            yield f"{path} expires in {days:.0f} days; renew it with `codemode tls generate-certs`"
    secret = [files[name] for name in _PRIVATE_KEYS if name in files]
    if any(name.endswith(("_API_KEY", "_SECRET")) and name in known for name in variables):
        secret.append(dotenv)
    for path in secret:
        if os.name == "posix" and path.stat().st_mode & 0o044:
            yield f"other users can read {path}; run chmod 600 on it"

    accepted = [key for key in (settings.api_key, settings.previous_api_key) if key]
    if settings.executor_url and accepted and settings.executor_api_key not in accepted:
        yield "executor_api_key differs from api_key, so an executor with these settings will refuse this client"
    hosts = Address.parse(settings.executor_url).hosts if settings.executor_url else ()
    if not _client_uses_tls(settings) and any(host not in certificates.DEFAULT_NAMES for host, _ in hosts):
        yield "the key, scripts and their data cross the network in plain text; set tls_enabled or use https://"

    # These are only warnings, since the file may be meant for another machine, or another PATH.
    for name, server in servers.items():
        if not (server.command and server.cwd):
            continue
        program = server.command[0]
        if not server.cwd.is_dir():
            yield f"MCP server {name!r}: there is no directory {server.cwd}"
        elif not shutil.which(
            server.cwd / program if os.path.dirname(program) else program, path=server.env.get("PATH")
        ):
            yield f"MCP server {name!r}: {server.missing_program()}"


def _apis(path: Path) -> Iterator[tuple[str, str]]:
    """A document in a file is imported, which shows its faults. One at a URL isn't fetched."""
    from codemode.sources.openapi.adding import add_apis

    for name, definition in apis.read(path).items() if path.exists() else ():
        if isinstance(definition.document, str):
            require("openapi", "codemode.sources.openapi.api")
            yield name, f"a document at {urlsplit(definition.document).hostname}"
            continue
        with add_apis(Shelf(), {name: definition})[0] as api:
            yield name, f"{len(api.tools):,} operations, {len(api.skipped):,} skipped"


def _days_left(setting: str, path: Path) -> float:
    """A bundle of authorities lasts as long as any of them, and a chain only as long as all of it."""
    return (max if setting == "tls_ca_file" else min)(map(certificates.days_left, certificates.load(path)))


def _client_uses_tls(settings: ClientConfig) -> bool:
    return bool(settings.executor_url and (settings.tls_enabled or Address.parse(settings.executor_url).tls))


def _files_in_use(settings: ClientConfig) -> dict[str, Path]:
    names = (*_CERTIFICATES, *_PRIVATE_KEYS) if settings.tls_enabled or _client_uses_tls(settings) else ()
    return {name: path for name in names if (path := getattr(settings, name))}


def _rows(settings: Settings) -> Iterator[tuple[str, str, str | None]]:
    sources = settings.sources(settings.config_file if settings.config_file.exists() else None)
    origins = {name: os.path.basename(place) for place, found in sources.items() for name in found}
    for name, value in settings.model_dump(mode="json").items():  # This masks secrets.
        yield name, value if isinstance(value, str) else json.dumps(value), origins.get(name)
