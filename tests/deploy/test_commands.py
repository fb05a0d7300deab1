"""The `codemode docker` commands, as far as they go without a daemon."""

import tarfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from codemode import ClientConfig
from codemode.cli import main
from codemode.deploy import images
from codemode.deploy.settings import DockerSettings
from codemode.project import envfile


@pytest.fixture(autouse=True)
def no_daemon(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")


def docker(*arguments, code=0):
    result = CliRunner().invoke(main, ["docker", *arguments], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


@pytest.mark.parametrize("verb", ["build", "start", "status", "stop", "logs", "remove", "assets --wheels"])
def test_a_missing_daemon_is_one_line_with_the_remedy(verb, tmp_path):
    (line,) = docker(*verb.split(), code=1).splitlines()
    assert "absent.sock" in line and "start Docker" in line
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("section", "cause"),
    [
        ("memory: 4g", "did you mean 'memory_bytes'"),
        ("memory_bytes: 1000", "memory_bytes"),
        ("publish_host: everywhere", "publish_host"),
        ("name: ../other", "name"),
        ("image: two words", "image"),
        *((f"packages: ['{text}']", "isn't a package") for text in ("-e .", "a @ https://a.test/a", "a; b", "a.whl")),
    ],
)
def test_a_bad_setting_is_named(section, cause):
    Path("codemode.yaml").write_text(f"docker:\n  {section}\n")
    (line,) = docker("start", code=1).splitlines()
    assert "codemode.yaml" in line and cause in line


def test_env_keeps_other_lines_and_can_be_repeated():
    Path("codemode.yaml").write_text("docker:\n  packages: [rich >= 13, 'httpx[http2]']\n  data: true\n")
    Path(".env").write_text(own := "# mine\nexport OTHER='a b'\nCODEMODE_API_KEY=key\n")
    docker("env")
    first = Path(".env").read_text()
    assert first.startswith(own)
    assert envfile.read(".env")["CODEMODE_COMPOSE_PACKAGES"].endswith(" scipy rich>=13 httpx[http2]")
    docker("env")
    assert Path(".env").read_text() == first


def test_env_never_overrides_a_later_edit():
    def write(number):
        Path("codemode.yaml").write_text(
            f"executor: {{api_key: k{number}, sidecar_port: {number}, max_timeout: {number}}}\n"
            f"docker: {{image: i{number}, pids: {number}, cpus: {number}, compose_replicas: {number // 100}}}\n"
        )
        return ClientConfig().model_dump(), DockerSettings().model_dump()

    edited = write(200)
    write(100)
    assert "pids_limit: 100" in docker("env")
    assert write(200) == edited


def test_env_makes_a_key_only_where_there_is_no_authentication():
    Path("codemode.yaml").touch()
    assert "new API key" in docker("env")
    config = ClientConfig()
    assert config.api_key == config.executor_api_key is not None
    assert "new API key" not in docker("env")
    assert ClientConfig().api_key == config.api_key


def test_env_needs_a_config_file():
    assert "codemode init" in docker("env", code=1)
    assert not Path(".env").exists()


@pytest.mark.parametrize(
    ("settings", "published"),
    [
        ("{}", "127.0.0.1:8001"),
        ("docker: {compose_replicas: 3, publish_host: 0.0.0.0}", "0.0.0.0:8001-8003"),
        ("docker: {publish_host: '::1'}", "[::1]:8001"),
        ("executor: {sidecar_host: 0.0.0.0, sidecar_port: 0}", "127.0.0.1:"),
    ],
)
def test_only_publish_host_widens_what_is_published(settings, published):
    Path("other.yaml").write_text(settings)
    docker("env", "--config", "other.yaml", "--output", "other.env")
    assert envfile.read("other.env")["CODEMODE_COMPOSE_PUBLISH"] == published


def test_assets_go_to_deploy_and_an_edit_is_reported():
    docker("assets")
    Path("deploy/kubernetes/deployment.yaml").write_text("mine")
    assert "Kept deploy/kubernetes/deployment.yaml" in docker("assets")
    assert "Kept" not in docker("assets", "--force")


def test_a_users_build_context_leaves_the_secrets_out(tmp_path):
    (tmp_path / ".codemode").mkdir()
    for name in ("Dockerfile", "app.py", "notes.txt", ".env", ".codemode/ca.key"):
        (tmp_path / name).touch()
    (tmp_path / ".dockerignore").write_text("# mine\r\n*.txt\r\n!.env\r\n")
    with images._without_secrets(tmp_path, "Dockerfile") as context, tarfile.open(fileobj=context) as archive:
        assert archive.getnames() == [".dockerignore", "Dockerfile", "app.py"]


@pytest.mark.parametrize("command", ["docker env", "tls generate-certs"])
def test_a_command_that_makes_a_secret_has_git_ignore_it(tmp_path, command):
    (tmp_path / "codemode.yaml").touch()
    assert CliRunner().invoke(main, command).exit_code == 0
    assert (tmp_path / ".gitignore").read_text().split() == [".env", ".codemode/"]
