"""What Codemode is measured against. Each runs source that ends in an expression, and gives its value."""

import ast
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from jupyter_client.manager import start_new_kernel
from pydantic_monty import Monty
from smolagents import LocalPythonExecutor

Runner = Callable[[str], Any]


def add(a: int, b: int) -> int:
    return a + b


def in_new_process(code: str, python: list[str] | None = None) -> Any:
    *body, last = code.strip().splitlines()
    command = [*(python or [sys.executable]), "-I", "-c", "\n".join([*body, f"print(repr({last}))"])]
    return ast.literal_eval(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout)


@contextmanager
def monty(**options: int) -> Iterator[Runner]:
    with Monty(**options) as pool:

        def run(code: str) -> Any:
            with pool.checkout(limits={"max_suspensions": 100_000}) as session:
                return session.feed_run(code, external_lookup={"add": add})

        yield run


@contextmanager
def jupyter() -> Iterator[Runner]:
    manager, kernel = start_new_kernel(stderr=subprocess.DEVNULL)

    def run(code: str) -> Any:
        outputs: list[dict] = []
        kernel.execute_interactive(code, store_history=False, output_hook=outputs.append)
        values = [output["content"]["data"]["text/plain"] for output in outputs if "data" in output["content"]]
        return ast.literal_eval(values[0]) if values else None

    try:
        yield run
    finally:
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)


def smolagents() -> Runner:
    executor = LocalPythonExecutor([])
    executor.send_tools({"add": add})
    return lambda code: executor(code).output
