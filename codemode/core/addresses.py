"""Executor URLs, and the gRPC targets that they stand for."""

import socket
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

_FORMS = "use http://host:port, https://host:port, a comma-separated list of those, or unix:///path"


@dataclass(frozen=True)
class Address:
    tls: bool = False
    socket_path: str = ""
    hosts: tuple[tuple[str, int], ...] = ()

    @classmethod
    def parse(cls, url: str) -> "Address":
        if url.startswith("unix:///"):
            return cls(socket_path=url.removeprefix("unix://"))
        parts = [urlsplit(part.strip()) for part in url.split(",")]
        if any(part.username or part.password for part in parts):
            raise ValueError("the key belongs in executor_api_key, not in the URL")
        scheme = parts[0].scheme
        if scheme not in ("http", "https") or any(
            part.scheme != scheme or not part.hostname or part.path.strip("/") or part.query for part in parts
        ):
            raise ValueError(f"{url!r} isn't an executor's URL; {_FORMS}")
        default_port = 443 if scheme == "https" else 8001
        return cls(scheme == "https", hosts=tuple((part.hostname or "", part.port or default_port) for part in parts))

    @property
    def server_name(self) -> str:
        """The name that the executor's certificate must cover. Replicas share the first one's."""
        return self.hosts[0][0] if self.hosts else "localhost"

    def target(self) -> str:
        """Raises OSError if no name in a list resolves."""
        if self.socket_path:
            return f"unix://{quote(self.socket_path)}"
        if len(self.hosts) == 1:
            return f"dns:///{_join(*self.hosts[0])}"
        # gRPC takes a list only of numeric addresses, all of one family.
        for family, scheme in ((socket.AF_INET, "ipv4"), (socket.AF_INET6, "ipv6")):
            if found := [address for host, port in self.hosts for address in _resolve(host, port, family)]:
                return f"{scheme}:{','.join(dict.fromkeys(found))}"
        raise OSError("none of the names resolves")


def _resolve(host: str, port: int, family: int) -> list[str]:
    try:
        return [_join(str(info[4][0]), port) for info in socket.getaddrinfo(host, port, family, socket.SOCK_STREAM)]
    except socket.gaierror:
        return []


def _join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
