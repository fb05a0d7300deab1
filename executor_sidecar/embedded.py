"""The executor as a child of the application: a supervisor, with the host's desk on its stdin.

The first message there holds the settings. They are already validated, so this process never imports pydantic.
"""

import os
import select
import signal
from types import SimpleNamespace

from executor_sidecar.launch import start_zygote

_PARENT_CHECK_SECONDS = 0.5


def main() -> None:
    """Serve until the host hangs up or is gone, and leave nothing behind."""
    started = start_zygote()  # First, so that it loads while the rest does.
    from typing import Any

    from executor_sidecar.conversation.orders import Order, Refused, Setup
    from executor_sidecar.frames.channel import Channel
    from executor_sidecar.server.lifetime import supervising
    from executor_sidecar.server.requirements import CannotConfineError
    from executor_sidecar.server.zygotes import Zygote

    desk = Channel(0, Setup | list[Order])
    select.select([0], [], [])
    try:
        setup, _ = desk.receive() or (None, [])
    except EOFError:
        return
    assert setup
    settings: Any = SimpleNamespace(**setup.settings)
    signal.signal(signal.SIGTERM, lambda *_: desk.hang_up())

    def check_parent() -> None:
        """A process that the host forked from C may keep the channel open after the host itself is gone."""
        if os.getppid() != setup.parent:
            desk.hang_up()
        supervisor.loop.call_later(_PARENT_CHECK_SECONDS, check_parent)

    try:
        with supervising(settings, setup.directory, Zygote(started), desk, confined=setup.confined) as supervisor:
            check_parent()
            supervisor.serve()
    except CannotConfineError as error:
        desk.send(Refused(0, "FAILED_PRECONDITION", str(error)))
    os._exit(0)
