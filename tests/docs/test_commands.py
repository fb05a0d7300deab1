"""The docs' shell commands and settings files work as they are written."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support.docs import PAGES, blocks
from support.scripted_model import ScriptedModel

from codemode.cli import main

LINES = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
COMMANDS = sorted({line for line in LINES if re.search(r"(^| )codemode (?!create|rollout)", line)})
TOOLS = "from codemode import tool\n@tool\ndef price(item: str) -> int:\n    return 4\n"
READERS_FILES = {
    "shop/tools.py": TOOLS,
    "my_tools.py": TOOLS,
    "orders.csv": "tea",
    "data.csv": "1",
    "report.py": "tools.price(open('orders.csv').read())",
    "test_median.py": "from median import median\ndef test_it():\n    assert median([1, 2, 9]) == 2\n",
}


@pytest.fixture
def shell(monkeypatch):
    """Runs a line in a folder with the files that the docs suppose."""
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)

    def shell(line):
        return subprocess.run(line, shell=True, input="", capture_output=True, text=True)

    for name, text in READERS_FILES.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    Path("codemode.yaml").touch()
    return shell


@pytest.mark.parametrize("line", [line for line in COMMANDS if "codemode docker" not in line])
def test_a_command_succeeds(line, shell, monkeypatch):
    if "codemode store" in line:
        monkeypatch.setenv("CODEMODE_STORE_URL", "sqlite:///codemode.db")
    with ScriptedModel(default="```python\nfrom statistics import median\n```") as model:
        monkeypatch.setenv("OPENAI_BASE_URL", model.base_url)
        monkeypatch.setenv("OPENAI_API_KEY", "unused")
        done = shell(line)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("line", [line for line in COMMANDS if "codemode docker" in line])
def test_a_docker_command_has_those_options(line):
    """tests/e2e runs them, with names and ports of its own."""
    name, *options = shlex.split(line.partition("codemode docker")[2], comments=True)
    command = main.get_command(None, "docker").get_command(None, name)
    assert command.make_context(name, options).args == []


@pytest.mark.parametrize("text", [block for page in PAGES for block in blocks(page, "yaml")])
def test_a_settings_file_is_valid(text, shell):
    Path("codemode.yaml").write_text(text)
    done = shell("DOCS_TOKEN=secret SHOP_TOKEN=secret codemode validate")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("line", [line for line in LINES if re.match(r"CODEMODE_\w+=", line)])
def test_a_variable_is_a_setting(line):
    name = line.partition("=")[0]
    assert f"`{name}`" in PAGES["configuration.md"].read_text()


def test_the_entry_for_an_mcp_client_starts_the_server(shell):
    (text,) = blocks("mcp.md", "json")
    text = text.replace("/path/to/.venv", sys.prefix).replace("/path/to", os.getcwd())
    entry = json.loads(text)["mcpServers"]["codemode"]
    done = shell(shlex.join([entry["command"], *entry["args"]]))
    assert done.returncode == 0, done.stderr
