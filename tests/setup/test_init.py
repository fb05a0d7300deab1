"""`codemode init` and `codemode tls generate-certs`."""

import shutil
import subprocess
from pathlib import Path

import pytest
from support.server import Sidecar

from codemode import ClientConfig, Codemode, ExecutorAuthError
from codemode.deploy import assets
from codemode.project import certificates, envfile

TLS = certificates.DIRECTORY
CHECKOUT = Path(__file__).parents[2]


def snapshot():
    return {str(path): path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def names():
    return certificates.names_in(certificates.load(TLS / "server.crt")[0])


def git(*words):
    return subprocess.check_output(["git", *words], text=True)


def test_an_empty_folder_gets_mutual_tls_with_no_further_step(cli, connect, monkeypatch):
    assert cli("init").exit_code == 0
    assert ClientConfig().executor_url == "http://localhost:8001"
    assert Path("docker/docker-compose.yml").is_file()
    assert cli("validate").stderr == ""
    key = envfile.read(".env")["CODEMODE_API_KEY"]
    with Sidecar(config="codemode.yaml") as sidecar:
        url = f"http://localhost:{sidecar.port}"
        assert connect(executor_url=url, executor_api_key=key).execute("1") == "1"
        with pytest.raises(ExecutorAuthError, match="requires a client certificate"):
            connect(executor_url=url, tls_client_cert_file=None, tls_client_key_file=None).run("1")
        with pytest.raises(ExecutorAuthError, match="no API key"):
            connect(executor_url=url, executor_api_key=None).run("1")

        assert cli("tls", "generate-certs").exit_code == 0  # The executor runs on with its old certificate.
        monkeypatch.setenv("CODEMODE_EXECUTOR_URL", url)
        with Codemode.from_env() as client:
            assert client.execute("2") == "2"


def test_no_tls_sets_up_the_key_alone(cli, connect, monkeypatch, tmp_path_factory):
    assert cli("init", "--no-tls").exit_code == 0
    assert not Path(".codemode").exists()
    key = envfile.read(".env")["CODEMODE_EXECUTOR_API_KEY"]
    with Sidecar(config="codemode.yaml") as sidecar:
        monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
        assert connect(executor_url=sidecar.url, executor_api_key=key).execute("1") == "1"


def test_secrets_are_private_unprinted_and_ignored_by_git(cli):
    git("init", "-q")
    output = cli("init").output
    assert envfile.read(".env")["CODEMODE_API_KEY"] not in output
    assert sorted(path.name for path in TLS.iterdir()) == sorted(certificates.FILES)
    assert not any(path.stat().st_mode & 0o077 for path in (Path(".env"), TLS, TLS.parent, *TLS.iterdir()))
    assert git("status", "--porcelain").split()[1::2] == [".gitignore", "codemode.yaml", "docker/"]


@pytest.mark.parametrize("mine", [b"*.pyc", b"*.pyc\r\n.env/\r\n", b".env\n!.env\n", b"/.env\n.codemode\n"])
def test_a_gitignore_is_added_to(cli, mine):
    git("init", "-q")
    Path(".gitignore").write_bytes(mine)
    cli("init")
    assert Path(".gitignore").read_bytes().startswith(mine)
    assert git("check-ignore", ".env", str(TLS / "ca.key")).split() == [".env", str(TLS / "ca.key")]


def test_it_warns_of_a_tracked_dotenv_and_of_an_overriding_variable(cli, monkeypatch):
    git("init", "-q")
    Path(".env").write_text("A=1\n")
    git("add", "-f", ".env")
    monkeypatch.setenv("CODEMODE_API_KEY", "exported")
    warnings = cli("init").stderr
    assert "git rm --cached .env" in warnings and "CODEMODE_API_KEY is set in the environment" in warnings


@pytest.mark.parametrize("first", [["init"], ["init", "--no-tls"]])
def test_repeating_it_changes_nothing(cli, first):
    cli(*first)
    Path("docker/Dockerfile").write_text("edited")
    before = snapshot()
    assert cli("init").exit_code == cli(*first).exit_code == 0
    assert snapshot() == before


def test_force_replaces_what_is_ours_and_keeps_the_rest(cli):
    Path(".env").write_text("MINE=1\nCODEMODE_PREVIOUS_API_KEY=old\nCODEMODE_TLS_ENABLED=false\n")
    cli("init")
    cli("tls", "generate-certs")
    Path("codemode.yaml").write_text("broken: [")
    before = snapshot()
    assert cli("init", "--force").exit_code == 0
    changed = {name for name, content in snapshot().items() if before[name] != content}
    assert changed == {".env", "codemode.yaml", *(str(TLS / name) for name in certificates.FILES)}
    assert list(envfile.read(".env")) == ["MINE", "CODEMODE_API_KEY", "CODEMODE_EXECUTOR_API_KEY"]
    assert ClientConfig().tls_enabled


def test_dropping_tls_takes_force(cli):
    cli("init")
    assert "--force" in cli("init", "--no-tls").stderr and ClientConfig().tls_enabled
    assert cli("init", "--no-tls", "--force").exit_code == 0 and not ClientConfig().tls_enabled


def test_a_key_and_other_lines_in_dotenv_are_kept(cli):
    Path(".env").write_text(mine := "# mine\nOPENAI_API_KEY=x\nCODEMODE_API_KEY='a$b #c'")
    cli("init")
    assert Path(".env").read_text().startswith(mine)
    assert ClientConfig().executor_api_key.get_secret_value() == "a$b #c"


def test_a_fresh_clone_gets_its_secrets(cli):
    cli("init")
    Path(".env").unlink()
    shutil.rmtree(".codemode")
    assert cli("validate").exit_code == 1
    assert cli("init").exit_code == cli("validate").exit_code == 0
    assert list(envfile.read(".env")) == ["CODEMODE_API_KEY", "CODEMODE_EXECUTOR_API_KEY"]


def test_a_yaml_without_a_url_is_kept_and_dotenv_completes_it(cli):
    Path("codemode.yaml").write_text(mine := (CHECKOUT / "codemode.yaml").read_text())
    cli("init")
    assert Path("codemode.yaml").read_text() == mine
    config = ClientConfig()
    assert config.executor_url == "http://localhost:8001" and config.tls_enabled and config.tls_require_client_auth
    assert cli("validate").exit_code == 0


def test_the_url_follows_the_yamls_port(cli):
    Path("codemode.yaml").write_text("executor: {sidecar_port: 9100}")
    cli("init")
    assert ClientConfig().executor_url == "http://localhost:9100"


@pytest.mark.parametrize("mine", ["tls_ca_file: company.crt", "client: {executor_url: 'https://executor.test'}"])
def test_a_folders_own_tls_is_left_alone(cli, mine):
    Path("codemode.yaml").write_text(mine)
    assert cli("init").exit_code == 0
    assert not TLS.exists() and "TLS" not in Path(".env").read_text()


def test_the_projects_own_docker_folder_is_never_touched(cli):
    Path("docker").mkdir()
    Path("docker/Dockerfile").write_text("FROM mine")
    for options in ([], ["--force"]):
        assert "codemode docker assets" in cli("init", *options).stdout
        assert {path.name: path.read_text() for path in Path("docker").iterdir()} == {"Dockerfile": "FROM mine"}


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        (".env/pyvenv.cfg", b"", "can't write .env: Is a directory"),
        (".env", "A=1".encode("utf-16"), "UTF-8"),
        (".codemode", b"", "can't write .codemode"),
        (".codemode/tls/ca.crt", b"", "lacks client.crt"),
        ("codemode.yaml", b"log_levl: INFO", "did you mean"),
        ("codemode.yaml", b"tls_enabled: perhaps", "valid boolean"),
    ],
)
def test_a_failure_leaves_nothing_half_made(cli, name, content, expected):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)
    before = snapshot()
    result = cli("init")
    assert result.exit_code == 1 and expected in result.stderr
    assert snapshot() == before


