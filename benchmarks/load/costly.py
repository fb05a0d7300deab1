"""What one line of a script can cost the host: `python -m benchmarks.load.costly [codemode.yaml] [-k WORD]`.

Each case gets a new host process, in which a thread ticks every millisecond. The figures are how late its worst tick
was, and how far the process's peak memory rose. Without a configuration file the executor is embedded.
"""

import argparse
import json
import resource
import subprocess
import sys
import threading
import time
from decimal import Decimal
from fractions import Fraction
from importlib.util import find_spec
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from codemode import ClientConfig, Codemode, ComponentRegistry

MAX_LATE_SECONDS = 0.25
MAX_GROWTH_MB = 300
# A large valid argument is there twice: as it was decoded, and as validation made it.
MAX_GROWTH_AT_THE_BOUNDS_MB = 600


class Case(NamedTuple):
    """A script, and words that its text must hold."""

    code: str
    expected: str
    keep_frames: bool = False
    max_growth_mb: int = MAX_GROWTH_MB


ONE_HASH = "[n * (2**61 - 1) for n in range({})]"
DEEP = "part = 0\nfor _ in range(60): part = {'op': 'or', 'of': part}\n"
FRAMES = "import numpy as np, pyarrow as pa, pandas as pd\n"
CASES = {
    "Decimal('1e6000000') for an int": Case(
        "from decimal import Decimal\ntools.number(Decimal('1e6000000'))", "digits"
    ),
    "[10**4000] * 20_000, then text": Case("[10**4000] * 20_000", "characters dropped"),
    "14,000 integers with one hash, as a set": Case(f"set({ONE_HASH.format(14_000)})", "one hash"),
    "[[]] * 30_000_000 as an argument": Case("tools.take([[]] * 30_000_000)", "max_value_items"),
    "The same, in lists of 1,000": Case("tools.take([[[]] * 1000] * 30_000)", "max_value_items"),
    "The same as the value": Case("[[]] * 30_000_000", "max_value_items"),
    "2 million empty sets": Case("[set()] * 2_000_000", "host's memory"),
    "An integer of 400 million bits": Case("1 << 400_000_000", "bits"),
    "60 MB of control characters": Case("'\\0' * 60_000_000", "characters dropped"),
    "A Fraction of two large numbers": Case("from fractions import Fraction\nFraction(3**99_999, 2**99_999)", "digits"),
    "'1e6000000' for a Fraction": Case("tools.share('1e6000000')", "digits"),
    "Decimals that grow as integers": Case(
        "from decimal import Decimal\ntools.numbers([Decimal('1e4000')] * 200_000)", "host's memory"
    ),
    "20,000 integers with one hash, for a set": Case(f"tools.members({ONE_HASH.format(20_000)})", "20000"),
    "3 million wrong items": Case("tools.numbers(['x'] * 3_000_000)", "valid integer"),
    "A million rows that lack their fields": Case("tools.orders([{}] * 1_000_000)", "Field required"),
    "A million unknown arguments": Case("tools.number(**{f'a{n}': 0 for n in range(10**6)})", "unknown keys"),
    "60 levels of a union that contains itself": Case(f"{DEEP}tools.condition(part)", "nested too deeply"),
    "The same under a JSON Schema": Case(f"{DEEP}tools.schema(part=part)", "too large or deep"),
    "A million wrong items under a JSON Schema": Case("tools.schema(ids=['x'] * 10**6)", "too large or deep"),
    "Large integers under uniqueItems": Case("tools.schema(ids=[2**70 + n for n in range(20_000)])", "20000"),
    "20 calls at once, each of 500,000 lists": Case("sum(tools.take.map([[[]] * 500_000] * 20))", "10000000"),
    "20,000 small calls of 150 lists": Case("sum(tools.take.map([[[]] * 150] * 20_000))", "3000000"),
    "A Table of two billion nulls": Case(
        f"{FRAMES}pa.table({{'a': pa.Array.from_buffers(pa.null(), 2**31 - 1, [None])}})", "host's memory", True
    ),
    "A category of 1 MB, a million times": Case(
        f"{FRAMES}pd.Series(pd.Categorical.from_codes(np.zeros(10**6, 'i1'), ['x' * 10**6]))", "host's memory", True
    ),
    "Allowed: 1.6 million lists": Case("tools.take([[]] * 1_600_000)", "1600000"),
    "Allowed: 7 integers of 60 million bits": Case("[1 << 60_000_000] * 7", '"0x1'),
    "Allowed: 300,000 rows for a model": Case(
        "tools.orders([{'id': n, 'to': 'north', 'total': '1.50'} for n in range(300_000)])",
        "300000",
        max_growth_mb=MAX_GROWTH_AT_THE_BOUNDS_MB,
    ),
    "Allowed: 500,000 rows as the value": Case(
        "[{'id': n, 'name': f'row {n}', 'score': n / 7, 'open': True} for n in range(500_000)]", "row 499999"
    ),
}


