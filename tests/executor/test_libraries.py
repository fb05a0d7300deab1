"""`libraries`, with a local folder of wheels as the index."""

import os
import shutil
import tarfile
from pathlib import Path

import pytest
from support.wheels import make_wheel

from codemode import ClientConfig, Codemode, InputError, LibraryError


@pytest.fixture
def index(tmp_path, monkeypatch):
    (folder := tmp_path / "index").mkdir()
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    make_wheel(folder, "greet")
    return folder


@pytest.fixture(scope="module")
def installer():
    with Codemode.from_client_config(ClientConfig(allowed_libraries=["*"])) as client:
        yield client


def test_a_library_is_fetched_once_and_is_readable_only_by_runs_that_ask(installer, index):
    path = installer.run("import greet; greet.__file__", libraries=["greet"]).value
    shutil.rmtree(index)
    with installer.session(libraries=["Greet==1.0"]) as session:
        session.run("pass")
        assert session.run("import greet; greet.version").value == "1.0"
        assert session.run("open(greet.__file__, 'a')").error.type == "PermissionError"
    assert installer.run("import greet").error.type == "ModuleNotFoundError"
    assert installer.run("open(path)", inputs={"path": path}).error.type == "PermissionError"


def test_dependencies_follow_versions_and_markers_and_skip_what_is_there(installer, index):
    make_wheel(index, "greet", "2.0")
    make_wheel(index, "app", requires=["greet<2", "msgspec", "absent; sys_platform == 'win32'", "absent; extra == 'x'"])
    assert installer.run("import app, greet; greet.version", libraries=["app"]).value == "1.0"
    with pytest.raises(LibraryError, match="greet"):
        installer.run("1", libraries=["app", "greet>=2"])


def test_another_version_replaces_one_that_the_zygote_has_loaded(installer, index):
    make_wheel(index, "pandas", "0.1")
    assert installer.run("import pandas; pandas.version", libraries=["pandas==0.1"]).value == "0.1"


def test_by_default_nothing_may_be_installed(client, connect, index):
    for refuser in (client, connect(allowed_libraries=["other"])):
        with pytest.raises(LibraryError, match="add 'greet' to the setting allowed_libraries"):
            refuser.run("1", libraries=["greet"])


def test_an_unknown_package_or_one_for_another_platform_is_a_clear_error(installer, index):
    make_wheel(index, "foreign", tag="py3-none-win_amd64")
    for name in ("unknown", "foreign"):
        with pytest.raises(LibraryError, match=f"found no wheel of {name}"):
            installer.run("1", libraries=[name])


@pytest.mark.parametrize(
    "text", ["--pre", "-r x", "./greet", "/tmp/x", "greet.whl", "greet @ file:///x", "git+file:///x", "a; b", "a\n-e ."]
)
def test_a_requirement_is_never_a_url_path_or_option(installer, index, text):
    with pytest.raises(LibraryError, match="isn't a library"):
        installer.run("1", libraries=[text])


def test_no_code_of_a_package_runs_outside_the_sandbox(installer, index, tmp_path):
    attempt = f"import os; os.mkdir({str(tmp_path / 'ran')!r})"
    (tmp_path / "setup.py").write_text(attempt)
    with tarfile.open(source := index / "sourced-1.0.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "setup.py", "sourced-1.0/setup.py")
    make_wheel(index, "linking", requires=[f"sourced @ {source.as_uri()}"])
    make_wheel(index, "hooked", files={"hook.pth": attempt, f"../../../../../..{tmp_path}/ran": ""})
    for name in ("sourced", "linking"):
        with pytest.raises(LibraryError, match="sourced"):
            installer.run("1", libraries=[name])
    assert "PermissionError" in installer.run("1", libraries=["hooked"]).stderr
    assert not (tmp_path / "ran").exists()


def test_uv_fetches_where_there_is_no_pip(installer, index, monkeypatch):
    uv_folder = Path(__file__).parents[2] / ".venv-uv/bin"
    monkeypatch.setenv("PATH", f"{uv_folder}{os.pathsep}{os.environ['PATH']}")
    (index.parent / "uv.toml").write_text(f"no-index = true\nfind-links = [{str(index)!r}]")
    monkeypatch.setenv("UV_CONFIG_FILE", str(index.parent / "uv.toml"))
    monkeypatch.setattr("codemode.libraries.wheels.find_spec", lambda name: None)
    assert installer.run("import greet; greet.version", libraries=["greet"]).value == "1.0"


def test_both_caches_lie_where_the_settings_say_and_the_executors_is_capped(connect, index, tmp_path):
    for name, size in (("one", 60_000), ("two", 60_000), ("huge", 200_000)):
        make_wheel(index, name, files={f"{name}.py": "#" * size})
    caches = {"wheel_cache_dir": tmp_path / "host", "library_cache_dir": tmp_path / "executor"}
    client = connect(allowed_libraries=["*"], max_library_cache_bytes=100_000, **caches)
    assert all(client.run(f"import {name}", libraries=[name]).success for name in ("one", "two"))
    assert len(list(tmp_path.glob("host/*/*.whl"))) == 2
    assert [path.name for path in tmp_path.glob("executor/*/*.py")] == ["two.py"]
    with pytest.raises(InputError, match="max_library_cache_bytes"):
        client.run("1", libraries=["huge"])
