"""Pairing Compose's replicas, which all have the same command and volume.

Each executor and each relay locks the first free slot of its kind, and those with the same slot share a socket.
The kernel frees a lock when its holder dies, so a restarted container finds a slot again.
"""

import fcntl
import os
import sys
import time
from itertools import count

from executor_sidecar.settings.container import SOCKET_DIRECTORY

ROLES = ("executor", "relay")
_PAUSE_SECONDS = 0.2


def replicas() -> int:
    """0 outside Compose, where there is one socket and nothing to lock."""
    return int(os.environ.get("CODEMODE_COMPOSE_REPLICAS") or 0)


def lock_path(role: str, slot: int) -> str:
    return f"{SOCKET_DIRECTORY}/{role}-{slot}.lock"


def claim_socket(role: str) -> str:
    """The path of this replica's socket. The first is the one that applications mount."""
    slot = _claim(role) if replicas() else 0
    return f"{SOCKET_DIRECTORY}/executor-{slot}.sock" if slot else f"{SOCKET_DIRECTORY}/executor.sock"


def _claim(role: str) -> int:
    for attempt in count():
        for slot in range(replicas()):
            lock = os.open(lock_path(role, slot), os.O_RDONLY)
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                return slot  # The descriptor stays open for as long as the process lives.
            except BlockingIOError:
                os.close(lock)
        if not attempt:
            print('{"event": "standing_by", "reason": "every slot is taken; raise compose_replicas"}', file=sys.stderr)
        time.sleep(_PAUSE_SECONDS)
    raise AssertionError
