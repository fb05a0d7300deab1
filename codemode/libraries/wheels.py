"""Fetching wheels for the executor's Python and platform, with pip or uv and the user's own index settings."""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import threading
import zipfile
from dataclasses import dataclass
from email import message_from_bytes
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import parse_wheel_filename

from codemode.errors import LibraryError
from executor_sidecar.wire.messages import Description

_FETCH_SECONDS = 600
_fetching = threading.Lock()  # Runs that want the same library fetch it once.


@dataclass(frozen=True)
class Wheel:
    """A file in the cache, and what it requires."""

    path: Path
    version: str
    sha256: str
    requires: list[Requirement]


class WheelStore:
    """The host's cache, with one directory for each Python and platform."""

    def __init__(self, root: Path | None, executor: Description) -> None:
        self._python = executor.python_version
        self._platforms = list(executor.platforms)
        default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "codemode", "wheels")
        target = hashlib.sha256(repr((self._python, self._platforms)).encode()).hexdigest()[:16]
        self._directory = (root or default) / target

    def get(self, needs: dict[str, SpecifierSet]) -> dict[str, Wheel]:
        """The newest cached wheel that meets each need, fetched first if there is none."""
        try:
            self._directory.mkdir(0o700, parents=True, exist_ok=True)
            if any(self._find(*need) is None for need in needs.items()):
                with _fetching:
                    self._fetch([f"{name}{wanted}" for name, wanted in needs.items() if not self._find(name, wanted)])
            return {name: _inspect(self._find(name, wanted), name) for name, wanted in needs.items()}
        except OSError as error:
            raise LibraryError(f"can't use the wheel cache (wheel_cache_dir): {error}") from None

    def _find(self, name: str, specifier: SpecifierSet) -> Path | None:
        parsed = {path: parse_wheel_filename(path.name) for path in self._directory.glob("*.whl")}
        versions = {version: path for path, (found, version, *_) in parsed.items() if found == name}
        best = max(specifier.filter(versions), default=None)
        return None if best is None else versions[best]

    def _fetch(self, requirements: list[str]) -> None:
        if not requirements:
            return
        with tempfile.TemporaryDirectory(dir=self._directory) as incoming:
            if find_spec("pip"):
                self._fetch_with_pip(requirements, Path(incoming))
            elif uv := shutil.which("uv"):
                for requirement in requirements:
                    self._fetch_with_uv(uv, requirement, Path(incoming))
            else:
                raise LibraryError("fetching libraries needs pip in this environment, or uv on the PATH")
            for wheel in Path(incoming).glob("*.whl"):
                wheel.replace(self._directory / wheel.name)

    def _fetch_with_pip(self, requirements: list[str], destination: Path) -> None:
        target = [f"--python-version={self._python}", *(f"--platform={platform}" for platform in self._platforms)]
        command = [sys.executable, "-P", "-m", "pip", "download", "--no-input", "--disable-pip-version-check"]
        _run([*command, *target, f"--dest={destination}"], requirements)

    def _fetch_with_uv(self, uv: str, requirement: str, destination: Path) -> None:
        """uv can only unpack a wheel, so it is packed again."""
        unpacked = Path(tempfile.mkdtemp(dir=destination))
        target = [f"--python-version={self._python}", f"--python-platform={self._uv_platform()}"]
        _run([uv, "pip", "install", f"--python={sys.executable}", *target, f"--target={unpacked}"], [requirement])
        (metadata,) = unpacked.glob("*.dist-info")
        archive = Path(shutil.make_archive(str(unpacked), "zip", unpacked))
        archive.rename(destination / f"{metadata.stem}-py3-none-any.whl")

    def _uv_platform(self) -> str:
        machine = "aarch64" if self._platforms[0].endswith("aarch64") else "x86_64"
        for glibc in (*range(40, 30, -1), 28, 17):  # The versions that uv knows.
            if f"manylinux_2_{glibc}_{machine}" in self._platforms:
                return f"{machine}-manylinux_2_{glibc}"
        return f"{machine}-unknown-linux-musl"


def _run(command: list[str], requirements: list[str]) -> None:
    command = [*command, "--quiet", "--no-deps", "--only-binary=:all:", "--", *requirements]
    wanted = ", ".join(requirements)
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=_FETCH_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise LibraryError(f"fetching {wanted} took more than {_FETCH_SECONDS} s") from None
    if done.returncode:
        reason = " ".join(" ".join(done.stderr.strip().splitlines()[-2:]).split())[-500:]
        raise LibraryError(f"found no wheel of {wanted} for the executor's Python and platform: {reason}")


@cache
def _inspect(path: Path | None, name: str) -> Wheel:
    if path is None:
        raise LibraryError(f"the index gave no wheel named {name}")
    try:
        with zipfile.ZipFile(path) as archive:
            members = (member for member in archive.namelist() if member.count("/") == 1)
            metadata = archive.read(next(member for member in members if member.endswith(".dist-info/METADATA")))
        requires = [Requirement(line) for line in message_from_bytes(metadata).get_all("Requires-Dist", [])]
    except (zipfile.BadZipFile, StopIteration, ValueError) as error:
        raise LibraryError(f"{path} isn't a valid wheel: {error!r}") from None
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return Wheel(path, str(parse_wheel_filename(path.name)[1]), digest, requires)
