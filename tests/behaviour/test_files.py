import os

import pytest
from support.waiting import SHORT_LIMIT

from codemode import ExecutionResult, InputError, Status


def test_files_go_in_as_bytes_text_or_paths(client, tmp_path):
    (tmp_path / "on disk").write_bytes(b"\x00\xff")
    files = {"a.bin": b"\x01", "données/深/b c.txt": "é", "c": tmp_path / "on disk", "empty": b""}
    result = client.run("[open(name, 'rb').read() for name in names]", files=files, inputs={"names": list(files)})
    assert result.value == [b"\x01", "é".encode(), b"\x00\xff", b""]


def test_only_new_and_changed_files_come_back(client):
    code = """
import os, tempfile
os.makedirs("out/deep"); open("out/deep/new", "w").close(); os.remove("deleted")
open("changed", "w").write("B"); open("read").read()
tempfile.mkstemp(); open(os.path.expanduser("~/.cache"), "w").close()
left_open = open("unflushed", "w"); left_open.write("kept")
"""
    result = client.run(code, files=dict.fromkeys(["changed", "read", "deleted"], "A"))
    assert result.files == {"changed": b"B", "out/deep/new": b"", "unflushed": b"kept"}
    assert "changed (1 bytes)" in result.text


def test_files_come_back_from_a_run_that_failed(client):
    code = "import time\nwith open('partial', 'w') as file: file.write('so far')\ntime.sleep(60)"
    result = client.run(code, timeout=SHORT_LIMIT)
    assert (result.status, result.files) == ("timeout", {"partial": b"so far"})


@pytest.mark.parametrize("size", [1 << 20, (5 << 20) + 1])
def test_a_file_of_several_pieces_comes_back_intact(client, tmp_path, size):
    (tmp_path / "big").write_bytes(data := os.urandom(size))
    assert client.run("import shutil; shutil.copy('in', 'out')", files={"in": tmp_path / "big"}).files == {"out": data}


@pytest.mark.parametrize("name", ["../a", "/etc/a", "a/../../b", "", "a//b", "a\\..\\b", "a\0", "x" * 300, 7])
def test_a_name_cannot_leave_the_working_directory(client, name):
    with pytest.raises(InputError, match="name"):
        client.run("1", files={name: b""})


def test_a_file_that_cannot_be_read_is_named(client, tmp_path):
    with pytest.raises(InputError, match=r"files\['a'\]: can't read .*missing"):
        client.run("1", files={"a": tmp_path / "missing"})


def test_links_are_never_followed_on_the_way_out(client):
    code = "import os; os.symlink('/etc/passwd', 'file'); os.symlink('/etc', 'directory'); open('real', 'w').close()"
    assert client.run(code).files == {"real": b""}


def test_links_are_never_followed_on_the_way_in(client):
    with client.session() as session:
        session.run("import os; home = os.environ['HOME']; os.symlink(home, 'away'); os.symlink(home + '/x', 'file')")
        with pytest.raises(InputError, match="can't write 'away/x'"):
            session.run("1", files={"away/x": b"planted"})
        assert session.run("os.listdir(home), open('file').read()", files={"file": "new"}).value == ([], "new")


@pytest.mark.parametrize(
    ("files", "setting"), [({"a": bytes(1001)}, "max_files_bytes"), (dict.fromkeys("abc", b""), "max_file_count")]
)
def test_files_past_a_limit_are_refused_both_ways(connect, files, setting):
    client = connect(max_files_bytes=1000, max_file_count=2)
    with pytest.raises(InputError, match=setting):
        client.run("1", files=files)
    result = client.run("for name in files: open(name, 'wb').write(files[name])\n5", inputs={"files": files})
    assert (result.status, result.value) == ("error", 5)
    assert setting in result.text


def test_a_sparse_file_past_the_limit_is_refused_unread(client):
    assert "max_files_bytes" in client.run("open('hollow', 'w').truncate(300 << 20)").text


def test_a_file_with_an_unusable_name_does_not_lose_the_others(client):
    result = client.run("open('good', 'w').close(); open('bad\\n', 'w').close()")
    assert (result.status, result.files) == ("error", {"good": b""})
    assert r"'bad\n'" in result.text


def test_save_files_writes_nested_names(client, tmp_path):
    result = client.run("import os; os.mkdir('a'); open('a/b', 'w').write('hi')")
    assert result.save_files(tmp_path / "out") == [tmp_path / "out/a/b"]
    assert (tmp_path / "out/a/b").read_text() == "hi"


def test_save_files_never_writes_through_a_link(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (tmp_path / "a").symlink_to("elsewhere")
    with pytest.raises(InputError, match="link"):
        ExecutionResult(Status.OK, files={"a/b": b""}).save_files(tmp_path)
    assert not list((tmp_path / "elsewhere").iterdir())


@pytest.mark.parametrize("ageing", ["", "gc.collect(1)", "gc.collect()", "kept = [[] for _ in range(100_000)]"])
def test_a_writer_left_open_in_a_cycle_is_flushed_however_old_it_is(client, ageing):
    code = f"""
import gc
class Report:
    def __del__(self, open=open):
        with open('report', 'w') as file: file.write('whole')
report = Report(); report.itself = report
{ageing}
"""
    assert client.run(code).files == {"report": b"whole"}


def test_a_directory_brings_its_regular_files_and_nothing_that_it_links_to(client, tmp_path):
    (data := tmp_path / "data" / "deep").mkdir(parents=True)
    for path in (data / "a.csv", data.parent / "żółw b.csv", data.parent / "c.csv", tmp_path / "secret"):
        path.write_text(path.name)
    (data / "link").symlink_to(tmp_path / "secret")
    (data / "loop").symlink_to(tmp_path)
    os.mkfifo(data / "pipe")
    code = "from pathlib import Path\n{str(path): path.read_text() for path in Path().glob('*/**/*') if path.is_file()}"
    result = client.run(code, files={"in/c.csv": "mine", "in": data.parent})
    assert result.value == {"in/deep/a.csv": "a.csv", "in/żółw b.csv": "żółw b.csv", "in/c.csv": "mine"}
    assert client.run("open('a.csv').read()", files={".": data}).value == "a.csv"


def test_a_directory_counts_toward_the_limits_file_by_file(connect, tmp_path):
    for name in "abc":
        (tmp_path / name).write_bytes(bytes(10))
    for setting in ({"max_file_count": 2}, {"max_files_bytes": 25}):
        with pytest.raises(InputError, match=next(iter(setting))):
            connect(**setting).run("1", files={"in": tmp_path})
