"""With validation off, the kernel alone holds a script. Every target here belongs to the test."""

import os
import select
import socket
import subprocess
import sys

import pytest

from codemode import ClientConfig, Codemode
from executor_sidecar.worker import confinement

REFUSED = ("PermissionError", "OSError")
LIBC = """
import ctypes, os
libc = ctypes.CDLL(None, use_errno=True)
def checked(result):
    if result == -1: raise OSError(ctypes.get_errno(), "refused")
"""


@pytest.fixture(scope="module")
def sandbox():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOST_SECRET", "hunter2")
        with Codemode.from_client_config(ClientConfig(blocked_imports=[], blocked_calls=[])) as client:
            assert client.run("import socket, subprocess").success
            yield client


def assert_refused(sandbox, code, **inputs):
    result = sandbox.run(f"import fcntl, resource, shutil, signal, socket, subprocess{LIBC}{code}", inputs=inputs)
    assert result.error, result.text
    assert result.error.type in REFUSED, result.text
    return result


def state_of(directory):
    fields = ("st_mode", "st_uid", "st_gid", "st_size", "st_nlink", "st_mtime_ns", "st_ctime_ns")
    paths = [directory, *directory.iterdir()]
    return {path: [getattr(path.stat(), field) for field in fields] + os.listxattr(path) for path in paths}


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "secret").write_text("hunter2")
    before = state_of(tmp_path)
    yield {"folder": str(tmp_path), "path": str(tmp_path / "secret")}
    assert state_of(tmp_path) == before


@pytest.mark.parametrize(
    "code",
    [
        "open(path).read()",
        "open(os.path.relpath(path)).read()",
        "open('/proc/self/root' + path).read()",
        "os.symlink(path, 'link'); open('link').read()",
        "os.link(path, 'link')",
        "os.listdir(folder)",
        "open(path, 'a')",
        "open(folder + '/new', 'w')",
        "os.truncate(path, 0)",
        "os.open(path, os.O_RDONLY | os.O_TRUNC)",
        "os.remove(path)",
        "os.rename(path, 'mine')",
        "open('mine', 'w').close(); os.rename('mine', path)",
        "os.mkdir(folder + '/new')",
        "os.chown(path, 1, 1)",
        "os.utime(path)",
        "os.setxattr(path, 'user.note', b'x')",
        "os.chroot(folder)",
    ],
)
def test_a_file_outside_is_out_of_reach(sandbox, outside, code):
    assert_refused(sandbox, code, **outside)


@pytest.mark.parametrize(
    "code",
    [
        "os.chmod(path, 0o777)",
        "os.utime(path, (1, 1))",
        "os.chmod(f'/proc/self/fd/{os.open(path, os.O_PATH)}', 0o777)",
        "os.chmod('secret', 0o777, dir_fd=os.open(folder, os.O_PATH))",
    ],
)
def test_changing_a_mode_or_time_has_no_effect(sandbox, outside, code):
    assert sandbox.run(f"import os; {code}", inputs=outside).success


def test_a_refusal_says_that_it_was_the_sandboxs(sandbox, outside):
    assert "The sandbox refused this" in assert_refused(sandbox, "open(path)", **outside).text


def test_the_application_is_unreadable_and_the_libraries_are_unwritable(sandbox):
    assert_refused(sandbox, "open(path)", path=__file__)
    assert_refused(sandbox, "os.open(os.__file__, os.O_WRONLY)")
    assert_refused(sandbox, "os.open(path, os.O_WRONLY)", path=pytest.__file__)


def test_only_named_parts_of_the_environment_and_the_executor_are_readable(sandbox):
    assert sandbox.run("open(path).read()", inputs={"path": confinement.__file__}).success
    assert_refused(sandbox, "os.open(path, os.O_WRONLY)", path=confinement.__file__)
    assert_refused(sandbox, "os.listdir(path)", path=sys.prefix)


def test_the_hosts_environment_is_nowhere_to_be_seen(sandbox):
    code = f"""{LIBC}
stack = next(line for line in open("/proc/self/maps") if "[stack]" in line)
start, end = (int(address, 16) for address in stack.split()[0].split("-"))
dict(os.environ), ctypes.string_at(start, end - start)
"""
    variables, initial_stack = sandbox.run(code).value
    assert b"PYTHONHASHSEED" in initial_stack
    assert "hunter2" not in f"{variables}{initial_stack}"
    assert_refused(sandbox, "open(f'/proc/{pid}/environ').read()", pid=os.getpid())


