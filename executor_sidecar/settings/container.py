"""Where things lie in the executor's container, and what it is given of a project's settings."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from executor_sidecar.settings.executor import ExecutorSettings

USER_ID = 10001
RELAY_PORT = 8001
SETTINGS_DIRECTORY = "/etc/codemode"
SETTINGS_FILE = "codemode.yaml"
SOCKET_DIRECTORY = "/run/codemode"
LIBRARY_DIRECTORY = "/var/cache/codemode"
STATUS_SOCKET = "/tmp/codemode-status.sock"

# These describe the machine that the file was written for.
_HOST_ONLY = {"sidecar_host", "sidecar_port", "sidecar_socket", "work_dir", "library_cache_dir"}
_CREDENTIALS = {"tls_cert_file": "server.crt", "tls_key_file": "server.key", "tls_ca_file": "ca.crt"}


def settings_files(settings: ExecutorSettings) -> dict[str, bytes]:
    """The contents of SETTINGS_DIRECTORY: the executor's settings and credentials, and nothing of a client's."""
    import yaml

    from executor_sidecar.settings.executor import ExecutorSettings
    from executor_sidecar.settings.loading import SettingsError

    if not (settings.api_key or settings.tls_require_client_auth):
        raise SettingsError(
            "the executor would have no authentication: run `codemode init`, or set CODEMODE_API_KEY in .env"
        )
    values = settings.model_dump(include=settings.model_fields_set - _HOST_ONLY - _CREDENTIALS.keys())
    values |= {name: key.get_secret_value() for name in ("api_key", "previous_api_key") if (key := values.get(name))}
    files = {}
    for setting, name in _CREDENTIALS.items():
        if settings.tls_enabled and (setting != "tls_ca_file" or settings.tls_require_client_auth):
            if (path := getattr(settings, setting)) is None:
                raise SettingsError(f"TLS needs the setting {setting}; `codemode init` makes the certificates")
            try:
                files[name], values[setting] = path.read_bytes(), name
            except OSError as error:
                raise SettingsError(f"{setting}: can't read {path}: {error.strerror}") from None
    sections = {
        section: {name: values[name] for name in names if name in values}
        for section, names in ExecutorSettings.sections().items()
    }
    document = {**sections[None], "executor": sections["executor"]}
    return {SETTINGS_FILE: yaml.safe_dump(document).encode(), **files}
