"""Where settings come from, and what a mistake in them is told."""

import os
from pathlib import Path

import pytest

from codemode import ClientConfig, ConfigError
from codemode._util.addresses import Address
from executor_sidecar.settings.executor import ExecutorSettings

YAML = """\
# Réglages
log_level: debug
client:
  executor_url: http://example.test:9
  allowed_libraries: [numpy, pandas]
executor:
  code_timeout: 5
"""
ENV = "CODEMODE_EXECUTOR_API_KEY=s3cret\nCODEMODE_RETRY_ENABLED=false\n"


def load(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return ClientConfig()


def complaint(name, content):
    with pytest.raises(ConfigError) as caught:
        load(name, content)
    assert "\n" not in str(caught.value) and "s3cret" not in str(caught.value)
    return str(caught.value)


def test_arguments_beat_the_environment_which_beats_dotenv_which_beats_yaml(monkeypatch):
    assert ClientConfig().code_timeout == 30
    assert load("codemode.yaml", "executor: {code_timeout: 1, max_timeout: 9}").code_timeout == 1
    assert load(".env", "CODEMODE_CODE_TIMEOUT=2").code_timeout == 2
    monkeypatch.setenv("CODEMODE_CODE_TIMEOUT", "3")
    assert ClientConfig().code_timeout == 3
    config = ClientConfig(code_timeout=4)
    assert (config.code_timeout, config.max_timeout) == (4, 9)


def test_an_empty_value_leaves_a_setting_to_the_next_source(monkeypatch):
    load("codemode.yaml", "client:\n  executor_url: ''\nexecutor:\n  code_timeout: 1\n  max_timeout:\n")
    monkeypatch.setenv("CODEMODE_CODE_TIMEOUT", "")
    config = load(".env", "CODEMODE_CODE_TIMEOUT=")
    assert (config.executor_url, config.code_timeout, config.max_timeout) == (None, 1, 600)


def test_reading_dotenv_leaves_the_environment_alone():
    before = dict(os.environ)
    load(".env", ENV + "OTHER=1")
    assert os.environ == before


@pytest.mark.parametrize(
    ("variable", "text", "value"),
    [
        ("EXECUTOR_URL", "unix:///run/x.sock", "unix:///run/x.sock"),
        ("EXECUTOR_API_KEY", "0123", "0123"),
        ("EXECUTOR_TIMEOUT", "1.5", 1.5),
        ("RETRY_ENABLED", "no", False),
        ("RETRY_MAX_ATTEMPTS", "7", 7),
        ("RETRY_BACKOFF_BASE_MS", "7", 7),
        ("RETRY_BACKOFF_MAX_MS", "7", 7),
        ("TLS_CLIENT_CERT_FILE", "/a", Path("/a")),
        ("TLS_CLIENT_KEY_FILE", "/a", Path("/a")),
        ("SIDECAR_HOST", "::1", "::1"),
        ("SIDECAR_PORT", "0777", 777),
        ("API_KEY", "1_0.50", "1_0.50"),
        ("API_KEY", "true", "true"),
        ("API_KEY", "2030-13-45", "2030-13-45"),
        ("CODE_TIMEOUT", "7", 7),
        ("TLS_CERT_FILE", "/a", Path("/a")),
        ("TLS_KEY_FILE", "~/a", Path.home() / "a"),
        ("TLS_REQUIRE_CLIENT_AUTH", "True", True),
        ("TLS_ENABLED", "1", True),
        ("TLS_CA_FILE", "/a", Path("/a")),
        ("MAX_CODE_LENGTH", "1_000", 1000),
        ("LOG_LEVEL", "warning", "WARNING"),
        ("ALLOWED_LIBRARIES", "a, b", ["a", "b"]),
        ("ALLOWED_LIBRARIES", '["a", "b"]', ["a", "b"]),
    ],
)
@pytest.mark.parametrize("source", ["environment", ".env", "codemode.yaml"])
def test_the_same_text_gives_the_same_setting_from_every_source(monkeypatch, source, variable, text, value):
    name = variable.lower()
    if name.startswith("tls_client"):
        monkeypatch.setenv(f"CODEMODE_TLS_CLIENT_{'KEY' if 'cert' in name else 'CERT'}_FILE", "/b")
    if source == "environment":
        monkeypatch.setenv(f"CODEMODE_{variable}", text)
    elif source == ".env":
        load(source, f"CODEMODE_{variable}={text}")
    else:
        section = next(section for section, names in ClientConfig.sections().items() if name in names)
        load(source, f"{section}:\n  {name}: {text}" if section else f"{name}: {text}")
    for side in (ClientConfig, ExecutorSettings):
        if name in side.model_fields:
            found = getattr(side(), name)
            assert (found.get_secret_value() if name.endswith("api_key") else found) == value


def test_a_named_file_brings_its_own_dotenv_and_paths_are_relative_to_it(tmp_path):
    (tmp_path / "other").mkdir()
    Path(".env").write_text("CODEMODE_CODE_TIMEOUT=1")
    Path("other/.env").write_text("CODEMODE_WORK_DIR=work")
    Path("other/settings.yml").write_text("tls_ca_file: ca.crt")
    config = ClientConfig.from_file("other/settings.yml")
    assert (config.tls_ca_file, config.work_dir) == (tmp_path / "other/ca.crt", tmp_path / "other/work")
    assert config.code_timeout == 30
    with pytest.raises(ConfigError, match=r"can't read .*absent\.yaml"):
        ClientConfig.from_file("absent.yaml")


@pytest.mark.parametrize(
    "saved",
    [
        YAML.replace("\n", "\r\n"),
        YAML.encode("utf-8-sig"),
        YAML.replace("\n", "\r\n").encode("utf-16"),
        "---\n" + YAML.replace("\n", "   # why\n\n") + "...",
        YAML.replace("5", "'5'").replace("debug", '"DEBUG"').replace("  ", "    "),
        YAML.replace(" [numpy, pandas]", "\n  - numpy\n  - pandas"),
        YAML.replace("[numpy, pandas]", "numpy, pandas"),
        YAML + "docker:\nmcpServers: {}\n",
    ],
)
def test_yaml_as_people_save_it_gives_the_same_settings(saved):
    assert load("codemode.yaml", saved).model_dump() == load("codemode.yaml", YAML).model_dump()


@pytest.mark.parametrize(
    "saved",
    [
        ENV.replace("\n", "\r\n"),
        ENV.encode("utf-8-sig"),
        ENV.replace("CODEMODE", "export CODEMODE").rstrip(),
        ENV.replace("=", '="').replace("\n", '"  # why\n'),
        ENV.replace("=", " = '").replace("\n", "'\t\n\n"),
        "\t" + ENV.replace("\n", " # why\n").lower(),
        "CODEMODE_EXECUTOR_API_KEY=old\n" + ENV + "#CODEMODE_EXECUTOR_API_KEY=older\n",
        'DB=postgres://u:p$w@h\nnot an assignment\nPEM="a\nCODEMODE_LOG_LEVEL=x\nb"\nCODEMODE_COMPOSE_X=1\n' + ENV,
        "SHARED=s3\n" + ENV.replace("s3cret", "${SHARED}${NOT_SET:-cret}"),
    ],
)
def test_dotenv_as_people_save_it_gives_the_same_settings(saved):
    config = load(".env", saved)
    assert config.executor_api_key.get_secret_value() == "s3cret"
    assert config.model_dump() == load(".env", ENV).model_dump()


def test_single_quotes_keep_a_dollar_and_a_hash():
    assert load(".env", "CODEMODE_API_KEY='a ${HOME} #b'").api_key.get_secret_value() == "a ${HOME} #b"


def test_a_virtual_environment_called_dotenv_is_no_settings_file():
    Path(".env").mkdir()
    assert ClientConfig().executor_url is None


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("client:\n  executor_ulr: x", "unknown setting 'executor_ulr'; did you mean 'executor_url'?"),
        ("client:\n  url: x", "did you mean 'executor_url'?"),
        ("CODEMODE_LOG_LEVEL: INFO", "did you mean 'log_level'?"),
        ("exector:\n  api_key: s3cret", "did you mean 'executor'?"),
        ("api_key: s3cret", "'api_key' belongs under 'executor:'"),
        ("client:\n  tls_enabled: true", "'tls_enabled' belongs at the top level"),
        ("executor:\n  api_key: s3cret\n  api_key: s3cret", "line 3: 'api_key' is set twice"),
        ("client: {}\nclient: {}", "line 2: 'client' is set twice"),
        ("executor:\n\tapi_key: s3cret", "line 2: it has a tab"),
        ("executor:\n  api_key: 's3cret\n", "lines 2 to 3"),
        ("executor:\n  api_key: *s3cret", "needs quotes"),
        ("executor:\n  api_key: !s3cret", "needs quotes"),
        ("executor:\n  api_key: !s3cret!x y", "needs quotes"),
        ("executor:\n  api_key: !!int s3cret x: y", "invalid YAML"),
        ("executor:\n  api_key:s3cret", "'executor' must hold 'key: value' lines"),
        ("executor: {api_key=s3cret}", "unknown setting 'api_key=...'"),
        ("executor:\n  api_key: [s3cret]", "api_key: Input should be a valid string"),
        ("executor:\n  code_timeout: 30s", "codemode.yaml: code_timeout: Input should be a valid number"),
        ("executor:\n  code_timeout: 1:30", "valid number"),
        ("executor:\n  code_timeout: .inf", "number"),
        ("executor:\n  work_dir: [a]", "work_dir"),
        ("client:\n  tls_client_key_file: a", "must be set together"),
        ("client:\n  executor_url: http://me:s3cret@host", "the key belongs in executor_api_key"),
        ("client:\n  executor_url: me:s3cret@host", "use http://host:port"),
        ("client:\n  executor_url: http://host?key=s3cret", "use http://host:port"),
        ("client:\n  executor_url: http://host:s3cret", "use http://host:port"),
        ("CODEMODE_API_KEY=s3cret", "must hold 'key: value' lines"),
        ("a: 1\n---\nb: 2", "invalid YAML"),
        (YAML.encode("cp1252"), "save it as UTF-8"),
    ],
)
def test_a_mistake_in_yaml_is_named_without_the_secret(content, expected):
    assert expected in complaint("codemode.yaml", content)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (ENV.encode("utf-16"), "save it as UTF-8"),
        (ENV.encode("utf-16-le"), "save it as UTF-8"),
        ('A=1\n\nCODEMODE_API_KEY="s3cret\n', "CODEMODE_API_KEY: line 3"),
        ("CODEMODE_API_KEY: s3cret", "CODEMODE_API_KEY: line 1 isn't NAME=value"),
        ("set CODEMODE_API_KEY=s3cret", "CODEMODE_API_KEY: line 1"),
        ('$env:CODEMODE_API_KEY="s3cret"', "CODEMODE_API_KEY: line 1"),
        ('A="open\nCODEMODE_API_KEY="s3cret"', "matching quotes"),
        ("CODEMODE_EXECUTOR_API_KEY=“s3cret”", "printable ASCII"),
        ("CODEMODE_SIDECAR_PORT=s3cret", ".env: CODEMODE_SIDECAR_PORT: Input should be a valid integer"),
        ("CODEMODE_ALLOWED_LIBRARIES=[a, b]", "write a list as"),
    ],
)
def test_a_mistake_in_dotenv_is_named_without_the_secret(content, expected):
    assert expected in complaint(".env", content)


