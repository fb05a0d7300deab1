"""Telling libraries the run's memory and cores. They would otherwise size themselves for the whole machine."""

import functools
import math
import os
import resource
from contextlib import suppress
from typing import Any

_CPU_QUOTAS = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # cgroup v2, then v1
_MAX_CORES = 16  # Libraries start several threads a core, and each counts against the run's memory.
_THREAD_VARIABLES = ("POLARS_MAX_THREADS", "RAYON_NUM_THREADS", "NUMBA_NUM_THREADS", "LOKY_MAX_CPU_COUNT")
_DUCKDB_SHARE = 0.5  # Its limit covers only its buffers, and its results are copied into Python.

_real_sysconf = os.sysconf
_inherited_bytes = 0
_cores = 1


def install() -> None:
    """For the zygote, before it loads any library."""
    global _cores
    _cores = min(len(os.sched_getaffinity(0)), _cpu_quota(), _MAX_CORES)
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, str(_cores)))
    os.cpu_count = cores
    if hasattr(os, "process_cpu_count"):
        os.process_cpu_count = cores
    os.sysconf = _sysconf


def set_inherited_bytes(size: int) -> None:
    """What the zygote has loaded, which a worker's limit includes."""
    global _inherited_bytes
    _inherited_bytes = size


def cores() -> int:
    """The cores that a run can use."""
    return _cores


def memory_bytes() -> int:
    """The run's limit; in the zygote, which has none, the machine's memory."""
    physical = _real_sysconf("SC_PHYS_PAGES") * resource.getpagesize()
    limit = resource.getrlimit(resource.RLIMIT_DATA)[0]
    return physical if limit == resource.RLIM_INFINITY else min(physical, limit - _inherited_bytes)


def fit_duckdb(duckdb: Any) -> None:
    """With the right limit it spills to disk, and that goes where no file is returned from."""
    connect = duckdb.connect

    def settings() -> dict[str, object]:
        return {
            "memory_limit": f"{int(memory_bytes() * _DUCKDB_SHARE) >> 10}KiB",
            "threads": _cores,
            "temp_directory": os.path.expanduser("~/duckdb"),
        }

    @functools.wraps(connect)
    def connect_within_limits(database: Any = ":memory:", read_only: bool = False, config: Any = None) -> Any:
        if database == ":default:":  # It takes no settings, and already has ours.
            return connect(database)
        own = settings()
        # Databases in one folder would overwrite each other's spills.
        own["temp_directory"] = f"{own['temp_directory']}-{_folder_for(str(database))}"
        return connect(database, read_only, own | (config or {}))

    duckdb.connect = connect_within_limits
    for name, value in settings().items():
        duckdb.execute(f"SET {name} = ?", [value])


_databases: dict[object, int] = {}


def _folder_for(database: str) -> int:
    """DuckDB demands the same settings of all connections to one database. Each unnamed one is a new database."""
    key = object() if database in ("", ":memory:") else os.path.realpath(database)
    return _databases.setdefault(key, len(_databases))


def fit_psutil(psutil: Any) -> None:
    """dask and many scripts ask psutil."""
    of_machine = psutil.virtual_memory

    def virtual_memory() -> Any:
        total, free = memory_bytes(), _free_bytes()
        percent = round(100 * (total - free) / total, 1)
        return of_machine()._replace(total=total, available=free, free=free, used=total - free, percent=percent)

    psutil.virtual_memory = virtual_memory
    psutil.cpu_count = lambda logical=True: _cores


def fit_mimetypes(mimetypes: Any) -> None:
    """It would open a web server's table wherever one exists, and fail, as a script may read only the system's."""
    mimetypes.knownfiles[:] = ["/etc/mime.types"]


def _free_bytes() -> int:
    with open("/proc/self/statm") as statm:
        used = int(statm.read().split()[5]) * resource.getpagesize() - _inherited_bytes
    return max(0, memory_bytes() - max(0, used))


def _sysconf(name: str | int, /) -> int:
    number = os.sysconf_names.get(name) if isinstance(name, str) else name
    if number in (os.sysconf_names["SC_NPROCESSORS_ONLN"], os.sysconf_names["SC_NPROCESSORS_CONF"]):
        return _cores
    if number == os.sysconf_names["SC_PHYS_PAGES"]:
        return memory_bytes() // resource.getpagesize()
    if number == os.sysconf_names["SC_AVPHYS_PAGES"]:
        return _free_bytes() // resource.getpagesize()
    return _real_sysconf(name)


def _cpu_quota() -> int:
    """A container's share of processors, rounded up."""
    for names in _CPU_QUOTAS:
        with suppress(OSError, ValueError):  # ValueError: the quota is "max".
            quota, period = (int(word) for name in names for word in _read(f"/sys/fs/cgroup/{name}").split())
            if quota > 0:
                return math.ceil(quota / period)
    return _MAX_CORES


def _read(path: str) -> str:
    with open(path) as file:
        return file.read()
