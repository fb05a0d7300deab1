"""Landlock: which paths a worker can reach. See landlock(7)."""

import errno
import os
import stat
import struct
from collections.abc import Iterable

from executor_sidecar.worker import kernel

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446  # The same on every architecture.
_ASK_VERSION = _PATH_BENEATH = 1

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _REMOVE_DIR, _REMOVE_FILE = (1 << bit for bit in range(6))
_MAKE_DIR, _MAKE_REG, _MAKE_SYM, _REFER, _TRUNCATE = (1 << bit for bit in (7, 8, 12, 13, 14))
_ON_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE

READ = _READ_FILE | _READ_DIR
RUN = _READ_FILE | _EXECUTE
WRITE = READ | _WRITE_FILE | _TRUNCATE | _REMOVE_DIR | _REMOVE_FILE | _MAKE_DIR | _MAKE_REG | _MAKE_SYM | _REFER

Rule = tuple[int, int]  # An O_PATH descriptor, and the access granted beneath it.


def abi_version() -> int:
    """The newest Landlock ABI whose features this kernel really takes. Raises OSError where it has none.

    Some RHEL 9 kernels report 6 and refuse its scopes. The seccomp filter denies all that those would.
    """
    abi = kernel.syscall("landlock_create_ruleset", _CREATE_RULESET, None, 0, _ASK_VERSION)
    while True:
        try:
            os.close(_create_ruleset(abi))
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.E2BIG) or abi == 1:
                raise
            abi -= 1
        else:
            return abi


def rules(paths: Iterable[str], access: int) -> list[Rule]:
    """Rules for those of the paths that exist."""
    found = []
    for path in paths:
        try:
            descriptor = os.open(path, os.O_PATH)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            continue
        found.append((descriptor, access if stat.S_ISDIR(os.fstat(descriptor).st_mode) else access & _ON_FILES))
    return found


def restrict(abi: int, granted: Iterable[Rule]) -> None:
    """Deny this process everything that the ABI can deny, apart from what is granted."""
    files, ruleset = _file_rights(abi), _create_ruleset(abi)
    for descriptor, access in granted:
        rule = struct.pack("=Qi", access & files, descriptor)
        kernel.syscall("landlock_add_rule", _ADD_RULE, ruleset, _PATH_BENEATH, rule, 0)
    kernel.syscall("landlock_restrict_self", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def _file_rights(abi: int) -> int:
    return (1 << {1: 13, 2: 14, 3: 15, 4: 15}.get(abi, 16)) - 1


def _create_ruleset(abi: int) -> int:
    tcp = 0b11 if abi >= 4 else 0
    signals_and_abstract_sockets = 0b11 if abi >= 6 else 0
    handled = struct.pack("QQQ", _file_rights(abi), tcp, signals_and_abstract_sockets)
    return kernel.syscall("landlock_create_ruleset", _CREATE_RULESET, handled, len(handled), 0)
