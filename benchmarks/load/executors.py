"""The executors under test, and what they hold."""

import os
import re
import subprocess
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from codemode import ClientConfig

CHECKOUT = Path(__file__).parents[2]


@contextmanager
def built_image() -> Iterator[str]:
    """The executor's image, with the data packages, and the client's so that it can host an embedded executor."""
    from packaging.requirements import Requirement

    from codemode.deploy import engine, images
    from codemode.deploy.settings import DockerSettings

    name, daemon = f"codemode-load-{os.getpid()}", engine.connect()
    needs = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    base = {"base_image": image} if (image := os.environ.get("BASE_IMAGE")) else {}
    settings = DockerSettings(image=name, data=True, packages=[Requirement(need).name for need in needs], **base)
    images.Builder(daemon, wheel_cache_dir=ClientConfig().wheel_cache_dir, progress=lambda _: None).build(
        settings, None
    )
    try:
        yield name
    finally:
        daemon.images.remove(name)


@contextmanager
def replicas(image: str, count: int, **settings: object) -> Iterator[tuple[list, ClientConfig, Path]]:
    """Containers as `codemode init` and `codemode docker start` set them up; a client's settings; and their file."""
    from benchmarks import chaos
    from codemode.deploy import engine

    with (
        tempfile.TemporaryDirectory() as directory,
        chaos.executors(engine.connect(), Path(directory), image, count, **settings) as (group, config),
    ):
        yield group, config, Path(directory, "codemode.yaml")


def run_embedded(image: str, works: list[str]) -> bool:
    """Run these works in a container as large as the executor's, so that the memory hogs can't take the machine."""
    from codemode.deploy.settings import DockerSettings

    size = DockerSettings.from_file(None)
    options = [f"--memory={size.memory_bytes}", f"--memory-swap={size.memory_bytes}", f"--cpus={size.cpus}"]
    options += [f"--volume={CHECKOUT}:/checkout:ro", "--env=PYTHONPATH=/checkout", "--network=none", "--no-healthcheck"]
    command = ["python", "-m", "benchmarks.load", "--here", *works]
    return not subprocess.run(["docker", "run", "--rm", "--init", *options, image, *command]).returncode


def held_by_container(container) -> str:
    """The kernel's own account, less the files that it has cached."""
    seen = container.stats(stream=False, one_shot=True)
    memory = seen["memory_stats"]
    cached = sum(memory["stats"].get(name, 0) for name in ("active_file", "inactive_file"))
    return f"the container holds {(memory['usage'] - cached) >> 20:,} MiB and {seen['pids_stats']['current']:,} threads"


def held_by_descendants() -> str:
    """Pages that processes share count once, and their page tables count too."""
    kib, pids = 0, _descendants(os.getpid())
    for pid in pids:
        for name, field in ("smaps_rollup", "Pss"), ("status", "VmPTE"):
            try:
                kib += sum(map(int, re.findall(rf"\n{field}:\s*(\d+)", Path(f"/proc/{pid}/{name}").read_text())))
            except OSError:  # The supervisor hides its memory from its own user.
                continue
    return f"the executor has {len(pids):,} processes, and its zygote and workers hold {kib >> 10:,} MiB"


def _descendants(pid: int) -> list[int]:
    listings = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(child) for listing in listings for child in listing.read_text().split()]
    return children + [below for child in children for below in _descendants(child)]
