"""What an executor holds from start to end, embedded or standalone."""

from __future__ import annotations

import resource
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from executor_sidecar.directories import remove_tree
from executor_sidecar.frames.channel import Channel
from executor_sidecar.server.supervisor import Supervisor
from executor_sidecar.server.zygotes import Zygote
from executor_sidecar.worker import kernel

if TYPE_CHECKING:
    from executor_sidecar.settings.executor import ExecutorSettings


@contextmanager
def supervising(
    settings: ExecutorSettings, directory: str, zygote: Zygote, desk: Channel, *, confined: bool = True
) -> Iterator[Supervisor]:
    """A supervisor, not yet serving, that owns `directory` and `zygote`. Raises CannotConfineError."""
    with ExitStack() as cleanup:
        cleanup.callback(remove_tree, directory)
        cleanup.callback(zygote.close)
        kernel.prctl(kernel.PR_SET_DUMPABLE, 0)  # Other processes of this user can't read the keys in memory.
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        supervisor = Supervisor(settings, directory, zygote, desk, confined=confined)
        cleanup.callback(supervisor.pool.close)
        supervisor.pool.prove_confinement()
        yield supervisor
