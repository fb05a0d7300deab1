"""The README's first example works with no extra, outside the checkout, however the package was installed."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support.docs import blocks
from support.processes import as_user

CHECKOUT = Path(__file__).parents[2]
FIRST_EXAMPLE = blocks("README.md", "python")[0]
NOBODY = 65534


@pytest.fixture(scope="module")
def place():
    """A directory that any user can read, with a copy of the checkout."""
    with tempfile.TemporaryDirectory() as directory:
        os.chmod(directory, 0o755)
        ignored = shutil.ignore_patterns(".*", "__pycache__", "build", "tests")
        shutil.copytree(CHECKOUT, Path(directory, "source"), ignore=ignored)
        yield Path(directory)


@pytest.fixture(scope="module")
def uv():
    environment = os.environ | {"UV_SYSTEM_CERTS": "1"}  # Taken before a test moves the cache.
    program = shutil.which("uv") or CHECKOUT / ".venv-uv/bin/uv"
    return lambda *arguments: subprocess.run([program, "-q", *arguments], env=environment, check=True)


def install(uv, environment, *what, python=sys.executable):
    uv("venv", "-p", python, environment)
    uv("pip", "install", "-p", environment, "-c", CHECKOUT / "constraints.txt", *what)
    return environment / "bin/python"


def first_example(*python, **options):
    return subprocess.run([*python, "-c", FIRST_EXAMPLE], stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.fixture(scope="module")
def wheel(uv, place):
    uv("build", "--wheel", "-o", place, place / "source")
    return next(place.glob("*.whl"))


def test_from_a_wheel(uv, place, wheel):
    assert first_example(install(uv, place / "wheel", wheel)) == "3\n"
    assert list(place.glob("wheel/lib/*/site-packages/codemode/py.typed"))


def test_from_a_git_url(uv, place):
    git = ["git", "-C", place / "source", "-c", "user.name=Tests", "-c", "user.email=tests@localhost"]
    for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        subprocess.run([*git, *command], check=True)
    assert first_example(install(uv, place / "git", f"git+{(place / 'source').as_uri()}")) == "3\n"


def test_from_an_editable_install(uv, place):
    assert first_example(install(uv, place / "editable", "-e", place / "source")) == "3\n"


@pytest.mark.skipif(os.getuid() != 0, reason="the other tests already run as an ordinary user")
def test_as_an_ordinary_user(uv, place, wheel):
    system_python = "/usr/bin/python3"  # Root's own may lie in its home.
    python = install(uv, place / "user", "--link-mode=copy", wheel, python=system_python)
    assert first_example(*as_user(NOBODY), python, cwd=place, env={}) == "3\n"
