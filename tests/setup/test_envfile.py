"""Editing .env."""

import json
import random
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml
from dotenv import dotenv_values

from codemode import ConfigError
from codemode.project import envfile

ENV = Path(".env")
PIECES = [
    "$",
    "$$",
    "$HOME",
    "${HOME}",
    "${X:-y}",
    "{",
    "}",
    "#",
    " #",
    " ",
    '"',
    "'",
    "\\",
    "\n",
    "\r",
    "\t",
    "é",
    "n",
]
_random = random.Random(0)
AWKWARD = {f"V{n}": "a" * (n % 2) + "".join(_random.choices(PIECES, k=n % 6)) for n in range(300)}


def test_values_come_back_unchanged_through_dotenv():
    envfile.update(ENV, AWKWARD)
    assert envfile.read(ENV) == dotenv_values(ENV) == AWKWARD


@pytest.mark.skipif(not shutil.which("docker-compose"), reason="needs docker-compose, though no daemon")
def test_values_come_back_unchanged_through_compose():
    envfile.update(ENV, AWKWARD)
    service = {"image": "none", "environment": {name: f"<${{{name}}}>" for name in AWKWARD}}
    Path("docker-compose.yml").write_text(json.dumps({"services": {"app": service}}))
    resolved = yaml.safe_load(subprocess.check_output(["docker-compose", "--env-file", ENV, "config"]))
    printed = resolved["services"]["app"]["environment"]  # Compose doubles each dollar when it prints.
    assert {name: value[1:-1].replace("$$", "$") for name, value in printed.items()} == AWKWARD


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_other_lines_stay_as_they_are(newline):
    before = "# mine\nA = 'x'  # why\n\nexport KEY=old\nnonsense here\nPEM=\"1\nKEY=2\"\n\nGONE=1\nKEY=older\nZ=$A"
    after = "# mine\nA = 'x'  # why\n\nexport KEY=new\nnonsense here\nPEM=\"1\nKEY=2\"\n\nZ=$A\nADDED='a b'\n"
    ENV.write_bytes(before.replace("\n", newline).encode("utf-8-sig"))
    for _ in range(2):
        envfile.update(ENV, {"KEY": "new", "ADDED": "a b"}, remove=["GONE", "ABSENT"])
        assert ENV.read_bytes() == after.replace("\n", newline).encode()


def test_the_file_becomes_private_and_a_link_to_it_stays():
    Path("real").write_text("A=1\n")
    ENV.symlink_to("real")
    envfile.update(ENV, {"B": "2"})
    assert ENV.is_symlink() and Path("real").read_text() == "A=1\nB=2\n"
    assert ENV.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("content", "value", "expected"),
    [("A=1".encode("utf-16"), "x", "UTF-8"), (b"A='open\n", "a b", "quote"), (b"", "\0", "null character")],
)
def test_a_file_that_cannot_be_edited_is_left_alone(tmp_path, content, value, expected):
    ENV.write_bytes(content)
    with pytest.raises(ConfigError, match=expected):
        envfile.update(ENV, {"KEY": value})
    assert ENV.read_bytes() == content and list(tmp_path.iterdir()) == [ENV.absolute()]
