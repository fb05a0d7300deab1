import os

import pytest
from support.frameworks import OFFLINE
from support.scripted_model import ScriptedModel
from support.wheels import make_wheel

from codemode import CodeAgent, CodeConfig

os.environ.update(OFFLINE)  # CrewAI reads these as it is imported.


@pytest.fixture(autouse=True)
def no_real_model(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith("OPENAI_"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data-home"))  # Where CrewAI keeps its files.


@pytest.fixture
def model():
    with ScriptedModel() as model:
        yield model


@pytest.fixture
def make_agent(model, client):
    """An agent on the warm client, whose model gives these replies."""

    def make_agent(*replies, **config):
        model.replies.extend(replies)
        return CodeAgent(base_url=model.base_url, codemode=client, code=CodeConfig(**config))

    return make_agent


@pytest.fixture
def work(tmp_path):
    (directory := tmp_path / "work").mkdir()
    return directory


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Puts a one-module wheel in a directory that stands for the package index."""
    (index := tmp_path / "index").mkdir()
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(index))
    return lambda name, source: make_wheel(index, name, "99.0", files={f"{name}.py": source})
