"""`codemode store`."""

import json

import pytest
from click.testing import CliRunner

from codemode.cli import main


@pytest.fixture
def command(store_url):
    def command(*arguments, url=store_url):
        return CliRunner().invoke(main, ["store", *arguments], env={"CODEMODE_STORE_URL": url})

    return command


def test_records_are_listed_shown_and_pruned(connect, store_url, command, ledger):
    client, odd = connect(store_url=store_url), "a\nb\x1b"
    client.session(id=odd).run("print('\\x1b[2J', tools.write(5))")
    client.with_options(tenant="acme").run("tools.pay(1)", id="job")

    listed = [
        (row["tenant"], row["kind"], row["id"], row["status"]) for row in json.loads(command("ls", "--json").output)
    ]
    assert listed == [("acme", "run", "job", "awaiting_approval"), (None, "session", odd, "ok")]
    assert len(command("ls").output.splitlines()) == 3
    assert "job" not in command("ls", "--tenant", "other").output

    ((step,),) = [line["steps"] for line in json.loads(command("show", odd, "--json").output)]
    assert (step["stdout"], step["kept"], step["tool_calls"][0]["arguments"]) == ("\x1b[2J 5\n", True, {"n": 5})
    assert 'write {"n": 5}: ok' in (text := command("show", odd).output) and "\\x1b[2J 5" in text
    assert "--tenant names one" in command("show", "job").output
    assert "Run: awaiting_approval" in command("show", "job", "--tenant", "acme").output

    assert command("prune", "--older-than", "1h").output == "Removed 0.\n"
    assert json.loads(command("prune", "--older-than", "0s", "--tenant", "acme", "--json").output) == {"removed": 1}
    assert [row["id"] for row in json.loads(command("ls", "--json").output)] == [odd]


@pytest.mark.parametrize("age", ["30", "-1d", "1y", "nand"])
def test_an_age_needs_a_number_and_a_unit(command, age):
    result = command("prune", f"--older-than={age}")
    assert (result.exit_code, "30d" in result.output) == (2, True)


def test_without_a_store_the_setting_is_named(command):
    result = command("ls", url=None)
    assert (result.exit_code, "store_url" in result.output) == (1, True)
