"""The executor as a child of the application.

The host writes one line of JSON to stdin, reads one line back, and then keeps stdin open. The settings are
already validated, so this process never pays for importing pydantic.
"""

import json
import os
import select
import signal
import sys
from types import SimpleNamespace
from typing import Any

from executor_sidecar.server.zygotes import Zygote

_PARENT_CHECK_SECONDS = 0.5


def main() -> None:
    zygote = Zygote()
    from executor_sidecar.server.lifetime import running
    from executor_sidecar.server.pool import CannotConfineError

    order = json.loads(sys.stdin.readline())
    settings: Any = SimpleNamespace(**order["settings"])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        with running(settings, order["directory"], zygote, keys=[], confined=order["confined"]) as server:
            server.grpc.add_insecure_port(f"unix:{order['socket']}")  # Its directory admits this user alone.
            server.grpc.start()
            print("ready", flush=True)
            # A fork of the host may keep stdin open after the host itself is gone.
            while os.getppid() == order["parent"] and not select.select([0], [], [], _PARENT_CHECK_SECONDS)[0]:
                pass
    except CannotConfineError as error:
        print(error, flush=True)
    os._exit(0)
