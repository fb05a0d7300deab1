"""Keeping the key and the certificates out of git."""

from pathlib import Path

from codemode.errors import ConfigError
from codemode.project import private_files

FILE = Path(".gitignore")


def with_secrets() -> dict[Path, bytes]:
    """The file with the lines that it lacks, for `private_files.writing`; nothing if it lacks none."""
    try:
        text = FILE.read_bytes() if FILE.exists() else b""
    except OSError as error:
        raise ConfigError(f"can't read {FILE}: {error.strerror}") from None
    last = {line.rstrip().lstrip(b"!/").rstrip(b"/"): line for line in text.splitlines()}
    newline = b"\r\n" if b"\r\n" in text else b"\n"
    missing = [entry for entry in (b".env", b".codemode/") if not _ignores(last.get(entry.rstrip(b"/"), b"!"), entry)]
    gap = newline if text and not text.endswith(b"\n") else b""
    return {FILE: text + gap + newline.join(missing) + newline} if missing else {}


def _ignores(line: bytes, entry: bytes) -> bool:
    """Python's usual .gitignore may have `.env/`, which matches only a folder."""
    return not line.startswith(b"!") and (entry.endswith(b"/") or not line.rstrip().endswith(b"/"))


def add_secrets() -> None:
    """Have git ignore the project's secret files."""
    for path, content in with_secrets().items():
        private_files.write(path, content, path.stat().st_mode & 0o777 if path.exists() else 0o644)
