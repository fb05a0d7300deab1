"""The executor in a container: the service, with the image's paths and a socket for the health probe."""

import json
import os
import socket
import threading
from contextlib import suppress
from pathlib import Path

from executor_sidecar.__main__ import run
from executor_sidecar.container import slots
from executor_sidecar.server.listening import Server
from executor_sidecar.settings import container
from executor_sidecar.settings.executor import ExecutorSettings
from executor_sidecar.wire import executor_pb2 as pb


def _load_settings() -> ExecutorSettings:
    path = Path(container.SETTINGS_DIRECTORY, container.SETTINGS_FILE)
    settings = ExecutorSettings.from_file(
        path if path.exists() else None, library_cache_dir=container.LIBRARY_DIRECTORY
    )
    if "sidecar_host" not in settings.model_fields_set:  # A pod has a network, and asks for TCP.
        settings.sidecar_socket = settings.sidecar_socket or slots.claim_socket("executor")
    return settings


def _answer_probes(server: Server) -> None:
    """A probe has no client certificate, so it can't ask over gRPC. Scripts can open no socket at all."""
    with suppress(FileNotFoundError):
        os.unlink(container.STATUS_SOCKET)
    listener = socket.create_server(container.STATUS_SOCKET, family=socket.AF_UNIX)

    def answer() -> None:
        while True:
            with suppress(OSError), listener.accept()[0] as probe:
                probe.sendall(json.dumps(_status(server)).encode())

    threading.Thread(target=answer, name="probes", daemon=True).start()


def _status(server: Server) -> dict[str, object]:
    executor, settings = server.executor, server.executor.settings
    described = executor.Describe(pb.DescribeRequest(), None)  # type: ignore[arg-type]
    return {
        "serving": not executor.admission.draining,
        "landlock_abi": described.landlock_abi,
        "seccomp": described.seccomp,
        "tls": settings.tls_enabled,
        "client_certificates": settings.tls_require_client_auth,
        "api_key": bool(settings.api_key or settings.previous_api_key),
        "python": described.python_version,
        "javascript": described.javascript,
        "packages": dict(described.packages),
        "load": {field.name: getattr(described.load, field.name) for field in pb.Load.DESCRIPTOR.fields},
    }


if __name__ == "__main__":
    run(_load_settings, on_listening=_answer_probes)
