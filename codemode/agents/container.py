"""A hardened executor that belongs to one CodeInterpreterTool, on the image or the daemon that it names."""

import os
import weakref
from contextlib import ExitStack
from pathlib import Path

from codemode.client import Codemode, client_like
from codemode.config import ClientConfig
from codemode.deploy import engine
from codemode.deploy.settings import DockerSettings
from codemode.deploy.temporary import temporary_executor


class OwnContainer:
    """Runs until `close`, until it is collected, or until the process ends. `client` has the tools of `given`."""

    def __init__(self, dockerfile: str | Path | None, daemon_url: str | None, given: Codemode | None) -> None:
        config = given.config if given else ClientConfig()
        docker = DockerSettings.from_file(config.config_file if config.config_file.exists() else None)
        if dockerfile and Path(dockerfile).is_dir():
            dockerfile = Path(dockerfile, "Dockerfile")
        with ExitStack() as cleanup:
            daemon = engine.connect(daemon_url)
            cleanup.callback(daemon.close)
            config = cleanup.enter_context(temporary_executor(daemon, config, docker, dockerfile))
            self.client = cleanup.enter_context(client_like(given, config))
            self.close = weakref.finalize(self, _clean_up, cleanup.pop_all(), os.getpid())


def _clean_up(cleanup: ExitStack, owner: int) -> None:
    if os.getpid() == owner:  # A forked child's end is not the container's.
        cleanup.close()
