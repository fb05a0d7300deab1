"""The compiled filter, for both architectures, run through a small BPF interpreter."""

import errno
import os
import struct

import pyseccomp
import pytest

from executor_sidecar.server.syscalls import compile_filter
from executor_sidecar.worker.plan import PID_PLACEHOLDER

ALLOW, REFUSE = pyseccomp.ALLOW, pyseccomp.ERRNO(errno.EPERM)
JUMPS = {0x15: int.__eq__, 0x25: int.__gt__, 0x35: int.__ge__, 0x45: int.__and__}


def verdict(program, architecture, number, *arguments):
    data = struct.pack("<IIQ6Q", number, architecture, 0, *arguments, *[0] * (6 - len(arguments)))
    at = value = 0
    while True:
        operation, if_true, if_false, operand = struct.unpack_from("<HBBI", program, 8 * at)
        at += 1
        match operation:
            case 0x06:
                return operand
            case 0x20:
                (value,) = struct.unpack_from("<I", data, operand)
            case 0x54:
                value &= operand
            case 0x05:
                at += operand
            case _:
                at += if_true if JUMPS[operation](value, operand) else if_false


@pytest.mark.parametrize("name", ["X86_64", "AARCH64"])
def test_the_policy_means_the_same_on_each_architecture(name):
    architecture = getattr(pyseccomp.Arch, name)
    program = compile_filter(2, architecture=name)
    for expected, call, *arguments in [
        (ALLOW, "read"),
        (ALLOW, "openat", 0, 0, os.O_WRONLY | os.O_TRUNC),
        (REFUSE, "openat", 0, 0, os.O_RDONLY | os.O_TRUNC),
        (REFUSE, "truncate"),
        (ALLOW, "clone", 0x3D0F00),
        (REFUSE, "clone", 0x1200011),
        (ALLOW, "kill", PID_PLACEHOLDER),
        (REFUSE, "kill", 1),
        (REFUSE, "kill", 2**64 - 1),
        (pyseccomp.ERRNO(0), "fchmodat"),
        (pyseccomp.ERRNO(errno.ENOSYS), "clone3"),
        *((REFUSE, call) for call in ("socket", "connect", "execve", "ptrace", "io_uring_setup", "keyctl", "bpf")),
    ]:
        assert verdict(program, architecture, pyseccomp.resolve_syscall(architecture, call), *arguments) == expected


def test_calls_of_the_32_bit_interfaces_are_refused():
    program = compile_filter(6, architecture="X86_64")
    assert verdict(program, pyseccomp.Arch.X86, 3) == REFUSE
    assert verdict(program, pyseccomp.Arch.X86_64, 0x40000000) == REFUSE
