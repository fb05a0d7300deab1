"""Looking at an executor from outside, through /proc."""

import re
from contextlib import suppress
from pathlib import Path


def sidecar_pid(client):
    return client._connection._executor._process.pid


def load_of(client):
    return client._connection.describe().load


def descendants(pid):
    children = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            children += map(int, listing.read_text().split())
    return children + [below for child in children for below in descendants(child)]


def is_alive(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def memory(pid, field="VmRSS"):
    return int(re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10


def peak_memory(pid):
    return memory(pid, "VmHWM")


def as_user(number, group=None):
    """The start of a command line. `subprocess`'s own `user=` makes a full fork, which gRPC can crash."""
    groups = "--clear-groups" if group is None else f"--groups={group}"
    return ["/usr/bin/setpriv", f"--reuid={number}", f"--regid={number}", groups]
