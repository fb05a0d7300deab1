"""The cache of unpacked wheels. Unpacking is all that happens here: no package's code runs outside a worker."""

import hashlib
import os
import re
import shutil
import tempfile
import threading
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from executor_sidecar.conversation.refusals import RefusalError, invalid
from executor_sidecar.server import description
from executor_sidecar.wire import PIECE_BYTES
from executor_sidecar.wire.messages import Wheel

_DIGEST = re.compile(r"[0-9a-f]{64}")
_IMPORTABLE_DATA = re.compile(r"^[^/]+\.data/(purelib|platlib)/")


class LibraryCache:
    """One directory a wheel, named by its digest. The least recently used go when it is full."""

    def __init__(self, directory: str, max_bytes: int) -> None:
        self._root = Path(directory)
        self._root.mkdir(0o700, parents=True, exist_ok=True)
        self._max_bytes = max_bytes
        self._lock = threading.Lock()
        self._adding = threading.Lock()
        self._users: Counter[str] = Counter()
        for unfinished in self._root.glob("incoming-*"):
            shutil.rmtree(unfinished)
        self._sizes = {
            wheel.name: sum(file.stat().st_size for file in wheel.rglob("*"))
            for wheel in self._root.iterdir()
            if _DIGEST.fullmatch(wheel.name)
        }

    def has(self, digest: str) -> bool:
        return digest in self._sizes

    def path(self, digest: str) -> str:
        return str(self._root / digest)

    @contextmanager
    def in_use(self, digests: list[str]) -> Iterator[None]:
        if not all(map(_DIGEST.fullmatch, digests)):
            raise invalid("a wheel's sha256 is malformed")
        with self._lock:
            self._users.update(digests)
            self._sizes |= {digest: self._sizes.pop(digest) for digest in digests if self.has(digest)}
        try:
            yield
        finally:
            with self._lock:
                self._users -= Counter(digests)

    def add(self, digest: str, chunks: Iterable[bytes]) -> None:
        with tempfile.TemporaryDirectory(prefix="incoming-", dir=self._root) as incoming:
            archive, unpacked = Path(incoming, "wheel"), Path(incoming, "unpacked")
            self._receive(digest, chunks, archive)
            try:
                with zipfile.ZipFile(archive) as wheel:
                    size = sum(member.file_size for member in wheel.infolist())
                    self._make_room(size)
                    for member in wheel.infolist():
                        # extract() drops '..' and leading slashes, and makes no links.
                        member.filename = _IMPORTABLE_DATA.sub("", member.filename) or "./"
                        wheel.extract(member, unpacked)
            except (zipfile.BadZipFile, OSError) as error:
                raise invalid(f"a wheel can't be unpacked: {error}") from None
            with self._lock:
                if not self.has(digest):
                    os.rename(unpacked, self._root / digest)
                    self._sizes[digest] = size

    def add_files(self, wheels: Iterable[Wheel]) -> None:
        """Add the missing ones from an embedded host's own files. A remote host has uploaded its wheels by now."""
        with self._adding:  # Runs that bring the same wheel unpack it once.
            for wheel in wheels:
                if not self.has(wheel.sha256):
                    if not os.path.isabs(wheel.path):
                        raise invalid("a wheel was not uploaded")
                    with open(wheel.path, "rb") as file:
                        self.add(wheel.sha256, iter(partial(file.read, PIECE_BYTES), b""))

    def replaces_installed(self, wheels: Iterable[Wheel]) -> bool:
        installed = description.installed_packages()
        return any(description.normalise(Path(wheel.path).name.partition("-")[0]) in installed for wheel in wheels)

    def _receive(self, digest: str, chunks: Iterable[bytes], archive: Path) -> None:
        hasher = hashlib.sha256()
        with archive.open("wb") as file:
            for chunk in chunks:
                hasher.update(chunk)
                file.write(chunk)
                self._refuse_if_too_large(file.tell())
        if hasher.hexdigest() != digest:
            raise invalid("a wheel doesn't match its sha256")

    def _refuse_if_too_large(self, size: int) -> None:
        if size > self._max_bytes:
            raise invalid(f"a library is past the limit of {self._max_bytes:,} bytes (max_library_cache_bytes)")

    def _make_room(self, size: int) -> None:
        self._refuse_if_too_large(size)
        with self._lock:
            unused = [digest for digest in self._sizes if not self._users[digest]]
            while sum(self._sizes.values()) + size > self._max_bytes:
                if not unused:
                    message = "the executor is full: libraries in use fill the cache (max_library_cache_bytes)"
                    raise RefusalError("RESOURCE_EXHAUSTED", message)
                del self._sizes[oldest := unused.pop(0)]
                shutil.rmtree(self._root / oldest)
