"""Compose's first step: does for its volumes what `codemode docker start` does through the Docker API.

The project's folder is mounted here alone, so the executor never sees the CA's key or the rest of .env.
"""

import os
import sys
from pathlib import Path

from executor_sidecar.container import slots
from executor_sidecar.settings import container, variables
from executor_sidecar.settings.executor import ExecutorSettings
from executor_sidecar.settings.loading import DEFAULT_FILE, SettingsError

_PROJECT = Path("/project")


def main() -> None:
    try:
        files = container.settings_files(_load_settings())
    except ValueError as error:
        sys.exit(f"{error} (the project's folder is mounted at {_PROJECT}, and nothing outside it is in reach)")
    directory = Path(container.SETTINGS_DIRECTORY)
    os.umask(0o337)
    for name, content in files.items():
        incoming = directory / f"{name}.new"
        incoming.write_bytes(content)
        os.chown(incoming, 0, container.USER_ID)
        incoming.replace(directory / name)
    for stale in {path.name for path in directory.iterdir()} - files.keys():
        (directory / stale).unlink()

    os.chown(container.SOCKET_DIRECTORY, container.USER_ID, container.USER_ID)
    for lock in (slots.lock_path(role, slot) for role in slots.ROLES for slot in range(slots.replicas())):
        os.close(os.open(lock, os.O_CREAT | os.O_NOFOLLOW))
        os.chown(lock, 0, container.USER_ID, follow_symlinks=False)


def _load_settings() -> ExecutorSettings:
    path = _PROJECT / (os.environ.get("CODEMODE_COMPOSE_CONFIG") or DEFAULT_FILE)
    _refuse_changed_keys(path.with_name(".env"))
    settings = ExecutorSettings.from_file(path)
    if on_host := os.environ.get("CODEMODE_COMPOSE_PROJECT_DIR"):
        for name, value in settings:
            if isinstance(value, Path) and value.is_relative_to(on_host):
                setattr(settings, name, _PROJECT / value.relative_to(on_host))
    return settings


def _refuse_changed_keys(dotenv: Path) -> None:
    """Compose takes a `$` for a variable where the client doesn't, which would leave a shorter key in force."""
    written = variables.parse(variables.read_text(dotenv), dotenv)
    for name in ("CODEMODE_API_KEY", "CODEMODE_PREVIOUS_API_KEY"):
        if "$" in written.get(name, "") and os.environ.get(name, "") not in ("", written[name]):
            raise SettingsError(f"{dotenv}: Compose reads {name} differently; put its value in single quotes")


if __name__ == "__main__":
    main()
