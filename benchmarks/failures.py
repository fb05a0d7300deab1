"""Failed runs leave records for a second try, and those must not fill the host. Usage: failures.py [RUNS]"""

import os
import sys

from soak import MAX_GROWTH_MB, megabytes

from codemode import Codemode

CHECKPOINTS = 10
SCRIPT = "tools.send(n)\n1 / 0"


def fail(client: Codemode, numbers: range) -> str:
    """Run a script that has an effect and raises, for each number. Returns the last token."""
    for n in numbers:
        result = client.run(SCRIPT, inputs={"n": n}, context={"user": n})
        if not result.continue_token:
            raise SystemExit(f"run {n} offered no token: {result}")
    return result.continue_token


def main(runs: int) -> int:
    sizes, stride = [], runs // CHECKPOINTS
    with Codemode() as client:
        client.registry.register_tool("send", lambda n: {"id": n, "body": "x" * 500})
        for done in range(stride, runs + 1, stride):
            token = fail(client, range(done - stride, done))
            sizes.append(megabytes(os.getpid()))
            print(f"{done:>7,} failed runs: the host has {sizes[-1]:.1f} MB", flush=True)
        again = client.run(f"tools['__continue__']({token!r})\ntools.send({done - 1})", context={"user": done - 1})
    print(f"Grew by {sizes[-1] - sizes[0]:.1f} MB. The last token still works: {again.tool_calls[-1].replayed}.")
    return int(sizes[-1] - sizes[0] > MAX_GROWTH_MB or not again.tool_calls[-1].replayed)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 100_000))
