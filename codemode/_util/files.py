"""Files on the host's side of a run. No name leaves its directory, in either direction."""

import ntpath
import os
import stat
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path, PureWindowsPath

from codemode.errors import InputError
from executor_sidecar.wire import PIECE_BYTES, check_file_name, pieces

FileContent = bytes | str | os.PathLike[str]
Files = dict[str, bytes | Path]


def checked(files: Mapping[str, FileContent], max_bytes: int, max_count: int) -> Files:
    """Check names and sizes before anything is read or sent."""
    if len(files) > max_count:
        raise InputError(f"files has {len(files):,} entries; the limit is {max_count:,} (max_file_count)")
    contents: Files = {}
    found: Files = {}
    for name, given in files.items():
        content = _content(name, given)
        if isinstance(content, Path) and content.is_dir():
            folder = name.rstrip("/") if isinstance(name, str) else name
            prefix = "" if name in (".", "./") else f"{_checked_name(folder)}/"
            for inner, path in _regular_files(content, prefix):
                found[_checked_name(inner)] = path
                if len(found) > max_count:
                    raise InputError(f"files[{name!r}]: {content} has more than {max_count:,} files (max_file_count)")
        else:
            contents[_checked_name(name)] = content
    contents = found | contents  # A file that is named wins over one that a directory brings.
    if len(contents) > max_count:
        raise InputError(f"files has {len(contents):,} files; the limit is {max_count:,} (max_file_count)")
    for name in contents:
        if clash := next((str(parent) for parent in Path(name).parents if parent.as_posix() in contents), None):
            raise InputError(f"files has {clash!r} both as a file and as the directory of {name!r}")
    size = sum(_size(name, content) for name, content in contents.items())
    if size > max_bytes:
        raise InputError(f"files are {size:,} bytes; the limit is {max_bytes:,} (max_files_bytes)")
    return contents


def load(files: Mapping[str, FileContent], max_bytes: int, max_count: int) -> dict[str, bytes]:
    """Read each file once, so that every attempt at a run, and its continuation, has what the script first saw."""
    contents = checked(files, max_bytes, max_count)
    return {name: b"".join(data for data, _ in read_pieces(content)) for name, content in contents.items()}


def read_pieces(content: bytes | Path) -> Iterator[tuple[bytes, bool]]:
    if isinstance(content, bytes):
        yield from pieces(content)
        return
    try:
        with content.open("rb") as file:
            while len(data := file.read(PIECE_BYTES)) == PIECE_BYTES:
                yield data, True
    except OSError as error:
        raise InputError(f"can't read {content}: {error.strerror}") from None
    yield data, False


def save(files: Mapping[str, bytes], directory: Path) -> list[Path]:
    paths = [directory / _checked_name(name) for name in files]
    for name, path in zip(files, paths, strict=True):
        if os.name == "nt" and is_reserved_on_windows(name):
            raise InputError(f"{name!r} can't name a file on Windows")
        if any(part.is_symlink() for part in [path, *path.parents[: name.count("/")]]):
            raise InputError(f"{path} is a link or lies behind one; nothing was saved")
    for path, data in zip(paths, files.values(), strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return paths


def is_reserved_on_windows(name: str) -> bool:
    """Whether Windows would take some part of this relative path for a device, a drive or a stream."""
    if sys.version_info >= (3, 13):
        return ":" in name or ntpath.isreserved(name)
    return ":" in name or any(PureWindowsPath(part).is_reserved() for part in name.split(ntpath.altsep))


def _regular_files(directory: Path, prefix: str) -> Iterator[tuple[str, Path]]:
    """The files below a directory, with their names in the run. Links, pipes and devices are left out."""
    try:
        with os.scandir(directory) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(f"files: can't read {directory}: {error.strerror}") from None
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _regular_files(Path(entry), f"{_checked_name(prefix + entry.name)}/")
        elif entry.is_file(follow_symlinks=False):
            yield prefix + entry.name, Path(entry)


def _checked_name(name: str | os.PathLike[str]) -> str:
    if not isinstance(name, str | os.PathLike):
        raise InputError(f"a file's name is a string, not {name!r}")
    name = name.removeprefix("./") if isinstance(name, str) else Path(name).as_posix()
    try:
        check_file_name(name)
    except ValueError as error:
        raise InputError(str(error)) from None
    return name


def _content(name: str, content: object) -> bytes | Path:
    if isinstance(content, str):
        return content.encode(errors="surrogateescape")
    if isinstance(content, bytes | bytearray | memoryview):
        return bytes(content)
    if isinstance(content, os.PathLike):
        return Path(content).absolute()
    raise InputError(f"files[{name!r}] is of type {type(content).__name__}; give bytes, str or a Path")


def _size(name: str, content: bytes | Path) -> int:
    if isinstance(content, bytes):
        return len(content)
    try:
        status = content.stat()
    except OSError as error:
        raise InputError(f"files[{name!r}]: can't read {content}: {error.strerror}") from None
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"files[{name!r}]: {content} is not a regular file")
    return status.st_size
