"""What an executor holds from start to end, embedded or standalone."""

from __future__ import annotations

import resource
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from executor_sidecar.directories import remove_tree
from executor_sidecar.server.pool import Pool
from executor_sidecar.server.zygotes import Zygote
from executor_sidecar.worker import kernel

if TYPE_CHECKING:
    from executor_sidecar.server.listening import Server
    from executor_sidecar.settings.executor import ExecutorSettings


@contextmanager
def running(
    settings: ExecutorSettings, directory: str, zygote: Zygote, keys: list[str], *, confined: bool = True
) -> Iterator[Server]:
    """A server, not yet listening, that owns `directory` and `zygote`."""
    with ExitStack() as cleanup:
        cleanup.callback(remove_tree, directory)
        cleanup.callback(zygote.close)
        # gRPC loads while the zygote does.
        from executor_sidecar.server.executor import Executor
        from executor_sidecar.server.listening import Server

        kernel.prctl(kernel.PR_SET_DUMPABLE, 0)  # Other processes of this user can't read the keys in memory.
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        pool = Pool(settings, directory, zygote, confined=confined)
        cleanup.callback(pool.close)
        yield Server(Executor(settings, pool), keys)
