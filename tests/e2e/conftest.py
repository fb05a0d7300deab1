"""Tests against a real Docker engine. They touch only containers, volumes and images that they made.

CODEMODE_E2E_BASE_IMAGE names the base; without it, one is made from Debian's packages. CODEMODE_E2E_IMAGE names an
executor built with --data --node, and saves building one.
"""

import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from docker.errors import ImageNotFound
from support.deployments import Project, User, run, unavailable, unique

from codemode.deploy import base_images, engine

# Read now, as each test clears such variables.
BASE_IMAGE = os.environ.get("CODEMODE_E2E_BASE_IMAGE")
READY_IMAGE = os.environ.get("CODEMODE_E2E_IMAGE")
# xdist's workers inherit this, and so share one installation and one image.
RUN = os.environ.setdefault("E2E_RUN", unique("run"))
HOME = Path(tempfile.gettempdir(), RUN)
# The first builds the image. The others have work that doesn't wait for it.
FIRST = ["test_four_commands.py", "test_compose_build.py", "test_interpreter_docker.py", "test_compose.py"]


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: FIRST.index(item.path.name) if item.path.name in FIRST else len(FIRST))
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.timeout(900))  # Any of them may have to wait for the image.


def pytest_unconfigure(config):
    if HOME.exists() and not hasattr(config, "workerinput"):
        shutil.rmtree(HOME)
        with suppress(ImageNotFound):
            engine.connect().images.remove(RUN)


def once(name, action):
    """One worker does it, and the others wait."""
    HOME.mkdir(exist_ok=True)
    with (HOME / f"{name}.lock").open("a") as mark:
        fcntl.flock(mark, fcntl.LOCK_EX)
        if not os.fstat(mark.fileno()).st_size:
            action()
            mark.write("done")


@pytest.fixture(scope="session")
def daemon():
    try:
        return engine.connect()
    except engine.DockerError as error:
        unavailable(str(error))


@pytest.fixture(scope="session")
def base_image(daemon):
    name = BASE_IMAGE or "codemode-test-base"
    if not (BASE_IMAGE or base_images.exists(daemon, name)):
        if os.getuid() or not shutil.which("debootstrap"):
            unavailable("making a base image needs root and debootstrap; or set CODEMODE_E2E_BASE_IMAGE")
        once("base", lambda: run([Path(__file__).with_name("base-image.sh"), name]))
    return name


@pytest.fixture(scope="session")
def user(daemon):
    user = User(HOME)
    once("install", user.install)
    return user


@pytest.fixture(scope="session")
def image_name(daemon):
    """Gives names for images, and removes those images at the end."""
    names = []

    def image_name():
        names.append(unique("image"))
        return names[-1]

    yield image_name
    for name in reversed(names):
        with suppress(ImageNotFound):
            daemon.images.remove(name)


@pytest.fixture(scope="session")
def image(user, base_image):
    """An executor with the data packages, Node.js and two packages from codemode.yaml."""

    def build():
        project = Project(user, packages=["tabulate>=0.9", "polars"])
        built = project.docker("build", "--image", RUN, "--base-image", base_image, "--data", "--node")
        assert "Step 2/" in built.stderr

    if not READY_IMAGE:
        once("image", build)
    return READY_IMAGE or RUN


@pytest.fixture(scope="session")
def wheels(user, base_image):
    """The wheels that a plain image needs, so that Compose can build without an index."""
    once("wheels", lambda: Project(user, base_image=base_image).docker("assets", "--wheels", "--dest", HOME / "deploy"))
    return HOME / "deploy" / "wheels"


@pytest.fixture(scope="module")
def deployed(user, image):
    """A running executor as `init` sets it up. Tests leave it as they found it."""
    project = Project(user, image=image)
    project.docker("start")
    yield project
    project.close()


@pytest.fixture
def new_project(user, image):
    projects = []

    def new_project(*init_options, **docker):
        projects.append(Project(user, *init_options, **{"image": image, **docker}))
        return projects[-1]

    yield new_project
    for project in projects:
        project.close()
