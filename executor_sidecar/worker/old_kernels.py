"""File operations that older versions of Landlock can't allow, done another way inside the same confinement."""

import errno
import functools
import os
import shutil
from collections.abc import Callable
from typing import Any


def install(landlock_abi: int) -> None:
    """For the zygote, before ABI 3. An ABI of 0 means no Landlock, where seccomp refuses `truncate` all the same."""
    if landlock_abi == 1:
        os.rename, os.replace = _across_folders(os.rename), _across_folders(os.replace)
    os.truncate = _truncate


def _across_folders(rename: Callable[..., None]) -> Callable[..., None]:
    """ABI 1 refuses to move anything to another folder. So copy it there, and rename the copy."""

    @functools.wraps(rename)
    def move(src: Any, dst: Any, **folders: int | None) -> None:
        try:
            rename(src, dst, **folders)
        except OSError as error:
            source, target = os.fsdecode(src), os.fsdecode(dst)
            if error.errno != errno.EXDEV or folders or not _is_ours(source):
                raise
            copy = os.path.join(os.path.dirname(target.rstrip("/")), f".moving-{id(error)}")
            is_folder = os.path.isdir(source) and not os.path.islink(source)
            remove: Callable[[str], None] = shutil.rmtree if is_folder else os.unlink
            if is_folder:
                shutil.copytree(source, copy, symlinks=True)
            else:
                shutil.copy(source, copy, follow_symlinks=False)
            try:
                rename(copy, target)
            except OSError:
                remove(copy)
                raise
            remove(source)

    return move


def _is_ours(path: str) -> bool:
    own = os.path.realpath(os.path.expanduser("~")).removesuffix(".home")  # The start of both directories' names.
    return os.path.realpath(os.path.dirname(os.path.abspath(path))).startswith(own)


def _truncate(path: Any, length: int) -> None:
    """Before ABI 3 Landlock doesn't govern this call, so seccomp refuses it. It does govern opening to write."""
    if isinstance(path, int):
        os.ftruncate(path, length)
        return
    with open(os.open(path, os.O_WRONLY), "wb") as file:
        file.truncate(length)