class Order(BaseModel):
    id: int
    to: str
    total: Decimal


class All(BaseModel):
    of: "All | Either"
    op: Literal["and"]


class Either(BaseModel):
    of: "All | Either"
    op: Literal["or"]


def _registry() -> ComponentRegistry:
    def take(items: Any) -> int:
        return len(items)

    def number(n: int) -> None: ...

    def share(of: Fraction) -> None: ...

    def condition(part: All | Either) -> None: ...

    def numbers(items: list[int]) -> int:
        return len(items)

    def members(items: set[int]) -> int:
        return len(items)

    def orders(rows: list[Order]) -> int:
        return len(rows)

    registry = ComponentRegistry()
    for function in (take, number, share, condition, numbers, members, orders):
        registry.register(function)
    part = {"$ref": "#/$defs/part"}
    choices = [{"type": "object", "properties": {"of": part, "op": {"const": op}}} for op in ("and", "or")]
    ids = {"anyOf": [{"type": "array", "items": {"type": "integer"}, "uniqueItems": True}, {"type": "null"}]}
    schema = {"properties": {"part": part, "ids": ids}, "$defs": {"part": {"anyOf": choices}}}
    registry.register_tool("schema", lambda part=None, ids=(): len(ids), input_schema=schema)
    return registry


def _measure(case: Case, config_file: str | None) -> dict[str, Any]:
    settings = {"keep_frames": case.keep_frames}
    config = ClientConfig.from_file(config_file, **settings) if config_file else ClientConfig(**settings)
    latest, done = [0.0], threading.Event()

    def tick() -> None:
        while not done.is_set():
            began = time.perf_counter()
            time.sleep(0.001)
            latest[0] = max(latest[0], time.perf_counter() - began - 0.001)

    with Codemode.from_client_config(config, _registry()) as client:
        if case.keep_frames and not all(
            name in client.packages() and find_spec(name) for name in ("pandas", "pyarrow")
        ):
            return {}
        # What is loaded on first use is no part of the cost.
        client.run(f"{FRAMES}pd.Series(['a'])" if case.keep_frames else "tools.numbers([1]), tools.schema()")
        before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        (ticker := threading.Thread(target=tick)).start()
        began = time.perf_counter()
        text = client.run(case.code, timeout=120).text
        seconds = time.perf_counter() - began
        done.set()
        ticker.join()
    grown = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / 1e6
    return {"late": latest[0], "grown": grown, "seconds": seconds, "text": text}


def main(config_file: str | None = None, only: str = "") -> bool:
    """Print a line for each case whose name holds `only`. True if all were within the targets."""
    print(f"\n{'What a script sends':<50}{'worst tick':>12}{'host grew':>12}{'run':>10}")
    met = True
    for name in (name for name in CASES if only in name):
        command = [sys.executable, __file__, "--measure", name, *filter(None, [config_file])]
        seen, case = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout), CASES[name]
        if not seen:
            print(f"  {name:<48}  skipped: both sides need pandas and pyarrow")
            continue
        within = seen["late"] <= MAX_LATE_SECONDS and seen["grown"] < case.max_growth_mb
        verdict = f"WRONG: {seen['text'][:300]!r}" if case.expected not in seen["text"] else "" if within else "MISSED"
        figures = f"{1000 * seen['late']:>9.0f} ms{seen['grown']:>9.0f} MB{seen['seconds']:>8.1f} s"
        print(f"  {name:<48}{figures}  {verdict}".rstrip(), flush=True)
        met = met and not verdict
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config_file", nargs="?")
    parser.add_argument("-k", default="", help="only the cases whose names hold this")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        print(json.dumps(_measure(CASES[options.measure], options.config_file)))
    else:
        sys.exit(not main(options.config_file, options.k))
