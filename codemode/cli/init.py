"""`codemode init`."""

import os
import secrets
import stat
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from pydantic import TypeAdapter

from codemode.config import ClientConfig
from codemode.deploy import assets
from codemode.errors import ConfigError
from codemode.project import certificates, envfile, gitignore, private_files
from executor_sidecar.settings.loading import DEFAULT_FILE, SettingsError

_YAML, _ENV, _IGNORE, _ASSETS = Path(DEFAULT_FILE), Path(".env"), gitignore.FILE, Path("docker")
_KEYS = ("api_key", "executor_api_key")
_TLS_FILES = {
    "tls_ca_file": "ca.crt",
    "tls_client_cert_file": "client.crt",
    "tls_client_key_file": "client.key",
    "tls_cert_file": "server.crt",
    "tls_key_file": "server.key",
}
_TLS = {
    "tls_enabled": "true",
    "tls_require_client_auth": "true",
    **{setting: (certificates.DIRECTORY / name).as_posix() for setting, name in _TLS_FILES.items()},
}
# Lines with a placeholder are left out where TLS is off.
_TEMPLATE = """\
# Settings for the client and the executor. `codemode validate --all` lists every one.
# Arguments, the environment and .env take precedence, in that order. The API key is in .env.

log_level: INFO
tls_enabled: TLS
tls_ca_file: {tls_ca_file}

client:
  executor_url: http://localhost:8001
  tls_client_cert_file: {tls_client_cert_file}
  tls_client_key_file: {tls_client_key_file}
  # What a run may install with `libraries=`.
  # allowed_libraries: [pyyaml]

executor:
  sidecar_port: 8001
  tls_require_client_auth: {tls_require_client_auth}
  tls_cert_file: {tls_cert_file}
  tls_key_file: {tls_key_file}
  # Seconds for a run that names no timeout, and the most that one may ask for.
  code_timeout: 30
  max_timeout: 600

docker:
  # Installed in the image by `codemode docker build`.
  packages: []
"""


@click.command("init", short_help="Set up this folder for an executor in Docker.")
@click.option("--force", is_flag=True, help="Replace codemode.yaml, the key, the certificates and the Docker assets.")
@click.option("--no-tls", is_flag=True, help="Authenticate by the API key alone, without certificates.")
def command(force: bool, no_tls: bool) -> None:
    """Make codemode.yaml, a random API key in .env, certificates for mutual TLS, and Compose files in ./docker.

    It makes only what is missing, so it is safe to repeat, and to run in a fresh clone.
    """
    keeps_yaml = _YAML.exists() and not force
    present = {} if force else _present_settings()
    tls = _wants_tls(present, no_tls)
    connection = {"executor_url": f"http://localhost:{present.get('sidecar_port', 8001)}", **(_TLS if tls else {})}
    key = next((present[name] for name in _KEYS if name in present), None) or secrets.token_hex(32)
    # A codemode.yaml that exists is the user's, so what it lacks goes into .env.
    wanted = {**dict.fromkeys(_KEYS, key), **(connection if keeps_yaml else {})}
    variables = {_variable(name): value for name, value in wanted.items() if name not in present}
    stale = [_variable(name) for name in ("executor_url", "previous_api_key", *_TLS)] if force else []

    files = gitignore.with_secrets()  # First, so that no secret is ever there for git to add.
    if not keeps_yaml:
        files[_YAML] = _yaml(tls)
    if variables:
        files[_ENV] = envfile.edited(_ENV, variables, stale)
    if tls and (force or _lacks_certificates()):
        files |= certificates.new_files(certificates.DIRECTORY)
    modes = {path: stat.S_IMODE(path.stat().st_mode) if path.exists() else 0o644 for path in (_YAML, _IGNORE)}
    with private_files.writing(files, modes):
        ClientConfig()
        exported = _export_assets(force)

    click.echo(f"{'Kept' if keeps_yaml else 'Wrote'} {_YAML}")
    click.echo(f"Set in {_ENV}: {', '.join(variables)}" if variables else f"Kept {_ENV}")
    if tls:
        is_new = certificates.DIRECTORY / "ca.crt" in files
        click.echo(f"{'Wrote' if is_new else 'Kept'} the certificates in {certificates.DIRECTORY}")
    elif not no_tls:
        click.echo("Kept the TLS settings; --force replaces them with mutual TLS")
    if _IGNORE in files:
        click.echo(f"Added the secrets to {_IGNORE}")
    click.echo(exported)
    _warn()
    click.echo("\nNext: codemode docker build && codemode docker start")


def _variable(setting: str) -> str:
    return f"CODEMODE_{setting.upper()}"


def _present_settings() -> dict[str, Any]:
    """What this folder's files say. The environment is gone with the next shell."""
    try:
        from_yaml, from_dotenv, _ = ClientConfig.sources(None).values()
    except SettingsError as error:
        raise ConfigError(str(error)) from None
    return from_yaml | from_dotenv


def _wants_tls(present: dict[str, Any], no_tls: bool) -> bool:
    """Whether to set up our own certificates. A folder that has made its choice keeps it."""
    enabled = None
    with suppress(ValueError):  # Unset, or malformed and reported when the settings are loaded.
        enabled = TypeAdapter(bool).validate_python(present.get("tls_enabled"))
    if no_tls and enabled:
        raise ConfigError("this folder is set up with TLS; `codemode init --no-tls --force` replaces its settings")
    has_own = any(name in present and present[name] != Path(_TLS[name]).absolute() for name in _TLS_FILES)
    is_public = enabled is None and str(present.get("executor_url")).startswith("https:")
    return not (no_tls or enabled is False or has_own or is_public)


def _lacks_certificates() -> bool:
    found = {name for name in certificates.FILES if os.path.lexists(certificates.DIRECTORY / name)}
    if found and (missing := sorted(set(_TLS_FILES.values()) - found)):  # The CA's key may be kept elsewhere.
        raise ConfigError(f"{certificates.DIRECTORY} lacks {', '.join(missing)}; run `codemode tls generate-certs`")
    return not found


def _yaml(tls: bool) -> bytes:
    text = "".join(line for line in _TEMPLATE.splitlines(keepends=True) if tls or "{" not in line)
    return text.replace(": TLS\n", f": {str(tls).lower()}\n").format_map(_TLS).encode()


def _export_assets(force: bool) -> str:
    is_ours = (_ASSETS / "executor.tar").exists()
    if _ASSETS.is_file() or (not is_ours and assets.differing(_ASSETS)):
        return f"Kept your own {_ASSETS}/; `codemode docker assets --dest ./deploy` exports the Compose files elsewhere"
    paths = [_ASSETS / name for name in assets.contents()]
    absent = {path for file in paths for path in (file, *file.parents) if not path.exists()}
    try:
        written = assets.export(_ASSETS, force=force)
    except BaseException:
        for path in sorted(absent, reverse=True):
            with suppress(OSError):
                path.rmdir() if path.is_dir() else path.unlink()
        raise
    return f"{'Wrote' if written else 'Kept'} the Compose files in {_ASSETS}/"


def _warn() -> None:
    for name in (*_KEYS, "executor_url", *_TLS):
        if os.environ.get(_variable(name)):
            click.echo(f"Warning: {_variable(name)} is set in the environment, which overrides these files", err=True)
    with suppress(OSError):  # No git.
        tracked = subprocess.run(["git", "ls-files", "--", _ENV, ".codemode"], capture_output=True, text=True).stdout
        for path in tracked.splitlines():
            click.echo(f"Warning: git tracks {path}, which is now secret; run `git rm --cached {path}`", err=True)
