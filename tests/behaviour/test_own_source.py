"""A script can read its own source, and leaves no file for it."""

import pytest

SOURCE_READERS = [
    "open(__file__).read()",
    "__import__('pathlib').Path(__file__).resolve().read_text()",
    "open(sys.argv[0]).read()",
    "open(sys._getframe().f_code.co_filename).read()",
    "open(inspect.getsourcefile(lambda: 0)).read()",
    "inspect.getsource(sys.modules[__name__])[:-1]",
]


@pytest.mark.parametrize("reader", SOURCE_READERS)
def test_a_script_reads_its_own_source(client, reader):
    code = f"import inspect, sys\n{reader}"
    result = client.run(code)
    assert (result.value, result.files) == (code, {}), result.text


def test_the_source_is_no_file_of_the_run_even_after_a_crash(client):
    assert client.run("import os; open(__file__); os._exit(1)").files == {}
    assert client.run("import os; os.listdir(os.path.dirname(os.path.abspath(__file__)))").value == []


def test_a_file_of_the_same_name_belongs_to_whoever_made_it(client):
    assert client.run("open(__file__).read()", files={"script.py": "theirs"}).value == "theirs"
    assert client.run("open(__file__, 'w').write('mine')").files == {"script.py": b"mine"}


def test_inspect_finds_a_class_of_any_step(client):
    with client.session() as session:
        first = session.run("import inspect\nclass A:\n    size = 1\ninspect.getsource(A)").value
        assert first == "class A:\n    size = 1\n"
        assert session.run("class B: pass\ninspect.getsource(A), inspect.getsource(B)").value == (
            first,
            "class B: pass\n",
        )


def test_doctest_runs_the_scripts_examples(client):
    result = client.run('import doctest\ndef f():\n    """\n    >>> 1 + 1\n    3\n    """\ntuple(doctest.testmod())')
    assert result.value == (1, 1)
    assert "line 4, in __main__.f" in result.stdout


def test_pytest_runs_the_scripts_tests_without_repeating_its_calls(client, registry):
    if "pytest" not in client.packages():
        pytest.skip("this executor has no pytest")
    registry.register_tool("size", lambda: 3)
    code = """
import pytest
size = tools.size()
def test_passes(tmp_path, capsys): assert size == 3
def test_fails(): assert size == 4
int(pytest.main([__file__, "-q"]))
"""
    result = client.run(code, env={"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"})
    assert (result.value, len(result.tool_calls), result.files) == (1, 1, {}), result.text
    assert "1 failed, 1 passed" in result.stdout
    assert "assert 3 == 4" in result.stdout
