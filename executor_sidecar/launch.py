"""Starting a part of the executor under this interpreter. A first run waits for what this imports."""

import _socket
import os
import subprocess
import sys
from contextlib import suppress

_ZYGOTE_ENVIRONMENT = {
    "LANG": "C.UTF-8",
    "USER": "codemode",
    "PYTHONHASHSEED": "0",  # Sets iterate alike on every replica, which replay needs.
    "PYTHONUNBUFFERED": "1",  # A kill loses no output.
    "MPLBACKEND": "Agg",
    "JOBLIB_MULTIPROCESSING": "0",
    # Each of these threads would cost memory, and none may exist in a zygote.
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "NUMEXPR_NUM_THREADS": "1",
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "JE_ARROW_MALLOC_CONF": "background_thread:false",
}


def python_command(module: str) -> list[str]:
    """A command that calls `module.main()`, and finds packages where this process found them.

    The extra paths go last, so that nothing of the application's shadows the standard library.
    """
    checkout = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    paths = [*(path for path in sys.path[1:] if os.path.isabs(path)), checkout]
    code = f"import sys; sys.path += [p for p in {paths!r} if p not in sys.path]; import {module} as m; m.main()"
    return [sys.executable, "-P", "-c", code]


def start_zygote() -> tuple[subprocess.Popen[bytes], int]:
    """The process, and the near end of its channel."""
    # Where this interpreter itself is found; none of the rest is the workers' business.
    location = {name: os.environ[name] for name in ("LD_LIBRARY_PATH", "PYTHONHOME") if name in os.environ}
    ours, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    try:
        process = subprocess.Popen(
            [*python_command("executor_sidecar.worker.zygote"), str(theirs.fileno())],
            env=_ZYGOTE_ENVIRONMENT | location,
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
        change_scheduling(process.pid, os.SCHED_BATCH, os.SCHED_OTHER)  # Workers mustn't inherit a supervisor's.
        return process, ours.detach()
    finally:
        ours.close()
        theirs.close()


def change_scheduling(thread: int, old: int, new: int) -> None:
    """Change a thread's policy if it is `old`. That only saves time, so a kernel may refuse."""
    with suppress(OSError):
        if os.sched_getscheduler(thread) == old:
            os.sched_setscheduler(thread, new, os.sched_param(0))
