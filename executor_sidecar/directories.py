"""Removing what a script left, however it arranged it."""

import os
from contextlib import suppress
from itertools import count


def remove_tree(root: str) -> None:
    """Remove a directory that no process writes to any more.

    Unlike shutil.rmtree, this copes with any depth and with directories made without permissions:
    it moves each subdirectory up to the root before it looks inside.
    """
    names = (os.path.join(root, f"{os.urandom(8).hex()}-{number}") for number in count())
    pending = [root]
    with suppress(FileNotFoundError):
        while pending:
            directory = pending.pop()
            for entry in list(os.scandir(directory)):
                if entry.is_dir(follow_symlinks=False):
                    os.chmod(entry.path, 0o700)
                    os.rename(entry.path, moved := next(names))
                    pending.append(moved)
                else:
                    os.unlink(entry.path)
            if directory != root:
                os.rmdir(directory)
        os.rmdir(root)
