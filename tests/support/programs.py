"""Running a program in an interpreter of its own, for what would disturb the tests' process."""

import subprocess
import sys
import textwrap


def python(program, **options):
    """Its output. It must end well, and leave stderr empty."""
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", textwrap.dedent(program)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout
