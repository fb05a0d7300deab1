"""What a base image's Python is and has, so that the host can choose wheels for it."""

import json
from contextlib import suppress

from docker.errors import APIError, ImageNotFound

from codemode.deploy.engine import DockerError
from docker import DockerClient
from executor_sidecar.wire.messages import Description

# This runs in the base image, where pip's copy of packaging is the only one that is sure to exist.
_DESCRIBE = """
import ctypes.util, importlib.metadata, importlib.util, json, platform, sys
if sys.version_info < (3, 11):
    sys.exit("its Python is " + platform.python_version())
for module in ("pip", "venv"):
    if not importlib.util.find_spec(module):
        sys.exit("its Python has no " + module)
if not ctypes.util.find_library("seccomp"):
    sys.exit("it has no libseccomp (the package libseccomp2 in Debian and Ubuntu)")
from pip._vendor.packaging import markers, tags, utils
packages = reversed(list(importlib.metadata.distributions()))
print(json.dumps({
    "python_version": platform.python_version(),
    "platforms": list(dict.fromkeys(tag.platform for tag in tags.cpython_tags())),
    "markers": markers.default_environment(),
    "packages": {utils.canonicalize_name(p.metadata["Name"]): p.version for p in packages if p.metadata["Name"]},
}))
"""


def exists(client: DockerClient, image: str) -> bool:
    with suppress(ImageNotFound):
        return bool(client.images.get(image))
    return False


def pull(client: DockerClient, image: str) -> None:
    try:
        client.images.pull(image)
    except APIError as error:
        raise DockerError(
            f"the base image {image} isn't here and can't be pulled ({error.explanation}); "
            "name one that is with --base-image, or docker.base_image in codemode.yaml"
        ) from None


def describe(client: DockerClient, image: str) -> Description:
    """Find out about the image's Python, in a container with no network."""
    container = client.containers.create(
        image,
        entrypoint=["python3", "-c", _DESCRIBE],
        user="0:0",
        working_dir="/",
        network_mode="none",
        read_only=True,
        cap_drop=["ALL"],
        healthcheck={"test": ["NONE"]},
        log_config={"type": "json-file"},  # type: ignore[arg-type]
    )
    try:
        try:
            container.start()
        except APIError as error:
            lacks_python = "executable file not found" in str(error)
            raise _unfit(image, "it has no python3" if lacks_python else str(error.explanation)) from None
        if container.wait()["StatusCode"]:
            raise _unfit(image, container.logs(stdout=False, tail=1).decode(errors="replace").strip())
        return Description(**json.loads(container.logs(stderr=False).splitlines()[-1]))
    finally:
        container.remove(v=True, force=True)


def _unfit(image: str, reason: str) -> DockerError:
    return DockerError(
        f"{image} can't be the executor's base: {reason}. It needs Python 3.11 or later with pip, and libseccomp"
    )
