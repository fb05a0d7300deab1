"""`python -c`, in the sandbox."""

from typing import Any

from codemode.agents.clients import shared_client
from codemode.agents.running import exit_code, explained_stderr, run_script


def run_python(code: str, timeout: float = 60) -> dict[str, Any]:
    """Run Python code in a sandbox with no network and no subprocesses. Print whatever you want to see.

    Args:
        code: The Python source. It runs exactly as given, like `python -c`.
        timeout: The most seconds that it may take.

    Returns:
        A dict with `success`, `exit_code`, `stdout` and `stderr`.
    """
    result = run_script(shared_client(), code, language="PYTHON_VERBATIM", timeout=timeout)
    return {
        "success": result.success,
        "exit_code": exit_code(result),
        "stdout": result.stdout,
        "stderr": explained_stderr(result, has_traceback=True),
    }
