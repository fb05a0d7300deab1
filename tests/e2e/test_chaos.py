"""Short forms of benchmarks/chaos.py and benchmarks/load."""

import json
import sys

from support.deployments import CHECKOUT, run


def test_every_write_happens_once_while_executors_are_killed(image):
    report = json.loads(
        run([sys.executable, CHECKOUT / "benchmarks/chaos.py", "--image", image, "--scripts", 300]).stdout
    )
    assert (report["completed"], report["entries"], report["duplicates"], report["gaps"]) == (300, 1200, 0, 0)
    assert report["kills"] and report["failovers"]


def test_no_write_happens_twice_while_hosts_and_their_database_fail_too(image):
    command = [sys.executable, CHECKOUT / "benchmarks/chaos.py", "--image", image, "--scripts", 200, "--hosts", 3]
    report = json.loads(run([*command, "--executors", 2]).stdout)
    assert (report["completed"] + report["unknown"], report["duplicates"]) == (200, 0)
    assert report["host_kills"] and report["host_freezes"]


def test_the_load_benchmark_runs_against_a_container(image):
    command = [sys.executable, "-m", "benchmarks.load", "--image", image, "waiting"]
    assert "200 finish" in run(command, cwd=CHECKOUT).stdout
