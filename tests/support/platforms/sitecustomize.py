"""Makes this machine pass for another, in each Python process that has this folder on its PYTHONPATH.

SIMULATED names the platform. The kernel still enforces whatever the executor then asks of it.
"""

import ctypes.util
import errno
import fcntl
import os
import struct

from executor_sidecar.worker import kernel

_CREATE_RULESET, _ASK_VERSION = 444, 1
_real_syscall = kernel.syscall


def _landlock(answer):
    def syscall(name, number, *arguments):
        given = answer(*arguments) if number == _CREATE_RULESET else None
        return given or _real_syscall(name, number, *arguments)

    kernel.syscall = syscall


def _fail(code):
    raise OSError(code, os.strerror(code))


def _refusing_scopes(handled, size, flags):
    if flags != _ASK_VERSION and struct.unpack("QQQ", handled)[2]:
        _fail(errno.EINVAL)


match os.environ["SIMULATED"].split():
    case ["abi", abi]:
        _landlock(lambda handled, size, flags: flags == _ASK_VERSION and int(abi))
    case ["rhel"]:
        _landlock(_refusing_scopes)
    case ["landlock", "fails", code]:
        _landlock(lambda *arguments: _fail(getattr(errno, code)))
    case ["standalone", "python"]:
        del fcntl.F_OFD_GETLK, fcntl.F_OFD_SETLK, fcntl.F_OFD_SETLKW
    case ["no", "libseccomp"]:
        _find = ctypes.util.find_library
        ctypes.util.find_library = lambda name: None if name == "seccomp" else _find(name)
    case ["early", "libseccomp"]:
        import pyseccomp

        _add_rule = pyseccomp.SyscallFilter.add_rule

        def add_rule(self, action, call, *arguments):
            if call in ("clone3", "close_range", "epoll_pwait2", "faccessat2", "openat2"):
                _fail(errno.EINVAL)
            _add_rule(self, action, call, *arguments)

        pyseccomp.SyscallFilter.add_rule = add_rule
