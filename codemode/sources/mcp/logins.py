"""Stored OAuth logins: a file for each server's address, which only the user can read."""

import hashlib
import json
import shlex
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from codemode.project import private_files

Login = dict[str, Any]


def address(url: str) -> str:
    """A URL without the parts that may hold a key. Tokens go only to the address that they were issued for."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}{parts.path}"


def path_of(url: str) -> Path:
    """Where the login for a URL is kept."""
    return _folder() / f"{hashlib.sha256(address(url).rstrip('/').encode()).hexdigest()[:32]}.json"


def read(path: Path) -> Login | None:
    """None if there is no login, or if the file is damaged. Logging in mends both."""
    try:
        login = json.loads(path.read_bytes())
        return login if login["tokens"]["access_token"] and login["url"] and login["name"] else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def write(login: Login) -> None:
    """Replace the login in one step."""
    with private_files.writing({path_of(login["url"]): json.dumps(login, indent=2).encode()}):
        pass


def url_named(name: str) -> str | None:
    """The address of the latest login under that name."""
    files = sorted(_folder().glob("*.json"), key=lambda path: path.stat().st_mtime, reverse=True)
    return next((login["url"] for path in files if (login := read(path)) and login["name"] == name), None)


def command(name: str, url: str) -> str:
    """The command that logs in, from any directory."""
    return f"`{shlex.join(['codemode', 'mcp', 'login', name, '--url', address(url)])}`"


def _folder() -> Path:
    return Path(click.get_app_dir("codemode")) / "logins"
