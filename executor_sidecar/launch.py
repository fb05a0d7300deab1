"""Starting a part of the executor under this interpreter."""

import os
import sys


def python_command(module: str) -> list[str]:
    """A command that calls `module.main()`, and finds packages where this process found them.

    The extra paths go last, so that nothing of the application's shadows the standard library.
    """
    checkout = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    paths = [*(path for path in sys.path[1:] if os.path.isabs(path)), checkout]
    code = f"import sys; sys.path += [p for p in {paths!r} if p not in sys.path]; import {module} as m; m.main()"
    return [sys.executable, "-P", "-c", code]
