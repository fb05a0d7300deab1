"""Running a program under plain CPython, to compare with the sandbox."""

import subprocess
import sys


def assert_runs_as_plain_python(client, directory, code):
    """Both get an empty folder and no input. The plain one runs meanwhile, to save time."""
    (directory / "script.py").write_text(code)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "script.py"], cwd=directory, encoding="utf-8", **pipes) as plain:
        result = client.run(code)
        stdout, stderr = plain.communicate()
    assert plain.returncode == 0, stderr
    assert (result.status, result.stdout) == ("ok", stdout), result.text
    return result
