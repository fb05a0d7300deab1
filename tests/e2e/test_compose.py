"""The Compose file, under each generation of Compose that this machine has."""

import shutil
import sys

import pytest
from support.compose import Compose
from support.deployments import CHECKOUT, run, without_landlock
from support.hardening import assert_executor_hardened, assert_relay_hardened, inside
from support.server import wait_until

from codemode.project import envfile

AWKWARD_KEY = "a$b ${HOME} #c 'd' \"e\" \\f$"


@pytest.fixture(scope="module")
def app(user, wheels, image_name):
    """The example's folder, with the wheels that its image installs."""
    folder = shutil.copytree(CHECKOUT / "examples" / "compose", user.home / "app")
    wanted = f"{user.wheel}[store]"
    run([sys.executable, "-m", "pip", "wheel", "-q", "--find-links", wheels, "-w", folder / "wheels", wanted])
    (folder / "data").mkdir()
    return folder, image_name()


@pytest.mark.parametrize("generation", [1, 2])
def test_the_example_reaches_the_executor_both_ways(generation, new_project, daemon, base_image, app):
    project = new_project(base_image=base_image)
    folder, app_image = app
    shutil.copytree(folder, project.directory / "app")
    project.user.own(project.directory / "app" / "data")
    keys = dict.fromkeys(["CODEMODE_API_KEY", "CODEMODE_EXECUTOR_API_KEY"], AWKWARD_KEY)
    envfile.update(project.directory / ".env", keys)
    project.user.own(project.directory / ".env")
    project.docker("env")
    project.edit(executor={"blocked_imports": ["json"]})  # Later than `docker env`.

    with Compose(daemon, project.directory, generation, "app/app.yml") as compose:
        compose.variables |= {"APP_USER": f"{project.user.id}:{project.user.id}", "APP_IMAGE": app_image}
        compose.up("executor")
        assert "unix:///run/codemode/executor.sock: 195\nvisit 1" in compose("run", "--rm", "app-socket").stdout
        assert "http://executor:8001: 195\nvisit 2" in compose("run", "--rm", "app-tcp").stdout
        with project.connect(executor_api_key=AWKWARD_KEY) as client:
            assert client.run("import json").status == "rejected"
        assert f"CODEMODE_API_KEY={AWKWARD_KEY}" in compose.containers("prepare")[0].attrs["Config"]["Env"]
        assert_executor_hardened(*compose.containers("executor"))
        assert "codemode.db" not in str(compose.containers("executor")[0].attrs)
        assert_relay_hardened(*compose.containers("relay"))


@pytest.mark.parametrize("generation", [1, 2])
def test_replicas_share_the_runs_and_stand_in_for_each_other(generation, new_project, daemon):
    project = new_project(compose_replicas=3)
    project.edit(executor={"sidecar_port": 0})
    project.docker("env")
    with Compose(daemon, project.directory, generation) as compose:
        compose.up()
        executors, relays = compose.containers("executor"), compose.containers("relay")
        assert [inside(executor, "ls /sys/class/net") for executor in executors] == ["lo"] * 3
        assert len(set(inside(relays[0], "getent ahostsv4 executor | cut -d' ' -f1").split())) == 3

        url = ",".join(f"https://localhost:{relay.ports['8001/tcp'][0]['HostPort']}" for relay in relays)
        with project.connect(executor_url=url) as client:

            def all_serve(group):
                seen = set()
                wait_until(
                    lambda: seen.add(client.run("import os; os.uname().nodename").value) or len(seen) == len(group)
                )
                return seen == {executor.attrs["Config"]["Hostname"] for executor in group}

            assert all_serve(executors)
            executors[0].kill()
            assert all_serve(executors[1:])
            executors[0].start()
            assert all_serve(executors)


@pytest.mark.parametrize("generation", [1, 2])
def test_the_limits_and_the_seccomp_profile_reach_the_container(generation, new_project, daemon):
    project = new_project(memory_bytes=1 << 30, tmpfs_bytes=1 << 26, cpus=0.75, runtime="runc")
    profile = without_landlock(project.directory / "seccomp.json")
    project.edit(docker={"seccomp_profile_file": profile}, executor={"single_tenant": True, "max_timeout": 50})
    project.docker("env")
    with Compose(daemon, project.directory, generation) as compose:
        compose.up()
        (executor,) = compose.containers("executor")
        host = executor.attrs["HostConfig"]
        assert (host["Memory"], host["NanoCpus"]) == (1 << 30, 750_000_000)
        assert host["Tmpfs"]["/tmp"].endswith(f"size={1 << 26}")
        assert executor.attrs["Config"]["StopTimeout"] == 60
        assert b'"single_tenant"' in executor.logs()


def test_a_key_that_compose_would_cut_short_is_refused(new_project, daemon):
    project = new_project()
    project.docker("env")
    envfile.update(project.directory / ".env", {}, remove=["CODEMODE_API_KEY"])
    with (project.directory / ".env").open("a") as file:
        file.write("CODEMODE_API_KEY=short$andtherest\n")
    with Compose(daemon, project.directory, 2) as compose:
        compose("up", "-d", ok=False)
        assert "single quotes" in compose("logs", "prepare").stdout
