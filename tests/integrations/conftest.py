import os

import pytest
from support.frameworks import OFFLINE

os.environ.update(OFFLINE)  # The frameworks read these as they are imported.


@pytest.fixture(autouse=True)
def private_home(tmp_path, monkeypatch):
    """CrewAI keeps files under the home directory."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
