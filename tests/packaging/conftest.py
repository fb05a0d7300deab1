"""Clean environments, made with uv. These tests need a package index, or a warm cache of one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
UV = ROOT / ".venv-uv/bin/uv"
# Read now, since each test gets an empty XDG_CACHE_HOME, and uv would fetch everything again.
UV_ENV = {"UV_SYSTEM_CERTS": "1", **os.environ}


@pytest.fixture(scope="session")
def install(tmp_path_factory):
    """Runs `uv pip install` from the checkout into a new environment. Gives its bin directory and uv's report."""

    def uv(*arguments):
        done = subprocess.run([UV, *arguments], cwd=ROOT, env=UV_ENV, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stderr

    def install(*arguments):
        environment = tmp_path_factory.mktemp("environment")
        uv("venv", "--python", sys.executable, environment)
        return environment / "bin", uv("pip", "install", "--python", environment, *arguments)

    return install