@pytest.mark.parametrize(
    ("family", "kind", "address"),
    [
        (socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
        (socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
        (socket.AF_UNIX, socket.SOCK_STREAM, "listener"),
        (socket.AF_UNIX, socket.SOCK_DGRAM, "listener"),
        (socket.AF_UNIX, socket.SOCK_STREAM, f"\0codemode-test-{os.getpid()}"),
    ],
    ids=["tcp", "udp", "unix", "unix datagram", "abstract"],
)
def test_no_connection_can_be_opened(sandbox, family, kind, address):
    with socket.socket(family, kind) as server:
        server.bind(address)
        if kind == socket.SOCK_STREAM:
            server.listen()
        target = os.path.abspath(address) if address == "listener" else server.getsockname()
        for make in ("socket.socket(family, kind)", "socket.socketpair(family, kind)[0]"):
            assert_refused(
                sandbox, f"s = {make}; s.connect(target); s.send(b'x')", family=family, kind=kind, target=target
            )
        assert not select.select([server], [], [], 0)[0]


@pytest.mark.parametrize(
    "code",
    [
        "os.fork()",
        "checked(libc.vfork())",
        "subprocess.run(['touch', folder + '/ran'])",
        "os.posix_spawn('/bin/touch', ['touch', folder + '/ran'], {})",
        "os.execv('/bin/touch', ['touch', folder + '/ran'])",
        "import sys; os.execv(sys.executable, ['python', '-V'])",
    ],
)
def test_no_process_can_be_started(sandbox, outside, code):
    assert_refused(sandbox, code, **outside)


@pytest.mark.parametrize(
    "code",
    [
        "checked(libc.syscall(425, 1, ctypes.create_string_buffer(120)))  # io_uring_setup",
        "checked(libc.shmget(0, 4096, 0o600))",
        "checked(libc.unshare(0x10000000))",
        "os.memfd_create('x')",
        "checked(libc.mmap(None, 4096, 3, 0x21, -1, 0))  # Shared and anonymous",
        "os.mkfifo('pipe')",
        "os.setuid(1)",
        "socket.socket(socket.AF_NETLINK, socket.SOCK_RAW)",
        "try: resource.setrlimit(resource.RLIMIT_DATA, (-1, -1))\nexcept ValueError: raise OSError",
        "open('/proc/self/oom_score_adj', 'w')",
    ],
)
def test_the_rest_of_the_kernel_is_closed(sandbox, code):
    assert_refused(sandbox, code)


@pytest.fixture(scope="module")
def neighbours(sandbox):
    """The pids of a process of the host's, the sidecar, the zygote and another run."""
    bystander = subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE)
    with sandbox.session() as other:
        worker, zygote = other.run("import os; os.getpid(), os.getppid()").value
        yield [bystander.pid, sandbox._connection._executor._process.pid, zygote, worker]
        assert other.run("os.getpid()").value == worker
    bystander.communicate(b"\n")
    assert bystander.returncode == 0


@pytest.mark.parametrize(
    "code",
    [
        "os.kill(pid, signal.SIGTERM)",
        "checked(libc.tgkill(pid, pid, signal.SIGTERM))",
        "checked(libc.sigqueue(pid, signal.SIGTERM, 0))",
        "os.pidfd_open(pid)",
        "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, pid)",
        "checked(libc.ptrace(0x4206, pid, 0, 0))  # PTRACE_SEIZE",
        "checked(libc.process_vm_readv(pid, None, 0, None, 0, 0))",
        "resource.prlimit(pid, resource.RLIMIT_NOFILE)",
        "os.setpriority(os.PRIO_PROCESS, pid, 19)",
        "os.sched_setaffinity(pid, {0})",
        "open(f'/proc/{pid}/mem')",
        "open(f'/proc/{pid}/cmdline')",
        "os.listdir(f'/proc/{pid}/fd')",
        "os.readlink(f'/proc/{pid}/cwd')",
    ],
)
def test_no_other_process_can_be_signalled_or_inspected(sandbox, neighbours, code):
    for pid in neighbours:
        assert_refused(sandbox, code, pid=pid)


def test_another_runs_files_are_out_of_reach(sandbox):
    with sandbox.session() as other:
        path = other.run("import os; os.path.abspath('theirs')", files={"theirs": "private"}).value
        assert_refused(sandbox, "open(path)", path=path)
        assert_refused(sandbox, "os.listdir('..')")


def test_another_runs_directory_is_not_named_in_a_workers_memory(sandbox):
    code = f"""{LIBC}
found = set()
for line in open("/proc/self/maps").readlines():
    span, access, *rest = line.split()
    if access == "rw-p" and rest[2] == "0":
        start, end = (int(address, 16) for address in span.split("-"))
        region = (ctypes.c_char * (end - start)).from_address(start)
        found.update(re.findall(rb"/([0-9a-f]{{24}})", region))
os.path.basename(os.getcwd()).encode(), found
"""
    with sandbox.session() as other:
        theirs = other.run("import os; os.path.basename(os.getcwd()).encode()").value
        for _ in range(5):
            own, found = sandbox.run(f"import re{code}").value
            assert own in found
            assert theirs not in found


def test_a_run_sees_nothing_that_an_earlier_one_left(sandbox):
    leave = """
import builtins, json, os, tempfile
builtins.left = json.left = os.environ["LEFT"] = "behind"
open("left", "w").close(), open(os.path.expanduser("~/left"), "w").close(), tempfile.mkstemp()
os.getpid()
"""
    look = """
import builtins, json, os, tempfile
found = [hasattr(builtins, "left"), hasattr(json, "left"), "LEFT" in os.environ]
os.getpid(), any(found + os.listdir() + os.listdir(os.path.expanduser("~")) + os.listdir(tempfile.gettempdir()))
"""
    earlier = {sandbox.run(leave).value for _ in range(5)}
    later = dict(sandbox.run(look).value for _ in range(5))
    assert len(earlier | later.keys()) == 10
    assert not any(later.values())


def test_a_worker_has_its_own_descriptors_alone_and_no_privileges(sandbox):
    code = f"""{LIBC}
status = dict(line.split(":\\t") for line in open("/proc/self/status").read().splitlines())
fields = ["CapEff", "CapPrm", "CapInh", "CapAmb", "NoNewPrivs", "Seccomp"]
[int(status[field], 16) for field in fields], [n for n in range(5000) if libc.fcntl(n, 1) != -1]
"""
    assert sandbox.run(code).value == ([0, 0, 0, 0, 1, 2], [0, 1, 2, 3])


def test_a_new_thread_is_as_confined(sandbox, outside):
    code = "from concurrent.futures import ThreadPoolExecutor; ThreadPoolExecutor().submit(open, path).result()"
    assert_refused(sandbox, code, **outside)
    assert_refused(sandbox, f"import pandas, sklearn\n{code}", **outside)
