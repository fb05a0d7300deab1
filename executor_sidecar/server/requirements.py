"""What a machine needs in order to confine a script, and how to get what it lacks."""

import errno
import json
import platform
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from executor_sidecar.server.syscalls import compile_filter
from executor_sidecar.worker import landlock

_FIRST_WITH_LANDLOCK = (5, 13)
_GVISORS_BUILD_DATE = "Jan 10 15:06:54 PST 2016"  # It gives this one whenever it was built.
_USUAL_MODULES = "lockdown,yama,integrity,apparmor,selinux,bpf"
_WITHOUT_LANDLOCK = (
    "Only an executor in a container of its own can do without, by the setting single_tenant, "
    "which accepts the container as the only boundary"
)
_INSTALLS = {
    "apt-get": "apt-get install libseccomp2",
    "dnf": "dnf install libseccomp",
    "zypper": "zypper install libseccomp2",
    "pacman": "pacman -S libseccomp",
    "apk": "apk add libseccomp",
}


class CannotConfineError(Exception):
    """This machine lacks something that confinement needs."""


def check_processor() -> str:
    """The architecture, if the seccomp policy covers it."""
    if (machine := platform.machine()) not in ("x86_64", "aarch64"):
        raise CannotConfineError(f"the seccomp policy covers x86-64 and arm64, not {machine}")
    return machine


def landlock_abi(*, single_tenant: bool = False) -> int:
    """The ABI to confine with. It is 0 for a single tenant's executor on a kernel without Landlock."""
    try:
        return landlock.abi_version()
    except OSError as error:
        if single_tenant:
            return 0
        raise CannotConfineError(
            f"Landlock is not available ({error.strerror}). {_way_to_landlock(error.errno)}. {_WITHOUT_LANDLOCK}"
        ) from None


@cache
def seccomp_filter(abi: int, *, may_exec: bool = False) -> bytes:
    """The compiled policy, for a kernel with that Landlock ABI."""
    try:
        return compile_filter(abi, may_exec=may_exec)
    except (ImportError, RuntimeError, OSError) as error:
        command = next((command for program, command in _INSTALLS.items() if shutil.which(program)), None)
        remedy = f"Run `sudo {command}`" if command else "Install it with the system's package manager"
        raise CannotConfineError(f"libseccomp 2.5 or later is needed ({error}). {remedy}") from None


def _way_to_landlock(code: int | None) -> str:
    if code == errno.EOPNOTSUPP:
        modules = _read("/sys/kernel/security/lsm").strip() or _USUAL_MODULES
        return f"The kernel has it, turned off: add `lsm=landlock,{modules}` to its command line, and reboot"
    if "gvisor" in (release := platform.release()).lower() or _GVISORS_BUILD_DATE in platform.version():
        return "This is gVisor, which has none: use another runtime, such as runc"
    if tuple(map(int, re.findall(r"\d+", release)[:2])) < _FIRST_WITH_LANDLOCK:
        return f"It came with Linux 5.13, and this is {release}: upgrade the kernel"
    if "Seccomp:\t2" in _read("/proc/self/status"):
        return (
            "This process is under a seccomp filter, which may be what blocks it: allow the three landlock_* calls in "
            "the container's profile, or add `SystemCallFilter=@sandbox` to the systemd unit"
        )
    return "The kernel was built without it: use one with CONFIG_SECURITY_LANDLOCK=y"


def _read(path: str) -> str:
    with suppress(OSError):
        return Path(path).read_text()
    return ""


def _describe_landlock() -> str:
    abi = landlock_abi()
    return f"ABI {abi}" + ("; a move between folders is made by copying" if abi == 1 else "")


def _describe_libseccomp() -> str:
    return f"compiles the policy, to {len(seccomp_filter(0)) // 8} instructions"


def main() -> None:
    """For `codemode doctor`: print, as JSON, each requirement's name, whether it is met, and the details."""
    checks: dict[str, Callable[[], str]] = {
        "processor": check_processor,
        "landlock": _describe_landlock,
        "libseccomp": _describe_libseccomp,
    }
    findings = []
    for name, check in checks.items():
        try:
            findings.append((name, True, check()))
        except CannotConfineError as error:
            findings.append((name, False, str(error)))
    print(json.dumps(findings))
