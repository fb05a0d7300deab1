"""The container's hardening, read back from Docker and from inside."""

import pytest
from support.deployments import traces, without_landlock
from support.hardening import assert_executor_hardened, assert_relay_hardened, inside

from codemode.project import envfile


@pytest.fixture
def executor(deployed, daemon):
    return daemon.containers.get(deployed.name)


def test_docker_reports_the_hardening(executor, deployed, daemon):
    assert_executor_hardened(executor)
    assert executor.health == "healthy"
    assert_relay_hardened(daemon.containers.get(f"{deployed.name}-relay"))


def test_the_kernel_reports_the_hardening(executor):
    lines = inside(executor, "cat /proc/1/status").splitlines()
    status = {name: value.split() for name, _, value in (line.partition(":") for line in lines)}
    assert status["Name"] == ["docker-init"]
    assert set(status["Uid"]) == set(status["Gid"]) == {"10001"}
    assert [int(status[name][0], 16) for name in ("CapPrm", "CapEff", "CapBnd")] == [0, 0, 0]
    assert (status["NoNewPrivs"], status["Seccomp"]) == (["1"], ["2"])

    mounts = {line.split()[1]: line.split()[3].split(",") for line in inside(executor, "cat /proc/mounts").splitlines()}
    assert "ro" in mounts["/"]
    assert {"noexec", "nosuid", "nodev", "size=1572864k"} <= set(mounts["/tmp"])

    def limit(version_2, version_1):
        return int(inside(executor, f"cd /sys/fs/cgroup; cat {version_2} 2> /dev/null || cat {version_1}"))

    assert limit("memory.max", "memory/memory.limit_in_bytes") == 8 << 30
    assert limit("pids.max", "pids/pids.max") == 4096


def test_the_container_holds_no_secret_of_the_client(executor):
    assert "client" not in inside(executor, "cat /etc/codemode/codemode.yaml").replace("require_client_auth", "")


@pytest.mark.parametrize("path", ["/etc/codemode/server.key", "/etc/codemode/codemode.yaml", "/proc/1/environ"])
def test_a_script_cannot_read_the_credentials(deployed, path):
    with deployed.connect() as client:
        assert client.run("open(path).read()", inputs={"path": path}).error.type == "PermissionError"


def test_a_script_does_not_inherit_the_key(deployed):
    with deployed.connect() as client:
        environment = client.run("import os; str(os.environ)").value
    assert envfile.read(deployed.directory / ".env")["CODEMODE_API_KEY"] not in environment


def test_without_landlock_only_a_single_tenant_may_start(new_project, daemon):
    project = new_project()
    project.edit(docker={"seccomp_profile_file": without_landlock(project.directory / "seccomp.json")})
    assert "single_tenant" in project.refusal("start")
    assert traces(daemon, project.name) == []

    project.edit(executor={"single_tenant": True})
    assert "single-tenant" in project.docker("start").stderr
    assert project.status()["isolation"] == {"level": "single-tenant", "landlock_abi": 0, "seccomp": True}
    with project.connect() as client:
        assert client.execute("6 * 7") == "42"


def test_a_small_container_has_its_limits_and_outlives_a_greedy_script(new_project, daemon):
    limits = {"memory_bytes": 400 << 20, "tmpfs_bytes": 32 << 20, "cpus": 1.5, "pids": 200, "runtime": "runc"}
    project = new_project(**limits, publish_host="127.0.0.2")
    project.docker("start")
    status = project.status()
    assert limits.items() <= status["container"].items()
    assert status["load"]["max_running"] == 1
    assert status["url"] == f"https://127.0.0.2:{project.port}"

    project.edit(docker={"publish_host": "127.0.0.1"})
    project.docker("start")
    with project.connect() as client:
        # Each is within a run's own limits, and past the container's.
        assert client.run("rows = [b'x' * 2**20 for _ in range(800)]").status == "out_of_memory"
        # Either the write fails first, or the executor sees the disk fill.
        full = client.run("open('big', 'wb').write(b'x' * 2**26)").error.message
        assert "No space left" in full or "ran short of disk" in full
        assert client.execute("6 * 7") == "42"
    assert daemon.containers.get(project.name).attrs["RestartCount"] == 0
