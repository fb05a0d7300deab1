"""The executor in a container: the service, with the image's paths and a socket for the health probe."""

from pathlib import Path

from executor_sidecar.__main__ import run
from executor_sidecar.container import slots
from executor_sidecar.container.status import answer_probes
from executor_sidecar.settings import container
from executor_sidecar.settings.executor import ExecutorSettings


def _load_settings() -> ExecutorSettings:
    path = Path(container.SETTINGS_DIRECTORY, container.SETTINGS_FILE)
    settings = ExecutorSettings.from_file(
        path if path.exists() else None, library_cache_dir=container.LIBRARY_DIRECTORY
    )
    if "sidecar_host" not in settings.model_fields_set:  # A pod has a network, and asks for TCP.
        settings.sidecar_socket = settings.sidecar_socket or slots.claim_socket("executor")
    return settings


if __name__ == "__main__":
    run(_load_settings, on_listening=lambda server: answer_probes(server, container.STATUS_SOCKET))
