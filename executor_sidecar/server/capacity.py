"""What the machine or the container has, and how much of it is free. All runs draw on it together."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

Resource = Literal["memory", "disk", "threads"]

_MIB = 1 << 20
_OWN_MEMORY = 512 * _MIB  # The executor and its zygotes.
_GROWTH_PER_CORE = 256 * _MIB  # What scripts can take between two looks of the monitor, with room to spare.
_MAX_DISK_HEADROOM = 128 * _MIB
_AVAILABLE = re.compile(r"^(?:MemAvailable|SwapFree): +(\d+)", re.MULTILINE)
# The names in a control group of version 2 and of version 1: the limit, the use, and what the kernel can reclaim.
_MEMORY_FILES = (
    ("memory.max", "memory.current", r"(?:in)?active_file|slab_reclaimable"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", r"total_(?:in)?active_file"),
)


class Supply(NamedTuple):
    """How much of a resource is free, and how much of that must stay so."""

    free: int
    headroom: int


class Capacity:
    """The kernel's own accounts, which include socket buffers, page tables and the files on a tmpfs."""

    def __init__(self, directory: str) -> None:
        self._directory = directory
        physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
        self._memory_groups = [
            (limit, group, use, re.compile(rf"^(?:{reclaimable}) (\d+)", re.MULTILINE))
            for group in _groups("memory")
            for name, use, reclaimable in _MEMORY_FILES
            if 0 < (limit := _number(group / name)) < physical
        ]
        self._thread_groups = [(limit, group) for group in _groups("pids") if (limit := _number(group / "pids.max"))]
        self.memory = min([physical, *(limit for limit, *_ in self._memory_groups)])
        self.cores = min([len(os.sched_getaffinity(0)), *filter(None, map(_cores_of, _groups("cpu")))])

    def memory_for_workers(self) -> int:
        """What is left beside the executor itself."""
        return self.memory - _OWN_MEMORY

    def supplies(self) -> dict[Resource, Supply]:
        """What is free now."""
        memory = [sum(map(int, _AVAILABLE.findall(_text(Path("/proc/meminfo"))))) << 10 or self.memory]
        for limit, group, use, reclaimable in self._memory_groups:
            cached = sum(map(int, reclaimable.findall(_text(group / "memory.stat"))))
            memory.append(limit - _number(group / use) + cached)
        found: dict[Resource, Supply] = {
            "memory": Supply(min(memory), min(self.memory // 12, self.cores * _GROWTH_PER_CORE))
        }
        with suppress(OSError):
            if size := (disk := os.statvfs(self._directory)).f_blocks * disk.f_frsize:
                found["disk"] = Supply(disk.f_bavail * disk.f_frsize, min(size // 12, _MAX_DISK_HEADROOM))
        if threads := [Supply(limit - _number(at / "pids.current"), limit // 12) for limit, at in self._thread_groups]:
            found["threads"] = min(threads)
        return found


def read(path: str | Path) -> bytes:
    """A file of the kernel's. `open` makes three times the system calls, and each hands the GIL to another thread."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return b"".join(iter(lambda: os.read(descriptor, 1 << 16), b""))
    finally:
        os.close(descriptor)


def _groups(controller: str) -> list[Path]:
    """The control groups that may bind this process: its own and those above it."""
    groups: list[Path] = []
    for line in _text(Path("/proc/self/cgroup")).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            groups += [Path("/sys/fs/cgroup", controllers and controller, level) for level in (own, *own.parents)]
    return groups


def _cores_of(group: Path) -> int:
    """0 where the group has no quota."""
    words = _text(group / "cpu.max").split() or [_text(group / f"cpu.cfs_{name}_us") for name in ("quota", "period")]
    return math.ceil(int(words[0]) / int(words[1])) if words[0].strip().isdigit() else 0


def _number(path: Path) -> int:
    """0 for a file that is missing or says "max"."""
    return int(text) if (text := _text(path).strip()).isdigit() else 0


def _text(path: Path) -> str:
    try:
        return read(path).decode(errors="replace")
    except OSError:
        return ""
