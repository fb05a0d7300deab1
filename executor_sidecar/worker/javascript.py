"""Handing a confined worker over to Node.js."""

import os
import re
from typing import NoReturn

_MODULE_SYNTAX = re.compile(r"^(import[\s{*]|export\s|((const|let|var)\s[^=]+=\s*)?await\s)", re.MULTILINE)


def run(node: str, source: str, max_memory_bytes: int) -> NoReturn:
    """Node inherits the confinement, and the link, whose closing tells the sidecar that it has exited."""
    path = os.path.join(os.environ["TMPDIR"], "script.mjs" if _MODULE_SYNTAX.search(source) else "script.cjs")
    with open(path, "w", encoding="utf-8") as script:
        script.write(source)
    os.environ["OPENSSL_CONF"] = os.devnull  # The system's file is out of reach, and Node would exit.
    os.execv(node, [node, f"--max-old-space-size={max_memory_bytes >> 20}", path])
