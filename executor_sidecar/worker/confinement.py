"""Confining a worker. This happens before it sees any code, and any failure ends the process."""

import os
import re
import resource
import struct
import sys
import sysconfig

from executor_sidecar.worker import kernel, landlock, machine
from executor_sidecar.worker.plan import PID_PLACEHOLDER, Plan, Special

LINK_DESCRIPTOR = 3
_MAX_OPEN_FILES = 1024

# Data that the standard library and common packages read. None of it is the application's.
_SYSTEM_DATA = """
    /dev/random /dev/urandom /dev/zero /etc/fonts /etc/ld.so.cache /etc/localtime /etc/mime.types
    /etc/os-release /etc/timezone /proc/cpuinfo /proc/meminfo /sys/devices/system/cpu /sys/fs/cgroup
    /usr/lib/locale /usr/local/share/fonts /usr/share/fonts /usr/share/zoneinfo
"""
# A subinterpreter reads the first as it starts. Libraries for maps read the second, which pip put there, on import.
_ENVIRONMENT_DATA = ("pyvenv.cfg", "share/xyzservices")
_PACKAGE_DIRECTORIES = ("lib-dynload", "site-packages", "dist-packages")
_OWN_PROC_FILES = [f"/proc/self/{name}" for name in ("cgroup", "maps", "stat", "statm", "status")]


def import_paths() -> list[str]:
    """The standard library and site-packages: sys.path without the application and editable installs."""
    stdlib = {sysconfig.get_path("stdlib"), sysconfig.get_config_var("DESTSHARED")}
    return [path for path in sys.path if path in stdlib or os.path.basename(path) in _PACKAGE_DIRECTORIES]


class Confinement:
    """Prepared once in the zygote, applied in each worker."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        with open("/proc/self/maps") as maps:
            mapped = set(re.findall(r" (/\S.*)", maps.read()))
        self._loaders = [path for path in mapped if re.search(r"/ld-[^/]*\.so", path)]
        libraries = {os.path.dirname(path) for path in mapped if re.search(r"/(libc[.-]|ld-)[^/]*$", path)}
        if sys.base_prefix != "/usr":  # pyenv and conda keep their own shared libraries.
            libraries.add(os.path.join(sys.base_prefix, "lib"))
        # conda keeps its time zones inside its prefix.
        time_zones = filter(None, (sysconfig.get_config_var("TZPATH") or "").split(os.pathsep))
        environment = [os.path.join(sys.prefix, name) for name in _ENVIRONMENT_DATA]
        own_code = os.path.dirname(__file__)  # Parts of it load only when a script needs them.
        data = [own_code, *time_zones, *environment, *_SYSTEM_DATA.split()]
        self._rules = [
            *landlock.rules([*import_paths(), *libraries, *data], landlock.READ),
            *landlock.rules(["/dev/null"], landlock.WRITE),
        ]
        # What the zygote has loaded doesn't count against a run.
        with open("/proc/self/statm") as statm:
            inherited = int(statm.read().split()[5]) * resource.getpagesize()
        machine.set_inherited_bytes(inherited)
        self.max_data_bytes = inherited + plan.max_memory_bytes

    def apply(self, own_directories: list[str], extra: Special) -> None:
        if self._plan.confined:
            _volunteer_for_oom_killer()
            self._limit_resources()
            kernel.prctl(kernel.PR_SET_NO_NEW_PRIVS, 1)
            self._restrict_paths(own_directories, extra)
            kernel.drop_capabilities()
            self._restrict_system_calls(extra)
        _close_inherited_descriptors()

    def _limit_resources(self) -> None:
        # Not RLIMIT_AS, which breaks numpy, nor RLIMIT_NPROC, which counts the whole user.
        # The supervisor's monitor watches what these miss.
        for kind, wanted in (
            (resource.RLIMIT_DATA, self.max_data_bytes),
            (resource.RLIMIT_FSIZE, self._plan.max_disk_bytes),
            (resource.RLIMIT_NOFILE, _MAX_OPEN_FILES),
            (resource.RLIMIT_CORE, 0),
        ):
            inherited = resource.getrlimit(kind)[1]
            limit = wanted if inherited == resource.RLIM_INFINITY else min(wanted, inherited)
            resource.setrlimit(kind, (limit, limit))

    def _restrict_paths(self, own_directories: list[str], extra: Special) -> None:
        if not self._plan.landlock_abi:  # The supervisor allows this only under single_tenant.
            return
        granted = [
            *self._rules,
            *landlock.rules(own_directories, landlock.WRITE),
            *landlock.rules([*_OWN_PROC_FILES, *extra.libraries], landlock.READ),
        ]
        if extra.node:
            granted += landlock.rules([extra.node, *self._loaders], landlock.RUN)
            granted += landlock.rules(_node_libraries(extra.node), landlock.READ)
        landlock.restrict(self._plan.landlock_abi, granted)

    def _restrict_system_calls(self, extra: Special) -> None:
        template = extra.seccomp_filter or self._plan.seccomp_filter
        placeholder, pid = struct.pack("I", PID_PLACEHOLDER), struct.pack("I", os.getpid())
        kernel.load_seccomp_filter(template.replace(placeholder, pid))


def _volunteer_for_oom_killer() -> None:
    """When the machine runs out of memory, the kernel must take a worker and not the supervisor."""
    descriptor = os.open("/proc/self/oom_score_adj", os.O_WRONLY)
    os.write(descriptor, b"1000")


def _node_libraries(node: str) -> list[str]:
    prefix = os.path.dirname(os.path.dirname(node))
    return ["/usr/share/nodejs"] if prefix == "/usr" else [os.path.join(prefix, "lib")]


def _close_inherited_descriptors() -> None:
    os.closerange(LINK_DESCRIPTOR + 1, _MAX_OPEN_FILES)
