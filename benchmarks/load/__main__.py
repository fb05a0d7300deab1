"""Many runs and bad neighbours on one executor: `make load`, or `make load ONLY="waiting sleepers"`.

Each work runs embedded and against the container, with default settings. It exits with 1 if a target is missed.
BASE_IMAGE names the image to build on, and CODEMODE_DOCKER_MEMORY_BYTES makes the containers smaller.
"""

import argparse
import os
import platform
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from benchmarks.load import executors, floods, report, waiting
from codemode import ClientConfig, Codemode

FLOODS = {flood.__name__: flood for flood in (floods.sleepers, floods.brawlers, floods.hogs)}
WORKS = ["waiting", "thousand", *FLOODS, "costly", "frozen"]
FOR_A_THOUSAND = {"max_concurrent_runs": 1000}


def perform(work: str, first: Codemode, second: Codemode, measure: Callable[[], str]) -> None:
    if work in FLOODS:
        FLOODS[work](first, second)
    else:
        waiting.wait_together(first, 1000 if work == "thousand" else 200, measure)


def costly(*config_file: Path, **variables: str) -> None:
    command = [sys.executable, "-m", "benchmarks.load.costly", *config_file]
    failed = subprocess.run(command, cwd=executors.CHECKOUT, env=os.environ | variables).returncode
    report.judge("no message holds the host up, or makes it grow past its bound", not failed)


def embedded(work: str) -> None:
    print(f"\n{work}, embedded", flush=True)
    if work == "costly":
        costly()
        return
    with Codemode.from_client_config(ClientConfig(**FOR_A_THOUSAND if work == "thousand" else {})) as client:
        perform(work, client, client, executors.held_by_descendants)


def in_container(work: str, image: str) -> None:
    print(f"\n{work}, in the container", flush=True)
    settings = FOR_A_THOUSAND if work == "thousand" else {}
    with executors.replicas(image, 2 if work == "frozen" else 1, **settings) as (group, config, config_file):
        if work == "frozen":
            from benchmarks.load.frozen import freeze_one

            freeze_one(group, config)
        elif work == "costly":
            costly(config_file, CODEMODE_EXECUTOR_URL=str(config.executor_url))
        else:
            with Codemode.from_client_config(config) as first, Codemode.from_client_config(config) as second:
                perform(work, first, second, lambda: executors.held_by_container(group[0]))
        for container in group:
            container.reload()
        states = {(container.status, container.attrs["RestartCount"]) for container in group}
        report.judge("the container was never restarted", states == {("running", 0)})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("works", nargs="*", help=", ".join(WORKS))
    parser.add_argument("--here", action="store_true", help="only embedded, without Docker, on all of this machine")
    parser.add_argument("--image", help="only against the container, from this image")
    options = parser.parse_args()
    if unknown := set(options.works) - set(WORKS):
        parser.error(f"no work {unknown.pop()!r}; there are {', '.join(WORKS)}")
    works = options.works or WORKS
    local = [work for work in works if work != "frozen"]
    if options.here:
        for work in local:
            embedded(work)
        return
    print(f"{os.cpu_count()} cores, {platform.machine()}, Linux {platform.release()}", flush=True)
    with ExitStack() as cleanup:
        image = options.image or cleanup.enter_context(executors.built_image())
        if local and not options.image and not executors.run_embedded(image, local):
            report.missed.append("embedded")
        for work in works:
            in_container(work, image)


main()
sys.exit(bool(report.missed))
