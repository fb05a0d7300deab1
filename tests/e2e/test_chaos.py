"""A short form of benchmarks/chaos.py."""

import json
import sys

from support.deployments import CHECKOUT, run


def test_every_write_happens_once_while_executors_are_killed(image):
    report = json.loads(
        run([sys.executable, CHECKOUT / "benchmarks/chaos.py", "--image", image, "--scripts", 300]).stdout
    )
    assert (report["completed"], report["entries"], report["duplicates"], report["gaps"]) == (300, 1200, 0, 0)
    assert report["kills"] and report["failovers"]
