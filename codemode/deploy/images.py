"""Building the executor's image from the installed package, with wheels gathered on the host."""

import re
import secrets
import shutil
import tempfile
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from docker.errors import APIError
from docker.utils import tar
from packaging.requirements import Requirement

from codemode.deploy import assets, base_images
from codemode.deploy.engine import DockerError, attempting
from codemode.deploy.settings import DockerSettings
from codemode.libraries import resolving
from codemode.libraries.wheels import WheelStore
from docker import DockerClient

IMAGE_LABEL = "codemode.executor"
DATA_PACKAGES = ("matplotlib", "numpy", "pandas", "pyarrow", "scikit-learn", "scipy")

Progress = Callable[[str], None]
_LAYER = re.compile(r" ---> ([0-9a-f]{12})")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def packages(settings: DockerSettings) -> list[str]:
    """What the image holds besides the executor."""
    return [*(DATA_PACKAGES if settings.data else ()), *settings.packages]


class Builder:
    """Builds images on one daemon, and can take back all that it made there."""

    def __init__(
        self, client: DockerClient, *, wheel_cache_dir: Path | None = None, progress: Progress | None = None
    ) -> None:
        self._client = client
        self._wheel_cache_dir = wheel_cache_dir
        self._progress = progress or (lambda line: None)
        self._made: list[str] = []

    def build(self, settings: DockerSettings, dockerfile: Path | None = None, *, cache: bool = True) -> None:
        """Make `settings.image`. A build that fails leaves nothing behind.

        A `dockerfile` is built first and becomes the base, unless it is an edited copy of ours, which it replaces.
        """
        with ExitStack() as on_failure, attempting("build the image"), tempfile.TemporaryDirectory() as directory:
            on_failure.callback(self.discard)
            context, base, own_base = Path(directory), settings.base_image, None
            assets.export(context)
            if dockerfile and _is_edited_copy(dockerfile):
                shutil.copytree(dockerfile.parent, context, dirs_exist_ok=True, ignore=_without_generated)
                shutil.copyfile(dockerfile, context / "Dockerfile")
            elif dockerfile:
                base = own_base = f"codemode-base:{secrets.token_hex(6)}"
                self._made.append(own_base)
                self._run(dockerfile.parent, dockerfile.name, own_base, {"BASE_IMAGE": settings.base_image}, cache=True)
            self.gather_wheels(base, packages(settings), context / "wheels")
            arguments = {
                "BASE_IMAGE": base,
                "PACKAGES": " ".join(packages(settings)),
                "NODE": str(settings.node).lower(),
            }
            self._run(context, "Dockerfile", settings.image, arguments, cache=cache)
            if own_base:
                self._client.api.remove_image(own_base)  # Only the name goes, as the new image rests on it.
            on_failure.pop_all()

    def gather_wheels(self, base: str, wanted: list[str], destination: Path) -> None:
        """Put in a folder every wheel that building on this base needs."""
        with attempting(f"gather wheels for {base}"):
            if not base_images.exists(self._client, base):
                self._progress(f"Pulling {base}")
                base_images.pull(self._client, base)
            target = base_images.describe(self._client, base)
            self._progress(f"Gathering wheels for Python {target.python_version} on {target.platforms[0]}")
            lines = (assets.SOURCE / "requirements.txt").read_text().splitlines()
            requirements = [Requirement(line) for line in (*lines, *wanted) if not line.startswith("#")]
            wheels = resolving.resolve(requirements, target, WheelStore(self._wheel_cache_dir, target))
            destination.mkdir(exist_ok=True)
            for wheel in wheels:
                shutil.copyfile(wheel.path, destination / wheel.path.name)

    def discard(self) -> None:
        """Remove the layers made so far, but for those that another image or a container has come to use."""
        with suppress(OSError):
            while self._made:
                with suppress(APIError):
                    self._client.api.remove_image(self._made.pop(), noprune=True)

    def _run(self, context: Path, dockerfile: str, tag: str, arguments: dict[str, str], *, cache: bool) -> None:
        events = self._client.api.build(
            fileobj=_without_secrets(context, dockerfile),
            custom_context=True,
            dockerfile=dockerfile,
            tag=tag,
            buildargs=arguments,
            nocache=not cache,
            rm=True,
            forcerm=True,
            decode=True,
        )
        recent: deque[str] = deque(maxlen=3)
        borrowed = False  # Whether this step's layer was there before.
        unfinished = ""  # Output comes as it was written, which may be in the middle of a line.
        for event in events:
            if "error" in event:
                last_words = filter(None, [*recent, unfinished, event["error"][-200:]])
                raise DockerError(f"can't build the image: {' '.join(last_words)}")
            *lines, unfinished = re.split(r"[\r\n]", unfinished + _COLOUR.sub("", event.get("stream", "")))
            for line in filter(str.strip, lines):
                if line.startswith("Step "):
                    borrowed = line.partition(" : ")[2].upper().startswith("FROM ")
                    recent.clear()
                borrowed |= line == " ---> Using cache"
                if (layer := _LAYER.fullmatch(line)) and not borrowed:
                    self._made.append(layer[1])
                if not line.startswith((" ---> ", "Removing intermediate container", "Successfully ")):
                    self._progress(line)
                    if not line.startswith("Step "):
                        recent.append(line.strip())


def _without_secrets(context: Path, dockerfile: str) -> Any:
    """A build's context. Where that is the project's folder, a `COPY .` mustn't put the keys in the image."""
    ignore = context / ".dockerignore"
    lines = ignore.read_text(encoding="utf-8-sig").splitlines() if ignore.exists() else []
    excluded = [pattern for pattern in map(str.strip, lines) if pattern and not pattern.startswith("#")]
    return tar(context, [*excluded, "**/.env", "**/.codemode"], (dockerfile, None))


def _is_edited_copy(dockerfile: Path) -> bool:
    try:
        return f"LABEL {IMAGE_LABEL}=".encode() in dockerfile.read_bytes()
    except OSError as error:
        raise DockerError(f"can't read the Dockerfile {dockerfile}: {error.strerror}") from None


def _without_generated(directory: str, names: list[str]) -> list[str]:
    """What the installed release provides, and what no image needs."""
    # Outside an exported folder, requirements.txt is the application's.
    ours = ("executor.tar", "wheels") if "executor.tar" in names else ("requirements.txt", "wheels")
    return [name for name in names if name in ours or name.startswith(".")]
