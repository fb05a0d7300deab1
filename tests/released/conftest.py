"""Each release of releases.txt, installed from git history into an environment of its own under build/."""

import fcntl
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.deployments import CHECKOUT, run, unavailable

LINES = Path(__file__).with_name("releases.txt").read_text().splitlines()
RELEASES = [line for line in LINES if line and not line.startswith("#")]
UV_ENV = {"UV_SYSTEM_CERTS": "1", **os.environ}  # Read now, before a test moves the cache.


@pytest.fixture(scope="session", params=RELEASES)
def released(request):
    """The release's Python. Its environment is kept for the next time."""
    home = CHECKOUT / "build" / "released" / f"{request.param}-{sys.implementation.cache_tag}"
    home.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{home}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "ready").exists():
            install(request.param, home)
    return home / "venv" / "bin" / "python"


def install(commit, home):
    if subprocess.run(["git", "cat-file", "-e", commit], cwd=CHECKOUT, capture_output=True).returncode:
        unavailable(f"the release {commit} isn't in this checkout's history; run `git fetch --unshallow`")
    shutil.rmtree(home, ignore_errors=True)
    source, environment = home / "source", home / "venv"
    source.mkdir(parents=True)
    run(["git", "archive", "--output", home / "source.tar", commit], cwd=CHECKOUT)
    run(["tar", "-xf", home / "source.tar", "-C", source])
    uv = shutil.which("uv") or CHECKOUT / ".venv-uv" / "bin" / "uv"
    run([uv, "venv", "-p", sys.executable, environment], env=UV_ENV)
    pins = ["--constraint", source / "constraints.txt"]
    run([uv, "pip", "install", "--compile-bytecode", "-p", environment, *pins, source], env=UV_ENV)
    (home / "ready").touch()
