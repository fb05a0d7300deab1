"""Real MCP servers from PyPI, behind `codemode mcp` and in the example."""

import asyncio
import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from support.docs import ROOT, blocks
from support.mcp_client import call, over_stdio

CONFIG = """
mcpServers:
  time:
    command: mcp-server-time
  git:
    command: mcp-server-git
    args: [--repository, .]
"""
SCRIPT = """
there = tools["time.convert_time"](source_timezone="UTC", time="12:00", target_timezone="Asia/Tokyo")
branch = "tokyo" + there["time_difference"]
tools["git.git_create_branch"](repo_path=".", branch_name=branch)
result = [branch, "The first commit" in str(tools["git.git_log"](repo_path="."))]
"""


def git(*arguments):
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.run(["git", *author, *arguments], stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.fixture(scope="module")
def programs(install):
    return install("mcp-server-time", "mcp-server-git")[0]


@pytest.fixture(autouse=True)
def repository(programs, monkeypatch, clean_surroundings):
    monkeypatch.setenv("PATH", str(programs), prepend=os.pathsep)
    git("init", "--initial-branch", "trunk")
    git("commit", "--allow-empty", "--message", "The first commit")


def test_the_official_client_runs_one_script_over_both_servers():
    Path("codemode.yaml").write_text(CONFIG)

    async def talk():
        async with over_stdio("--config", "codemode.yaml") as session:
            found = await call(session, "search_tools", query="convert between timezones", limit=1)
            return found["text"], (await call(session, "execute", code=SCRIPT))["text"]

    found, answer = asyncio.run(talk())
    assert "time.convert_time" in found and "target_timezone" in found
    assert answer == '["tokyo+9.0h", true]'
    assert "tokyo+9.0h" in git("branch")


def test_the_example_runs():
    example = ROOT / "examples/mcp_servers.py"
    printed = subprocess.run([sys.executable, example], stdout=subprocess.PIPE, text=True, check=True).stdout
    answer = json.loads(printed.splitlines()[-1])
    assert answer["branch"] == "trunk" and answer["day in Tokyo"].endswith("day")


def test_the_snippet_in_the_docs_runs():
    snippet = blocks("mcp.md", "py")[0]
    printed = subprocess.check_output([sys.executable, "-c", snippet], text=True)
    assert datetime.fromisoformat(printed.strip()).tzinfo == UTC