def test_a_mistake_in_the_environment_or_an_argument_says_which(monkeypatch):
    with pytest.raises(ConfigError, match="ClientConfig: unknown setting 'retry_enable'; did you mean 'retry_enabled'"):
        ClientConfig(retry_enable=False)
    monkeypatch.setenv("CODEMODE_RETRY_MAX_ATTEMPTS", "0")
    with pytest.raises(ConfigError, match=r"the environment: CODEMODE_RETRY_MAX_ATTEMPTS: .* greater than 0"):
        ClientConfig()


def test_printing_the_settings_shows_no_secret():
    names = ("api_key", "previous_api_key", "executor_api_key", "continuation_secret")
    config = ClientConfig(**dict.fromkeys(names, "s3cret" * 8))
    assert "s3cret" not in f"{config} {config!r} {config.model_dump()} {config.model_dump_json()}"


@pytest.mark.parametrize(
    ("url", "tls", "target"),
    [
        ("http://localhost", False, "dns:///localhost:8001"),
        ("HTTPS://Executor.example.test/", True, "dns:///executor.example.test:443"),
        ("http://my_service:9", False, "dns:///my_service:9"),
        ("http://[::1]:9", False, "dns:///[::1]:9"),
        ("http://127.0.0.1:1, http://127.0.0.1:2", False, "ipv4:127.0.0.1:1,127.0.0.1:2"),
        ("unix:///run/a b#.sock", False, "unix:///run/a%20b%23.sock"),
    ],
)
def test_urls(url, tls, target):
    address = Address.parse(url)
    assert (address.tls, address.target()) == (tls, target)


@pytest.mark.parametrize(
    "url",
    ["localhost:1", "ftp://a", "http://", "http://a:0", "http://a:99999", "http://a/b", "http://a..b", "unix://a"],
)
def test_malformed_urls(url):
    for text in (url, f"https://a,{url}"):
        with pytest.raises(ConfigError, match="executor_url: use http"):
            ClientConfig(executor_url=text)
