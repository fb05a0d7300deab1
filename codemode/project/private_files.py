"""Writing files that hold secrets: readable by the user alone, and never half written."""

import os
import stat
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from codemode.errors import ConfigError


def write(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Replace the file in one step. A symbolic link stays, and its target is replaced."""
    target = Path(os.path.realpath(path))
    with _explained(path):
        descriptor, draft = tempfile.mkstemp(prefix=f".{target.name}.", dir=target.parent)
        try:
            with open(descriptor, "wb") as file:
                file.write(content)
            os.chmod(draft, mode)
            os.replace(draft, target)
        except BaseException:
            os.unlink(draft)
            raise


@contextmanager
def writing(contents: Mapping[Path, bytes], modes: Mapping[Path, int] | None = None) -> Iterator[None]:
    """Write all the files, and their missing folders. If that fails, or the block does, put everything back."""
    with ExitStack() as undo:
        for path, content in contents.items():
            with _explained(path):
                for folder in reversed(path.parents):
                    if not folder.exists():
                        folder.mkdir(0o700)
                        undo.callback(folder.rmdir)
                before = (path.read_bytes(), stat.S_IMODE(path.stat().st_mode)) if path.exists() else None
            write(path, content, (modes or {}).get(path, 0o600))
            if before:
                undo.callback(write, path, *before)
            else:
                undo.callback(path.resolve().unlink)
        yield
        undo.pop_all()


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(f"can't write {path}: {error.strerror}") from None
