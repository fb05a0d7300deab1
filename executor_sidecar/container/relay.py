"""Copies bytes to and from the executor's socket. TLS passes through, and this holds no credentials.

With no argument it serves a TCP port. With `stdio` it serves one connection, for `docker exec`.
"""

import json
import os
import socket
import sys
import threading
from contextlib import suppress

from executor_sidecar.container import slots
from executor_sidecar.settings.container import RELAY_PORT

_CHUNK_BYTES = 1 << 16
_LINGER_SECONDS = 2


def serve(listener: socket.socket, path: str) -> None:
    while True:
        # Out of threads, one client is dropped and the rest go on.
        with suppress(ConnectionError, RuntimeError):
            threading.Thread(target=_relay, args=(listener.accept()[0], path), daemon=True).start()


def _relay(client: socket.socket, path: str) -> None:
    with suppress(OSError, RuntimeError), client, socket.socket(socket.AF_UNIX) as executor:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        executor.connect(path)
        requests = threading.Thread(target=_copy, args=(client, executor), daemon=True)
        requests.start()
        _copy(executor, client)
        # Closing with bytes unread would reset the connection, and could lose the executor's last words.
        requests.join(_LINGER_SECONDS)
        with suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)
        requests.join()


def _copy(source: socket.socket, destination: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(_CHUNK_BYTES):
            destination.sendall(data)
    with suppress(OSError):
        destination.shutdown(socket.SHUT_WR)


def _serve_stdio(path: str) -> None:
    # The client speaks first: what is sent before it listens may be lost with Docker's HTTP headers.
    greeting = os.read(0, _CHUNK_BYTES)
    executor = socket.socket(socket.AF_UNIX)
    executor.connect(path)
    executor.sendall(greeting)

    def copy_requests() -> None:
        with suppress(OSError):
            while data := os.read(0, _CHUNK_BYTES):
                executor.sendall(data)
            executor.shutdown(socket.SHUT_WR)

    threading.Thread(target=copy_requests, daemon=True).start()
    with suppress(OSError):
        while data := executor.recv(_CHUNK_BYTES):
            sys.stdout.buffer.write(data)
            sys.stdout.buffer.flush()


def main() -> None:
    path = slots.claim_socket("relay")
    if sys.argv[1:] == ["stdio"]:
        return _serve_stdio(path)
    both = socket.has_dualstack_ipv6()
    listener = socket.create_server(
        ("", RELAY_PORT), family=socket.AF_INET6 if both else socket.AF_INET, dualstack_ipv6=both
    )
    print(json.dumps({"event": "relaying", "port": RELAY_PORT, "socket": path}), file=sys.stderr, flush=True)
    return serve(listener, path)


if __name__ == "__main__":
    main()
