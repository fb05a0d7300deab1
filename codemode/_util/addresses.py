"""Executor URLs, and the gRPC targets that they stand for."""

import re
import socket
from dataclasses import dataclass
from urllib.parse import quote, urlsplit

# It doesn't quote the URL, which may hold a key.
_MALFORMED = "use http://host:port, https://host:port, a comma-separated list of either, or unix:///absolute/path"
_DEFAULT_PORTS = {"http": 8001, "https": 443}
_HOST = re.compile(r"[\w:%-]{1,63}(\.[\w-]{1,63})*\.?", re.ASCII)


@dataclass(frozen=True)
class Address:
    tls: bool = False
    socket_path: str = ""
    hosts: tuple[tuple[str, int], ...] = ()

    @classmethod
    def parse(cls, url: str) -> "Address":
        if url.startswith("unix:///"):
            return cls(socket_path=url.removeprefix("unix://"))
        try:
            parts = [urlsplit(part.strip()) for part in url.split(",")]
            scheme = parts[0].scheme
            default_port = _DEFAULT_PORTS[scheme]
            hosts = tuple((part.hostname or "", default_port if part.port is None else part.port) for part in parts)
        except (KeyError, ValueError):
            raise ValueError(_MALFORMED) from None
        if any("@" in part.netloc for part in parts):
            raise ValueError("the key belongs in executor_api_key, not in the URL")
        if any(part.scheme != scheme or part.path.strip("/") or part.query or part.fragment for part in parts):
            raise ValueError(_MALFORMED)
        if not all(_HOST.fullmatch(host) and port for host, port in hosts):
            raise ValueError(_MALFORMED)
        return cls(scheme == "https", hosts=hosts)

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
