"""Choosing the zygote for a script, and keeping zygotes alive."""

from __future__ import annotations

import os
import platform
import re
import shutil
import threading
from functools import cache, cached_property
from importlib.util import find_spec
from typing import TYPE_CHECKING

from msgspec import msgpack, structs

from executor_sidecar.directories import remove_tree
from executor_sidecar.frames import Job, Kind, frame
from executor_sidecar.server.syscalls import compile_filter
from executor_sidecar.server.zygotes import Worker, Zygote, ZygoteLostError
from executor_sidecar.worker import landlock
from executor_sidecar.worker.plan import Plan, Special

if TYPE_CHECKING:
    from executor_sidecar.settings.executor import ExecutorSettings

Preload = tuple[str, ...]

# The more a zygote has loaded, the slower it forks. So there are several, each started when a script first
# imports one of its packages. The first row that matches wins.
_FRAMES = ("numpy", "numpy.random", "pandas")
_PLOTS = (*_FRAMES, "matplotlib.pyplot")
_SCIENCE = (
    *_PLOTS,
    *(f"scipy.{name}" for name in ("interpolate", "optimize", "sparse", "stats")),
    *(f"sklearn.{name}" for name in ("cluster", "ensemble", "linear_model", "metrics", "model_selection")),
    "seaborn",
)
_ZYGOTES: list[tuple[set[str], Preload]] = [
    ({"scipy", "seaborn", "sklearn"}, _SCIENCE),
    ({"matplotlib"}, _PLOTS),
    ({"numpy", "pandas"}, _FRAMES),
]
_HEAVY_IMPORT = re.compile(r"(?:import|from|,)[ \t]*(numpy|pandas|matplotlib|scipy|seaborn|sklearn)\b")
_HEAVY_SPARES = 2
# What most scripts for these zygotes do in some form. It prints nothing and leaves no state.
_DATA_REHEARSAL = """
import pandas as pd
frame = pd.DataFrame({"key": ["a", "b"], "count": [1, 2], "share": [0.5, 1.5]})
len(frame[frame.share > 0].groupby("key")["count"].sum().sort_values().to_dict())
"""


class CannotConfineError(Exception):
    """This machine lacks something that confinement needs."""


class Pool:
    def __init__(self, settings: ExecutorSettings, directory: str, first: Zygote, *, confined: bool) -> None:
        """Adopt `first` as the lean zygote, and prove that it can confine a worker."""
        abi = _landlock_abi(settings.single_tenant) if confined else 0
        self.plan = Plan(
            directory=directory,
            confined=confined,
            landlock_abi=abi,
            seccomp_filter=_seccomp_filter(abi) if confined else b"",
            max_memory_bytes=settings.max_memory_bytes,
            max_disk_bytes=settings.max_disk_bytes,
            blocked_imports=settings.blocked_imports if confined else [],
            allowed_imports=settings.allowed_imports if confined else None,
            blocked_calls=settings.blocked_calls if confined else [],
        )
        self._lean_spares = settings.warm_workers
        self._lock = threading.Lock()
        self._zygotes: dict[Preload, Zygote] = {(): self._begin(first, ())}
        self._prove_confinement()

    @cached_property
    def node(self) -> str:
        """The path of Node.js; empty if this machine has none."""
        found = shutil.which("node")
        return os.path.realpath(found) if found else ""

    @property
    def warm_workers(self) -> int:
        return sum(zygote.spare_count for zygote in list(self._zygotes.values()))

    def take(self, preload: Preload = (), special: Special | None = None) -> Worker:
        for last_try in (False, True):
            zygote = self._zygote(preload)
            try:
                return zygote.fork_special(special) if special else zygote.take_spare()
            except ZygoteLostError:
                self._forget(preload, zygote)
                if last_try:
                    raise
        raise AssertionError

    def rights_for_node(self) -> Special:
        return Special(node=self.node, seccomp_filter=_seccomp_filter(self.plan.landlock_abi, may_exec=True))

    def close(self) -> None:
        for preload, zygote in list(self._zygotes.items()):
            self._forget(preload, zygote)

    def _zygote(self, preload: Preload) -> Zygote:
        with self._lock:
            if preload not in self._zygotes:
                self._zygotes[preload] = self._begin(Zygote(), preload)
            return self._zygotes[preload]

    def _begin(self, zygote: Zygote, preload: Preload) -> Zygote:
        directory = os.path.join(self.plan.directory, os.urandom(4).hex())
        plan = structs.replace(self.plan, directory=directory, preload=preload)
        if preload:
            plan.rehearsal = _DATA_REHEARSAL
        zygote.begin(plan, _HEAVY_SPARES if preload else self._lean_spares)
        return zygote

    def _forget(self, preload: Preload, zygote: Zygote) -> None:
        with self._lock:
            if self._zygotes.get(preload) is not zygote:
                return
            del self._zygotes[preload]
        zygote.close()
        remove_tree(zygote.directory)

    def _prove_confinement(self) -> None:
        try:
            worker = self.take()
        except ZygoteLostError:
            raise CannotConfineError("the zygote process didn't start") from None
        worker.listening = True
        worker.send(frame(Kind.JOB, msgpack.encode(Job())))
        complaint = "" if worker.receive() else os.read(worker.stderr, 1 << 16).decode(errors="replace") or "?"
        worker.close()
        if complaint:
            self.close()
            raise CannotConfineError(f"a worker couldn't confine itself ({complaint.strip().splitlines()[-1]})")


def preload_for(code: str) -> Preload:
    """What to have loaded before this code runs. A wrong guess costs only time."""
    imported = set(filter(_installed, _HEAVY_IMPORT.findall(code))) if "import" in code else set()
    return next((preload for triggers, preload in _ZYGOTES if imported & triggers), ())


@cache
def _installed(package: str) -> bool:
    return find_spec(package) is not None


def _landlock_abi(single_tenant: bool) -> int:
    if platform.machine() not in ("x86_64", "aarch64"):
        raise CannotConfineError(f"the seccomp policy covers x86-64 and arm64, not {platform.machine()}")
    try:
        return landlock.abi_version()
    except OSError as error:
        if single_tenant:
            return 0
        raise CannotConfineError(
            f"Landlock is not available ({error.strerror}); it needs Linux 5.13 or later with landlock among "
            "its security modules, and gVisor has none. Only an executor in a container of its own can do without, "
            "by the setting single_tenant, which accepts the container as the only boundary"
        ) from None


@cache
def _seccomp_filter(landlock_abi: int, may_exec: bool = False) -> bytes:
    try:
        return compile_filter(landlock_abi, may_exec=may_exec)
    except (RuntimeError, OSError) as error:
        raise CannotConfineError(f"libseccomp 2.5 or later is needed, as in Debian's libseccomp2 ({error})") from None
