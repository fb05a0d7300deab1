"""The Linux calls that Python doesn't wrap. Each raises OSError on failure."""

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long

_fork_holding_the_gil = ctypes.PyDLL(None, use_errno=True).fork

PR_SET_PDEATHSIG, PR_SET_DUMPABLE, PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS = 1, 4, 22, 38
_CAPABILITY_VERSION_3 = 0x20080522
_SECCOMP_MODE_FILTER = 2
_WAITID = {"x86_64": 247, "aarch64": 95}


class _FilterProgram(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def _checked(result: int, name: str) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{name}: {os.strerror(code)}")
    return result


def syscall(name: str, number: int, *arguments: int | bytes | None) -> int:
    words = [ctypes.c_long(item) if isinstance(item, int) else item for item in (number, *arguments)]
    return _checked(_libc.syscall(*words), name)


def prctl(option: int, first: int, second: int = 0) -> None:
    _checked(_libc.prctl(option, *map(ctypes.c_ulong, (first, second, 0, 0))), f"prctl({option})")


def fork() -> int:
    """For a process with one thread. It skips Python's at-fork hooks, which dirty a fifth of a worker's pages."""
    return _checked(_fork_holding_the_gil(), "fork")


def peak_memory_of_ended(pid: int) -> int:
    """Of a child that has yet to be reaped. Only the bare system call gives its usage and leaves it so."""
    usage = (ctypes.c_long * 18)()  # A struct rusage, whose fifth word is the peak in KiB.
    if number := _WAITID.get(os.uname().machine):
        syscall("waitid", number, os.P_PID, pid, None, os.WEXITED | os.WNOWAIT | os.WNOHANG, ctypes.addressof(usage))
    return int(usage[4]) << 10


def drop_capabilities() -> None:
    """Empty every set. With no_new_privs, not even root regains them by execve."""
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
    _checked(_libc.capset(header, bytes(24)), "capset")


def load_seccomp_filter(instructions: bytes) -> None:
    program = _FilterProgram(len(instructions) // 8, instructions)
    prctl(PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, ctypes.addressof(program))
