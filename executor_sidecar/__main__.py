"""The executor as a service: `python -m executor_sidecar [codemode.yaml]`."""

import gc
import logging
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from typing import NoReturn

# gRPC reads this as it loads. Its own lines, such as one for each failed handshake, aren't JSON.
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

from executor_sidecar.server.executor import running
from executor_sidecar.server.listening import ListenError, Server, accepted_keys
from executor_sidecar.server.logs import Log
from executor_sidecar.server.requirements import CannotConfineError
from executor_sidecar.settings.executor import ExecutorSettings
from executor_sidecar.settings.loading import SettingsError

_CANNOT_START = 78  # EX_CONFIG: starting it again won't help.


def main() -> None:
    run(lambda: ExecutorSettings.from_file(*sys.argv[1:2]))


def run(load: Callable[[], ExecutorSettings], on_listening: Callable[[Server], None] | None = None) -> NoReturn:
    """Serve until a signal comes, and end the process."""
    try:
        serve(load(), on_listening)
    except (SettingsError, ListenError, CannotConfineError) as error:
        Log("ERROR")("cannot_start", logging.ERROR, reason=str(error))
        os._exit(_CANNOT_START)
    os._exit(0)


def serve(settings: ExecutorSettings, on_listening: Callable[[Server], None] | None = None) -> None:
    keys = accepted_keys(settings)
    stopping = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stopping.set())
    try:
        directory = tempfile.mkdtemp(prefix="codemode-", dir=settings.work_dir)
    except OSError as error:
        raise SettingsError(f"work_dir: can't make a directory in it: {error}") from None
    with running(settings, directory) as executor:
        server = Server(executor, keys)
        address = server.listen(settings)
        if on_listening:  # It may add a socket, which gRPC allows only before the start.
            on_listening(server)
        gc.freeze()  # A full collection stops every stream, and would spend most of its time on the modules.
        server.grpc.start()
        log, abi = server.executor.log, server.executor.pool.plan.landlock_abi
        log("listening", address=address, tls=settings.tls_enabled, landlock_abi=abi)
        if not abi:
            log("single_tenant", logging.WARNING, reason="without Landlock, scripts can read this container's files")
        while not stopping.wait(0.2):
            server.health.review()
        _drain(server)


def _drain(server: Server) -> None:
    """Refuse new runs as retryable, and wait for those under way."""
    admission = server.executor.admission
    admission.draining = True
    server.health.review()
    server.executor.log("draining", running=admission.load().running)
    while admission.load().running:
        time.sleep(0.02)
    # Lets the last results leave. Cancelling the idle streams would make gRPC write to their clients' stderr.
    server.grpc.stop(grace=60).wait(0.25)


if __name__ == "__main__":
    main()
