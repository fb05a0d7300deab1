"""A working directory on the host, copied into a run and back: no deletions, no dotfiles, no links followed."""

import errno
import os
import shutil
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from codemode._util import files as file_transfer
from codemode._util.text import shorten
from codemode.config import ClientConfig
from codemode.errors import InputError
from codemode.result import ExecutionResult, ScriptError, Status

# Only files travel, so this stands in for an empty directory. As a dotfile, it never comes back.
PLACEHOLDER = ".keep"


def copy_in(directory: str | os.PathLike[str] | None, config: ClientConfig) -> file_transfer.Files:
    """The directory as a run's `files`, which are read as they are sent."""
    if directory is None:
        return {}
    try:
        found = dict(islice(_entries(Path(directory).expanduser(), ""), config.max_file_count + 1))
        if len(found) > config.max_file_count:
            raise InputError(f"it has more than {config.max_file_count:,} files (max_file_count)")
        return file_transfer.checked(found, config.max_files_bytes, config.max_file_count)
    except OSError as error:
        raise InputError(f"working_directory: can't read {error.filename}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"working_directory {directory}: {error}") from None


def copy_back(result: ExecutionResult, directory: str | os.PathLike[str]) -> None:
    """Save the run's files. Afterwards the result holds those that were saved, and says what became of the rest."""
    root = Path(directory).expanduser()
    left_out, failed = [], []
    for name in list(result.files):
        try:
            if not _is_left_out(root, name):
                _replace(root, name, result.files[name])
                continue
            left_out.append(name)
        except (OSError, InputError) as error:
            failed.append(f"{name!r} ({getattr(error, 'strerror', error)})")
        del result.files[name]
    if left_out:
        add_note(result, f"Not copied back, as dotfiles and links never are: {shorten(', '.join(left_out), 300)}")
    if failed:
        problem = f"can't save to the working directory: {shorten(', '.join(failed), 1000)}"
        if result.success:
            result.status, result.exit_code, result.error = Status.ERROR, 1, ScriptError("OSError", problem)
        else:
            add_note(result, problem)


def add_note(result: ExecutionResult, note: str) -> None:
    """Add a line of ours to the script's stderr, where a model will read it."""
    result.stderr = with_line(result.stderr, note)


def with_line(text: str, line: str) -> str:
    """The text, and then `line` on a line of its own."""
    separator = "\n" if text and not text.endswith("\n") else ""
    return f"{text}{separator}{line.rstrip()}\n"


def _entries(directory: Path, prefix: str) -> Iterator[tuple[str, bytes | Path]]:
    empty = True
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.name.startswith("."):
                continue
            if entry.is_dir(follow_symlinks=False):
                empty = False
                yield from _entries(Path(entry), f"{prefix}{entry.name}/")
            elif entry.is_file(follow_symlinks=False):
                empty = False
                yield prefix + entry.name, Path(entry)
    if empty and prefix:
        yield prefix + PLACEHOLDER, b""


def _is_left_out(root: Path, name: str) -> bool:
    relative = Path(name)
    return any(step.name.startswith(".") or (root / step).is_symlink() for step in [relative, *relative.parents[:-1]])


def _replace(root: Path, name: str, data: bytes) -> None:
    """By renaming, so that a failure leaves the old content, and a hard link's other names keep theirs."""
    path = root / name
    if (existed := path.exists()) and not path.is_file():
        raise OSError(errno.EEXIST, "something other than a file has that name")
    if existed and not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, "the file is read-only")
    draft = f"{name[:-16] if len(path.name) > 48 else name}~{os.urandom(4).hex()}"
    try:
        file_transfer.save({draft: data}, root)
        if existed:
            shutil.copymode(path, root / draft)
        (root / draft).replace(path)
    except OSError:
        if (root / draft).exists():
            (root / draft).unlink()
        raise
