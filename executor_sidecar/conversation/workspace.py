"""A worker's directory, seen from outside. The script controls what is in it, so no link is ever followed."""

import errno
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from executor_sidecar.wire import PIECE_BYTES, check_file_name
from executor_sidecar.wire.messages import Limits, Piece

_DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MAX_LEVELS = 64
_CLOCK_TICK_NS = 50_000_000

Version = tuple[int, int, int]


class FilesError(Exception):
    """A run's files can't be transferred; the message says why."""


class DiskFullError(FilesError):
    """The files may be sound, but there is no room for them."""


class Workspace:
    """The files of one worker, and which of them the host already has."""

    def __init__(self, root: str) -> None:
        self._root = root
        self._known: dict[str, Version] = {}

    @contextmanager
    def create(self, name: str) -> Iterator[BinaryIO]:
        """Make a file anew, to be written within the block. Raises FilesError."""
        try:
            check_file_name(name)
            with self._parent_of(name, create=True) as (parent, leaf):
                with suppress(FileNotFoundError):
                    os.unlink(leaf, dir_fd=parent)
                with open(os.open(leaf, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent), "wb") as file:
                    yield file
                    file.flush()
                    self._remember(name, file.fileno())
        except OSError as error:
            kind = DiskFullError if error.errno in (errno.ENOSPC, errno.EDQUOT) else FilesError
            raise kind(f"can't write {name!r} in the working directory: {error.strerror}") from None
        except ValueError as error:
            raise FilesError(str(error)) from None

    def changes(self, limits: Limits) -> Iterator[Piece | None]:
        """The regular files that are new or changed. Past a limit, this raises before it yields any.

        It yields None for each entry that it looks at, so that the caller can pause.
        """
        changed = {}
        present = set()
        for name, status in walk(self._root):
            yield None
            present.add(name)
            if status.st_mode & stat.S_ISVTX:  # That bit marks the worker's copy of the script's own source.
                continue
            if stat.S_ISREG(status.st_mode) and self._known.get(name) != _version(status):
                changed[name] = status.st_size
        self._known = {name: version for name, version in self._known.items() if name in present}
        try:
            _check(changed, limits)
            yield from self._read_all(changed)
        except FilesError:
            # Report them once: a session's later steps mustn't fail for files that they never touched.
            self._known = {name: _version(status) for name, status in walk(self._root)}
            raise

    def _read_all(self, sizes: dict[str, int]) -> Iterator[Piece]:
        misnamed = None
        for name, size in sorted(sizes.items()):
            try:
                check_file_name(name)
            except ValueError as error:
                misnamed = FilesError(str(error))
            else:
                yield from self._read(name, size)
        if misnamed:
            raise misnamed

    def _read(self, name: str, size: int) -> Iterator[Piece]:
        try:
            with self._parent_of(name, create=False) as (parent, leaf):
                descriptor = os.open(leaf, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        except OSError as error:
            raise FilesError(f"can't read {name!r} from the working directory: {error.strerror}") from None
        try:
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                for offset in range(0, size or 1, PIECE_BYTES):
                    data = os.pread(descriptor, min(PIECE_BYTES, size - offset), offset)
                    yield Piece("file", data, offset + PIECE_BYTES < size, name=name)
                self._remember(name, descriptor)
        finally:
            os.close(descriptor)

    def _remember(self, name: str, descriptor: int) -> None:
        """File times are coarse, so date a fresh file back: then the very next write shows."""
        settled = time.time_ns() - _CLOCK_TICK_NS
        if os.fstat(descriptor).st_mtime_ns > settled:
            os.utime(descriptor, ns=(settled, settled))
        self._known[name] = _version(os.fstat(descriptor))

    @contextmanager
    def _parent_of(self, name: str, *, create: bool) -> Iterator[tuple[int, str]]:
        *directories, leaf = name.split("/")
        parent = os.open(self._root, _DIRECTORY)
        try:
            for directory in directories:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(directory, 0o700, dir_fd=parent)
                above, parent = parent, os.open(directory, _DIRECTORY, dir_fd=parent)
                os.close(above)
            yield parent, leaf
        finally:
            os.close(parent)


def walk(path: str, parent: int | None = None, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Every entry below a directory. Raises FilesError for what it can't look into, which could hide anything."""
    if prefix.count("/") > _MAX_LEVELS:
        raise FilesError(f"directories are nested past the limit of {_MAX_LEVELS}")
    try:
        directory = os.open(path, _DIRECTORY, dir_fd=parent)
        try:
            with os.scandir(directory) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        status = entry.stat(follow_symlinks=False)
                        yield prefix + entry.name, status
                        if stat.S_ISDIR(status.st_mode):
                            yield from walk(entry.name, directory, f"{prefix}{entry.name}/")
        finally:
            os.close(directory)
    except PermissionError:
        raise FilesError(f"the directory {prefix!r} was made without permission to read it") from None
    except OSError:  # The script has just moved it.
        return


def _version(status: os.stat_result) -> Version:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _check(sizes: dict[str, int], limits: Limits) -> None:
    if len(sizes) > limits.max_file_count:
        raise FilesError(f"the run wrote {len(sizes):,} files; the limit is {limits.max_file_count:,} (max_file_count)")
    if (total := sum(sizes.values())) > limits.max_files_bytes:
        raise FilesError(
            f"the run's files are {total:,} bytes; the limit is {limits.max_files_bytes:,} (max_files_bytes)"
        )
    if total > limits.max_disk_bytes:  # The monitor may not have looked since they were written.
        raise FilesError(f"a run may keep {limits.max_disk_bytes:,} bytes on disk (max_disk_bytes)")
