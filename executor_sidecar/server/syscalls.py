"""The system calls that a worker may make. Everything else fails with EPERM; nothing kills.

Left out, among others: socket, fork, execve, ptrace, process_vm_*, pidfd_*, io_uring, bpf, System V IPC,
keyrings, inotify, memfd_create, mount, unshare, setuid and timer_create (which could wake a stopped worker).
"""

import errno
import fcntl
import mmap
import os
import socket
import tempfile
import termios
from collections.abc import Iterator

from executor_sidecar.worker.plan import PID_PLACEHOLDER

_ALLOWED = """
    # Memory
    brk madvise mbind get_mempolicy membarrier mincore mprotect mremap msync munmap
    # Paths. Landlock decides which; it doesn't cover the stat family.
    access chdir faccessat faccessat2 fchdir getcwd getdents getdents64 link linkat lstat mkdir mkdirat
    newfstatat readlink readlinkat rename renameat renameat2 rmdir stat statfs statx symlink symlinkat
    umask unlink unlinkat
    # Descriptors that the worker already has
    close close_range copy_file_range dup dup2 dup3 fadvise64 fdatasync flock fstat fstatfs fsync ftruncate
    lseek pread64 preadv preadv2 pwrite64 pwritev pwritev2 read readv sendfile write writev
    getpeername getsockname getsockopt recvfrom recvmsg sendto shutdown
    # Waiting
    epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 futex pause
    pipe pipe2 poll ppoll pselect6 sched_yield select wait4 waitid
    # Time
    alarm clock_getres clock_gettime clock_nanosleep getitimer gettimeofday nanosleep setitimer time times
    timerfd_create timerfd_gettime timerfd_settime
    # Its own threads and signal handlers
    arch_prctl exit exit_group restart_syscall rseq rt_sigaction rt_sigpending rt_sigprocmask rt_sigreturn
    rt_sigsuspend rt_sigtimedwait set_robust_list set_tid_address sigaltstack
    # Facts about itself and the machine
    getcpu getegid geteuid getgid getgroups getpgrp getpid getppid getrandom getresgid getresuid getrlimit
    getrusage gettid getuid sched_get_priority_max sched_get_priority_min setrlimit sysinfo uname
"""

# Their first argument is a pid, which must be the worker's own or 0. A worker leads its own process group.
_ON_ITSELF = """
    getpgid getsid kill prlimit64 rt_sigqueueinfo rt_tgsigqueueinfo sched_getaffinity sched_getparam
    sched_getscheduler sched_setaffinity tgkill
"""

# Calls that get an answer without running.
_ANSWERS = {
    # Landlock doesn't cover modes and times, and shutil.copy2 needs these to succeed.
    # The one socket option that matters to a pair would enlarge its buffer past what the monitor counts.
    0: "chmod fchmod fchmodat setsockopt",
    # Callers carry on without attributes or preallocation, which would also take disk faster than we watch.
    errno.EOPNOTSUPP: """
        fallocate fgetxattr flistxattr fremovexattr fsetxattr getxattr lgetxattr listxattr llistxattr
        lremovexattr lsetxattr removexattr setxattr
    """,
    # Their arguments lie in memory, where a filter can't look. Callers fall back to the older call.
    errno.ENOSYS: "clone3 openat2",
}
# Calls since Linux 6.5, which libseccomp may not know by name, have the same number on every architecture.
_RECENT_CALLS = range(451, 480)
# So have these, some of which the first releases of libseccomp 2.5 don't know.
_NUMBERS = {"clone3": 435, "close_range": 436, "openat2": 437, "faccessat2": 439, "epoll_pwait2": 441}

_CLONE_THREAD = 0x10000
_CLONE_NAMESPACES = 0x7E020000
_PRCTL_NAMES = (15, 16, 0x53564D41)  # PR_SET_NAME, PR_GET_NAME, PR_SET_VMA
_IOCTLS = "FIOCLEX FIONBIO FIONCLEX FIONREAD TCGETS TIOCGWINSZ"
# Not F_SETOWN or F_SETSIG, which aim signals, nor F_SETLEASE, which blocks other processes.
_FCNTLS = "F_DUPFD F_DUPFD_CLOEXEC F_GETFD F_SETFD F_GETFL F_SETFL F_GETLK F_SETLK F_SETLKW"
_OFD_LOCKS = (36, 37, 38)  # F_OFD_GETLK, F_OFD_SETLK and F_OFD_SETLKW, which Python built on an old glibc lacks.

