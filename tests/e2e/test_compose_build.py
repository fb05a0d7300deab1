"""Compose building the image itself, from the checkout's assets and from exported ones."""

import shutil

import pytest
from support.compose import Compose
from support.deployments import CHECKOUT, Project

from codemode.deploy import base_images


@pytest.mark.parametrize(("generation", "source"), [(1, "checkout"), (2, "export")])
def test_compose_builds_the_image(generation, source, user, daemon, base_image, wheels, image_name):
    project = Project(user, image=(name := image_name()), base_image=base_image)
    if source == "checkout":
        shutil.rmtree(project.directory / "docker")
        for part in ("docker", "executor_sidecar"):
            shutil.copytree(CHECKOUT / part, project.directory / part)
        shutil.copy(CHECKOUT / ".dockerignore", project.directory)
    shutil.copytree(wheels, project.directory / "docker" / "wheels")
    project.docker("env")

    with Compose(daemon, project.directory, generation) as compose, project.connect() as client:
        compose.up()
        assert client.execute("import os; os.getuid()") == "10001"
        added = client.packages().keys() - base_images.describe(daemon, base_image).packages.keys()
        assert added == {wheel.name.partition("-")[0].replace("_", "-").lower() for wheel in wheels.iterdir()}
        assert "numpy" not in added
        assert daemon.images.get(name).id == compose.containers("executor")[0].image.id
