"""The exported files, and their agreement with the package."""

import io
import re
import tarfile
import tomllib
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement
from support.deployments import CHECKOUT

from codemode import ConfigError
from codemode.deploy import assets, compose, hardening, images
from codemode.deploy.settings import DockerSettings
from executor_sidecar.settings.executor import ExecutorSettings

PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]


def test_an_exported_folder_builds_from_itself(tmp_path):
    assets.export("deploy")
    build = yaml.safe_load(Path("deploy/docker-compose.yml").read_text())["services"]["prepare"]["build"]
    assert build["context"] == "."
    assert not {"ASSETS", "EXECUTOR"} & build["args"].keys()
    source = CHECKOUT / "executor_sidecar"
    with tarfile.open("deploy/executor.tar") as archive:
        assert set(archive.getnames()) == {str(path.relative_to(source)) for path in source.rglob("*.py")}


def test_the_executor_has_no_data_file_that_the_image_would_lack():
    files = (path for path in (CHECKOUT / "executor_sidecar").rglob("*") if path.is_file())
    assert {path.suffix for path in files if "__pycache__" not in path.parts} <= {".py", ".pyi", ".typed"}


def test_an_edited_file_is_kept_unless_forced():
    assets.export("deploy")
    Path("deploy/Dockerfile").write_text("mine")
    Path("deploy/requirements.txt").unlink()
    assert assets.export("deploy") == [Path("deploy/requirements.txt")]
    assert assets.differing("deploy") == [Path("deploy/Dockerfile")]
    assets.export("deploy", force=True)
    assert assets.differing("deploy") == []


def test_a_checkouts_own_folder_is_never_written():
    Path("executor_sidecar").mkdir()
    Path("executor_sidecar/__init__.py").touch()
    assert assets.export("docker", force=True) == []


def test_a_destination_that_cannot_be_written_is_named():
    Path("taken").touch()
    with pytest.raises(ConfigError, match="taken"):
        assets.export("taken/deploy")


def test_the_images_requirements_are_the_packages_own():
    def ranges(lines):
        return {(line.name, line.specifier) for line in map(Requirement, lines)}

    in_image = ranges(assets.contents()["requirements.txt"].decode().splitlines()[1:])
    host_only = {name for name, _ in ranges(PROJECT["dependencies"]) - in_image}
    assert host_only == {"click", "cryptography", "docker", "jsonschema-rs"}
    assert in_image <= ranges(PROJECT["dependencies"])
    assert list(images.DATA_PACKAGES) == PROJECT["optional-dependencies"]["data"]


def test_composes_defaults_are_the_settings_defaults():
    text = assets.contents()["docker-compose.yml"].decode()
    defaults = set(re.findall(r"\$\{(CODEMODE_COMPOSE_\w+):-([^}]*)}", text))
    variables = compose.variables(DockerSettings(), ExecutorSettings())
    assert {name for name, _ in defaults} == variables.keys()
    unlike = {name for name, default in defaults if variables[name] != default}
    assert unlike == {"CODEMODE_COMPOSE_PROJECT_DIR", "CODEMODE_COMPOSE_SECCOMP"}


def test_an_archive_is_repeatable_and_belongs_to_root():
    archive = assets.archive({"key": b"secret"}, mode=0o440, group=7)
    assert archive == assets.archive({"key": b"secret"}, mode=0o440, group=7)
    (member,) = tarfile.open(fileobj=io.BytesIO(archive))  # noqa: SIM115
    assert (member.uid, member.gid, member.mode, member.mtime) == (0, 7, 0o440, 0)


def test_a_daemon_that_cannot_limit_cpus_is_not_asked_to():
    def cpus(daemon):
        executor = hardening.executor_spec("image", None, DockerSettings(), ExecutorSettings(), daemon)
        return [spec["HostConfig"]["NanoCpus"] for spec in (executor, hardening.relay_spec("i", "v", "", 0, daemon))]

    usual = {"NCPU": 8, "CpuCfsQuota": True, "MemoryLimit": True, "PidsLimit": True}
    rootless = usual | {"CpuCfsQuota": False, "SecurityOptions": ["name=rootless"]}
    assert (cpus(usual), hardening.missing_limits(usual)) == ([2e9, 1e9], "")
    assert cpus(rootless) == [0, 0]
    assert re.search("can't limit a container's CPUs.*Delegate=cpu", hardening.missing_limits(rootless))
    variables = compose.variables(DockerSettings(cpus=0), ExecutorSettings())
    assert [value for name, value in variables.items() if name.endswith("CPUS")] == ["0", "0"]
