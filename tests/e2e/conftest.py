"""Tests against a real Docker engine. They touch only containers, volumes and images that they made.

CODEMODE_E2E_BASE_IMAGE names the base; without it, one is made from Debian's packages. CODEMODE_E2E_IMAGE names an
executor built with --data --node, and saves building one.
"""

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


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            item.add_marker(pytest.mark.timeout(900))  # Whichever comes first also builds the image.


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
        run([Path(__file__).with_name("base-image.sh"), name])
    return name


@pytest.fixture(scope="session")
def user(daemon):
    with tempfile.TemporaryDirectory(prefix="codemode-e2e-") as home:
        yield User(Path(home))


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
def image(user, base_image, image_name):
    """An executor with the data packages, Node.js and one package from codemode.yaml."""
    if READY_IMAGE:
        return READY_IMAGE
    name = image_name()
    built = Project(user, packages=["tabulate>=0.9"]).docker(
        "build", "--image", name, "--base-image", base_image, "--data", "--node"
    )
    assert "Step 2/" in built.stderr
    return name


@pytest.fixture(scope="session")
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
