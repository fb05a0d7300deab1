"""Kernels, libraries and Python builds that this machine isn't, by simulation."""

import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from click.testing import CliRunner
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.events import RequestReceived
from support.deployments import CHECKOUT

from codemode import SandboxUnavailableError
from codemode._util.files import is_reserved_on_windows
from codemode.cli import main

FILE_WORK = """
import os, pathlib, shutil, sqlite3, tempfile
os.makedirs("a/deep"); os.mkdir("b"); pathlib.Path("a/deep/x").write_text("12345")
os.rename("a/deep", "b/deep"); pathlib.Path("b/deep/x").replace("a/y"); os.truncate("a/y", 2)
with tempfile.NamedTemporaryFile("w", delete=False) as draft: draft.write("draft")
os.replace(draft.name, "final")
sqlite3.connect(tempfile.mktemp()).execute("create table t (n)")
refused = []
for attempt in (open, os.remove, lambda path: os.truncate(path, 0), lambda path: os.rename(path, "taken")):
    try: attempt(outside)
    except OSError: refused.append(True)
refused
"""


@pytest.fixture
def simulate(monkeypatch):
    def simulate(platform):
        monkeypatch.setenv("PYTHONPATH", str(CHECKOUT / "tests/support/platforms"))
        monkeypatch.setenv("SIMULATED", platform)

    return simulate


@pytest.mark.parametrize("platform", ["abi 1", "abi 2", "rhel", "standalone python", "early libseccomp"])
def test_scripts_work_with_their_own_files_and_no_others(simulate, connect, platform, tmp_path):
    simulate(platform)
    (outside := tmp_path / "outside").write_text("kept")
    client = connect(warm_workers=1)
    result = client.run(FILE_WORK, inputs={"outside": str(outside)})
    assert (result.value, result.files) == ([True] * 4, {"a/y": b"12", "final": b"draft"}), result.text
    assert outside.read_text() == "kept"
    if abi := {"abi 1": 1, "abi 2": 2, "rhel": 5}.get(platform):
        assert 0 < client._connection.describe().landlock_abi <= abi


@pytest.mark.parametrize(
    ("platform", "subject", "remedy"),
    [("landlock fails EOPNOTSUPP", "landlock", "`lsm=landlock,"), ("no libseccomp", "libseccomp", "install")],
)
def test_a_run_and_the_doctor_both_say_what_mends_the_machine(simulate, connect, platform, subject, remedy):
    simulate(platform)
    with pytest.raises(SandboxUnavailableError, match=remedy):
        connect().run("1")
    report = CliRunner().invoke(main, ["doctor"], env={"DOCKER_HOST": "unix:///absent"})
    (failure,) = [line for line in report.stdout.splitlines() if line.startswith("FAIL")]
    assert (report.exit_code, failure.split()[1]) == (1, subject)
    assert remedy in failure


def test_a_unix_sockets_path_is_not_sent_as_the_authority(connect):
    def first_authority():
        server = H2Connection(H2Configuration(client_side=False, header_encoding="ascii"))
        server.initiate_connection()
        with listener, listener.accept()[0] as peer:
            while True:
                peer.sendall(server.data_to_send())
                for event in server.receive_data(peer.recv(1 << 16)):
                    if isinstance(event, RequestReceived):
                        return dict(event.headers)[":authority"]

    listener = socket.create_server("s", family=socket.AF_UNIX)
    with ThreadPoolExecutor(1) as thread:
        authority = thread.submit(first_authority)
        connect(executor_url=f"unix://{Path('s').absolute()}", retry_enabled=False).health_check()
    assert authority.result() == "localhost"


def test_names_that_windows_reserves_are_known_on_every_python():
    names = ["NUL", "con.txt", "aux/notes.txt", "a/COM1", "c:x", "console.txt", "a/b.csv"]
    assert [name for name in names if not is_reserved_on_windows(name)] == ["console.txt", "a/b.csv"]