def test_nor_does_a_failure_among_the_assets(cli, monkeypatch):
    contents = assets.contents()
    monkeypatch.setattr(assets, "contents", lambda: contents | {"Dockerfile/below": b""})
    assert cli("init").exit_code == 1
    assert snapshot() == {}


def test_generate_certs_adds_names_under_the_same_ca(cli):
    cli("init")
    authority = (TLS / "ca.crt").read_bytes()
    assert names() == ["localhost", "executor", "127.0.0.1", "::1"]
    cli("tls", "generate-certs", "--host", "Build.example.test", "--host", "192.0.2.1")
    cli("tls", "generate-certs", "--host", "*.example.test", "--days", "3")
    assert names()[4:] == ["build.example.test", "192.0.2.1", "*.example.test"]
    assert 2 < certificates.days_left(certificates.load(TLS / "client.crt")[0]) <= 3
    assert (TLS / "ca.crt").read_bytes() == authority
    cli("tls", "generate-certs", "--force")
    assert len(names()) == 4 and (TLS / "ca.crt").read_bytes() != authority


def test_generate_certs_refuses_a_bad_name_and_another_cas_files(cli):
    assert "without scheme or port" in cli("tls", "generate-certs", "--host", "http://a:1").stderr
    assert snapshot() == {}
    cli("tls", "generate-certs")
    cli("tls", "generate-certs", "--dir", "other")
    shutil.copy("other/server.crt", TLS)
    Path("other/ca.key").unlink()
    before = snapshot()
    assert "from another CA. Use --force" in cli("tls", "generate-certs").stderr
    assert "can't read other/ca.key" in cli("tls", "generate-certs", "--dir", "other").stderr
    assert snapshot() == before