_ALLOW = None
Condition = tuple[int, int, int]  # argument & mask == value
_WHOLE = 2**64 - 1


def _names(table: str) -> list[str]:
    return [name for line in table.splitlines() for name in line.partition("#")[0].split()]


def _rules(landlock_abi: int, may_exec: bool) -> Iterator[tuple[int | None, str | int, list[Condition]]]:
    """Yield (answer, call, conditions)."""
    for name in _names(_ALLOWED):
        yield _ALLOW, name, []
    for name in _names(_ON_ITSELF):
        for pid in (0, PID_PLACEHOLDER):
            yield _ALLOW, name, [(0, _WHOLE, pid)]
    for answer, table in _ANSWERS.items():
        for name in _names(table):
            yield answer, name, []
    for number in _RECENT_CALLS:
        yield errno.ENOSYS, number, []

    # Memory that is both shared and anonymous counts against no limit, and can hide from the monitor.
    for flag in (mmap.MAP_SHARED, mmap.MAP_ANONYMOUS):
        yield _ALLOW, "mmap", [(3, flag, 0)]
    # Threads, but no processes.
    yield _ALLOW, "clone", [(0, _CLONE_THREAD | _CLONE_NAMESPACES, _CLONE_THREAD)]
    # asyncio wakes itself through a stream pair. A datagram pair could send to any socket's path.
    yield _ALLOW, "socketpair", [(0, _WHOLE, socket.AF_UNIX), (1, 0xF, socket.SOCK_STREAM)]
    for name, argument, values in (
        ("prctl", 0, _PRCTL_NAMES),
        ("ioctl", 1, [getattr(termios, request) for request in _names(_IOCTLS)]),
        ("fcntl", 1, [*(getattr(fcntl, command) for command in _names(_FCNTLS)), *_OFD_LOCKS]),
    ):
        for value in values:
            yield _ALLOW, name, [(argument, _WHOLE, value)]

    # Before ABI 3, Landlock lets a process truncate what it may only read.
    for name, flags in (("open", 1), ("openat", 2)):
        yield _ALLOW, name, [(flags, os.O_TRUNC, 0)]
        for mode in (os.O_WRONLY, os.O_RDWR):
            yield _ALLOW, name, [(flags, os.O_ACCMODE, mode)]
    if landlock_abi >= 3:
        yield _ALLOW, "truncate", []
    if may_exec:  # Landlock holds this to Node.js and its loader.
        yield _ALLOW, "execve", []


def compile_filter(landlock_abi: int, *, may_exec: bool = False, architecture: str = "NATIVE") -> bytes:
    """The policy as a BPF program, with PID_PLACEHOLDER for the worker's pid."""
    import pyseccomp as seccomp  # It fails where libseccomp is missing, which the caller explains.

    program = seccomp.SyscallFilter(seccomp.ERRNO(errno.EPERM))
    program.set_attr(seccomp.Attr.ACT_BADARCH, seccomp.ERRNO(errno.EPERM))
    program.set_attr(seccomp.Attr.CTL_OPTIMIZE, 2)  # A binary tree, which also loads faster.
    native = seccomp.system_arch()
    if (target := getattr(seccomp.Arch, architecture) or native) != native:
        program.add_arch(target)
        program.remove_arch(native)
    for answer, call, conditions in _rules(landlock_abi, may_exec):
        action = seccomp.ALLOW if answer is _ALLOW else seccomp.ERRNO(answer)
        arguments = [seccomp.Arg(index, seccomp.MASKED_EQ, mask, value) for index, mask, value in conditions]
        if target == native:
            program.add_rule(action, _NUMBERS.get(call, call) if isinstance(call, str) else call, *arguments)
        elif isinstance(call, str):  # libseccomp translates only names.
            program.add_rule(action, call, *arguments)
    # Path.touch() creates a file only if setting its times to now fails.
    program.add_rule(seccomp.ERRNO(0), "utimensat", seccomp.Arg(2, seccomp.NE, 0))
    with tempfile.TemporaryFile() as file:
        program.export_bpf(file)
        file.seek(0)
        return file.read()
