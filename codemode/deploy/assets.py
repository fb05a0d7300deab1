"""The Dockerfile, Compose file and Kubernetes manifests, and the executor's source that they build from."""

import io
import os
import tarfile
from collections.abc import Iterable
from pathlib import Path

import executor_sidecar
from codemode.errors import ConfigError

_PACKAGED = Path(__file__).with_name("_assets")
SOURCE = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2] / "docker"

# The checkout builds from its root, where the executor's source lies. An exported folder stands alone.
_CHECKOUT_BUILD = b"""\
  context: ..
  dockerfile: docker/Dockerfile
  args:
    ASSETS: docker
    EXECUTOR: executor_sidecar
"""
_EXPORTED_BUILD = b"""\
  context: .
  args:
"""


def contents() -> dict[str, bytes]:
    """Every file of an exported folder, by its relative name."""
    files = _read(SOURCE, ["Dockerfile", "*.txt", "*.yml", "kubernetes/*.yaml"])
    files["docker-compose.yml"] = files["docker-compose.yml"].replace(_CHECKOUT_BUILD, _EXPORTED_BUILD)
    files["executor.tar"] = archive(_read(Path(executor_sidecar.__file__).parent, ["**/*.py"]))
    return files


def export(directory: str | os.PathLike[str], force: bool = False) -> list[Path]:
    """Write the assets, and return the paths written. Files that exist are kept unless `force` is set."""
    destination = Path(directory)
    if _is_checkout(destination):
        return []
    files = {destination / name: content for name, content in contents().items()}
    written = [path for path in files if force or not path.exists()]
    try:
        for path in written:
            path.parent.mkdir(parents=True, exist_ok=True)
        for path in written:
            path.write_bytes(files[path])
    except OSError as error:
        raise ConfigError(f"can't write the Docker assets to {error.filename}: {error.strerror}") from None
    return written


def differing(directory: str | os.PathLike[str]) -> list[Path]:
    """Exported files that were edited, or that another release wrote."""
    if _is_checkout(Path(directory)):
        return []
    files = {Path(directory, name): content for name, content in contents().items()}
    return [path for path, content in files.items() if path.is_file() and path.read_bytes() != content]


def archive(files: dict[str, bytes], mode: int = 0o644, group: int = 0) -> bytes:
    """A tar of files that belong to root. The same files give the same bytes."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode, member.gid = len(content), mode, group
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def _is_checkout(directory: Path) -> bool:
    return directory.name == "docker" and (directory.parent / "executor_sidecar" / "__init__.py").is_file()


def _read(root: Path, patterns: Iterable[str]) -> dict[str, bytes]:
    paths = sorted(path for pattern in patterns for path in root.glob(pattern))
    # Git on Windows may have changed the line ends.
    return {path.relative_to(root).as_posix(): path.read_bytes().replace(b"\r\n", b"\n") for path in paths}
