"""CodeInterpreterTool with a Dockerfile or a daemon of its own."""

import gc
import os
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress

import pytest
from docker.errors import NotFound
from support.frameworks import OFFLINE
from support.hardening import assert_hardened
from support.wheels import make_wheel

import codemode
from codemode import Codemode, CodemodeError

os.environ.update(OFFLINE)  # CrewAI reads these as it is imported.
HOSTNAME = "import os; print(os.uname().nodename)"  # In a container, the start of its id.


@pytest.fixture
def other_daemon(daemon):
    """A second address for the daemon's API, and all that was sent to it."""
    sent = bytearray()

    def carry(source, target, record):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                record += data
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_WR)

    def serve():
        with suppress(OSError):
            while True:
                ours, theirs = listener.accept()[0], socket.socket(socket.AF_UNIX)
                opened.extend([ours, theirs])
                theirs.connect(daemon.api.get_adapter(daemon.api.base_url).socket_path)
                for arguments in ((ours, theirs, sent), (theirs, ours, bytearray())):
                    threading.Thread(target=carry, args=arguments, daemon=True).start()

    opened = []
    with (
        tempfile.TemporaryDirectory() as private,
        socket.create_server(f"{private}/api", family=socket.AF_UNIX) as listener,
    ):
        threading.Thread(target=serve, daemon=True).start()
        yield f"unix://{private}/api", sent
        for end in (listener, *opened):
            with suppress(OSError), end:
                end.shutdown(socket.SHUT_RDWR)


def assert_gone(daemon, container):
    with pytest.raises(NotFound):
        daemon.containers.get(container.id)
    for mount in container.attrs["Mounts"]:
        with pytest.raises(NotFound):
            daemon.volumes.get(mount["Name"])


def test_it_builds_on_a_dockerfile_and_removes_what_it_made(daemon, base_image, tmp_path):
    marker = os.urandom(8).hex()
    (tmp_path / "house.py").write_text(f"marker = {marker!r}")
    (tmp_path / "Dockerfile").write_text(f"FROM {base_image}\nCOPY house.py /usr/lib/python3/dist-packages/\n")
    with codemode.CodeInterpreterTool(user_dockerfile_path=str(tmp_path)) as tool:
        assert tool.run(code="import house; print(house.marker)") == marker
        assert "PermissionError" in tool.run(code="open('/etc/passwd')")
        container = daemon.containers.get(tool.run(code=HOSTNAME))
        assert_hardened(container)
        assert container.attrs["HostConfig"]["NetworkMode"] == "none"
    assert_gone(daemon, container)
    with pytest.raises(NotFound):
        daemon.images.get(container.attrs["Image"])


def test_files_tools_and_libraries_go_through_the_given_daemons_api(
    daemon, other_daemon, image, registry, tmp_path, monkeypatch
):
    url, sent = other_daemon
    monkeypatch.setenv("CODEMODE_DOCKER_IMAGE", image)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(make_wheel(tmp_path, "tiny").parent))
    (work := tmp_path / "work").mkdir()
    (work / "in").write_text("from a file")
    registry.register_tool("ask", lambda: "from a tool")
    tool = codemode.CodeInterpreterTool(
        user_docker_base_url=url, working_directory=work, allowed_libraries=["tiny"], codemode=Codemode(registry)
    )
    code = "import tiny; open('out', 'w').write(f\"{open('in').read()}, {tools.ask()}, {tiny.version}\")"
    assert "ERROR" not in tool.run(code=code, libraries_used=["tiny"])
    assert (work / "out").read_text() == "from a file, from a tool, 1.0"
    assert all(text in sent for text in (b"/containers/create", code.encode(), b"from a file", b"from a tool"))
    container = daemon.containers.get(tool.run(code=HOSTNAME))
    assert_hardened(container)
    assert not container.attrs["HostConfig"]["PortBindings"]
    del tool
    gc.collect()
    assert_gone(daemon, container)
    assert daemon.images.get(image)


def test_a_program_that_never_closes_the_tool_leaves_no_container(daemon, image):
    program = f"""
from codemode import CodeInterpreterTool
tool = CodeInterpreterTool(user_docker_base_url="unix://{daemon.api.get_adapter(daemon.api.base_url).socket_path}")
print(tool.run(code={HOSTNAME!r}))
"""
    environment = {**os.environ, "CODEMODE_DOCKER_IMAGE": image}
    container_id = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True).strip()
    assert len(bytes.fromhex(container_id)) == 6
    with pytest.raises(NotFound):
        daemon.containers.get(container_id)


def test_a_daemon_that_is_down_is_an_error_and_nothing_runs_elsewhere(tmp_path):
    tool = codemode.CodeInterpreterTool(user_docker_base_url=f"unix://{tmp_path}/none", working_directory=tmp_path)
    with pytest.raises(CodemodeError, match="can't reach the Docker daemon"):
        tool.run(code="open('ran', 'w')")
    assert not (tmp_path / "ran").exists()
