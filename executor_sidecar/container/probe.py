"""The health check: prints the executor's status as JSON, and fails unless it takes new runs."""

import json
import socket
import sys

from executor_sidecar.settings.container import STATUS_SOCKET

_PATIENCE_SECONDS = 8


def main() -> None:
    try:
        with socket.socket(socket.AF_UNIX) as executor:
            executor.settimeout(_PATIENCE_SECONDS)
            executor.connect(STATUS_SOCKET)
            status = json.load(executor.makefile("rb"))
    except (OSError, ValueError) as error:
        sys.exit(f"the executor doesn't answer: {error}")
    print(json.dumps(status))
    sys.exit(not status["serving"])


if __name__ == "__main__":
    main()
