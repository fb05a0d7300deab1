"""Making a forked process look like a fresh `python`, in which common libraries work under confinement."""

import importlib
import mmap
import os
import site
import sys
import threading
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from executor_sidecar.worker import drawing, figures, machine, patches, repeatable, streams
from executor_sidecar.worker.confinement import import_paths
from executor_sidecar.worker.plan import Plan

real_urandom = os.urandom

# What most scripts import. Each addition makes every fork slower.
_COMMON_MODULES = "asyncio collections concurrent.futures.thread csv json math re statistics string textwrap"
_THREAD_STACK_BYTES = 2 << 20  # Stacks count against the memory limit; the default is 8 MiB each.


def load_runtime() -> None:
    for name in _COMMON_MODULES.split():
        importlib.import_module(name)


def prepare_zygote(plan: Plan) -> None:
    os.umask(0o077)
    os.mkdir(plan.directory)
    _move_home(plan.directory)
    sys.path[:] = import_paths()
    streams.open_as_pipes()
    if plan.confined:
        machine.install()
        if plan.landlock_abi < 3:
            from executor_sidecar.worker import old_kernels

            old_kernels.install(plan.landlock_abi)
        mmap.mmap = _PrivateMap  # type: ignore[misc]
    patches.install(confined=plan.confined)
    repeatable.install()  # First, so that preloaded libraries bind the same clock as later imports do.
    for name in plan.preload:
        with suppress(Exception):  # A script that imports a broken package gets the error itself.
            importlib.import_module(name)
    if "matplotlib.pyplot" in sys.modules:
        figures.warm_up()
    sys.dont_write_bytecode = True
    threading.stack_size(_THREAD_STACK_BYTES)


def prepare_worker(work: str, home: str, libraries: Sequence[str]) -> None:
    threading.main_thread()._set_native_id()  # type: ignore[attr-defined]
    _move_home(home)
    drawing.begin(work)
    sys.path[:0] = [work, *libraries]
    for directory in libraries:
        site.addsitedir(directory)


def _move_home(home: str) -> None:
    """Keep caches and temporary files out of the working directory, whose files go back to the host."""
    for variable in ("HOME", "TMPDIR", "POLARS_OOC_SPILL_DIR"):
        os.environ[variable] = home
    if tempfile := sys.modules.get("tempfile"):
        tempfile.tempdir = home  # type: ignore[attr-defined]


class _PrivateMap(mmap.mmap):
    """The sandbox refuses anonymous memory that is shared. With no other process, private is the same."""

    def __new__(cls, fileno: int, length: int, *args: Any, **options: Any) -> Any:
        if fileno == -1:
            args, options = (), {"access": mmap.ACCESS_COPY}
        return super().__new__(cls, fileno, length, *args, **options)
