"""A port on this machine that leads to an executor through the daemon's API, wherever that daemon is."""

import socket
import struct
import threading
from contextlib import suppress
from typing import Any

from docker.errors import DockerException

from docker import DockerClient

_RELAY = ["python", "-m", "executor_sidecar.container.relay", "stdio"]
_CHUNK_BYTES = 1 << 16
_HEADER = struct.Struct(">B3xI")  # Docker puts a stream number and a length before each piece of output.
_STDOUT = 1


class Tunnel:
    """Each connection is one `docker exec`. Other local users can connect too, so the executor needs its key."""

    def __init__(self, client: DockerClient, container_id: str) -> None:
        self._api = client.api
        self._container_id = container_id
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, name="codemode-tunnel", daemon=True).start()

    def close(self) -> None:
        """Take no more connections. Those that are open end with the container."""
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=self._listener.accept()[:1], daemon=True).start()

    def _carry(self, local: socket.socket) -> None:
        with suppress(OSError, DockerException), local:
            local.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            process = self._api.exec_create(self._container_id, _RELAY, stdin=True)
            attached: Any = self._api.exec_start(process["Id"], socket=True)
            remote = getattr(attached, "_sock", attached)  # Plain transports come wrapped in a file.
            remote.settimeout(None)
            requests = threading.Thread(target=_send, args=(local, remote), daemon=True)
            requests.start()
            with suppress(OSError):
                _receive(remote, local)
            with suppress(OSError):
                local.shutdown(socket.SHUT_RDWR)
            requests.join()
            attached._response.close()
            remote.close()


def _send(local: socket.socket, remote: Any) -> None:
    with suppress(OSError):
        while data := local.recv(_CHUNK_BYTES):
            remote.sendall(data)
    with suppress(OSError, NotImplementedError):
        remote.shutdown(socket.SHUT_RDWR)


def _receive(remote: Any, local: socket.socket) -> None:
    while True:
        stream, size = _HEADER.unpack(_read(remote, _HEADER.size))
        data = _read(remote, size)
        if stream == _STDOUT:
            local.sendall(data)


def _read(remote: Any, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := remote.recv(size - len(data))):
            raise ConnectionResetError
        data += more
    return data
