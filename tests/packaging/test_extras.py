"""What users get from the extras, with no constraints file."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
NEWER_FRAMEWORKS = ["dspy", "fastmcp", "openai_agents", "pydantic_ai", "smolagents"]


@pytest.fixture(scope="module")
def with_mcp_2(install):
    programs, report = install("--editable", ".[mcp,openapi]", "mcp>=2", "pytest", "pytest-timeout", "pytest-xdist")
    assert " + mcp==2." in report
    return programs


@pytest.fixture(autouse=True)
def keep_bytecode(monkeypatch):
    """A new environment has none, and each process would compile the SDK again."""
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)


def test_the_crewai_extra_resolves(install):
    _, report = install("--dry-run", ".[crewai]")
    assert " + crewai==" in report and " + codemode" in report


@pytest.mark.timeout(300)
def test_mcp_works_both_ways_with_release_2_of_the_sdk(with_mcp_2):
    suites = [f"tests/integrations/test_mcp_{way}.py" for way in ("in", "out", "oddities", "identities", "oauth")]
    command = [with_mcp_2 / "pytest", "-q", "-p", "no:cacheprovider", "--basetemp", os.path.abspath("t"), *suites]
    # These start a process each, and hardly touch the SDK.
    command += ["-k", "not forked_child and not token_is_demanded"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_extras_of_the_newer_frameworks_resolve_together(install):
    _, report = install("--dry-run", f".[{','.join(NEWER_FRAMEWORKS)}]")
    for package in ("dspy", "fastmcp", "openai-agents", "pydantic-ai-slim", "smolagents"):
        assert f" + {package}==" in report


def test_a_missing_extra_is_named(with_mcp_2):
    program = f"""
from functools import partial
from importlib import import_module
from codemode import Codemode, ConfigError
imports = [partial(import_module, "codemode.integrations." + name) for name in {NEWER_FRAMEWORKS}]
for make in (Codemode().as_crewai_tool, Codemode().as_langchain_tool, *imports):
    try:
        make()
    except ConfigError as error:
        print(error)
"""
    printed = subprocess.run([with_mcp_2 / "python", "-c", program], stdout=subprocess.PIPE, text=True).stdout
    for extra in ("crewai", "langchain", *NEWER_FRAMEWORKS):
        assert f'pip install ".[{extra}]"' in printed
