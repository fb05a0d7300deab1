"""These tests run in the environment of `make frameworks`."""

import os

import pytest
from support.frameworks import OFFLINE
from support.server import Sidecar

from codemode import ClientConfig, Codemode

os.environ.update(OFFLINE)  # The frameworks read these as they are imported.


@pytest.fixture(scope="session")
def remote_client():
    with Sidecar() as sidecar, Codemode.from_client_config(ClientConfig(**sidecar.client_settings)) as client:
        yield client


@pytest.fixture(params=["shared_client", "remote_client"], ids=["embedded", "sidecar"])
def anywhere(request, registry):
    """A client of each kind of executor, with this test's registry."""
    client = request.getfixturevalue(request.param)
    client.registry = registry
    return client


@pytest.fixture
def bank(registry):
    """Registers `note`, and `pay`, which needs approval. Gives what they were called with, in order."""
    done = []

    def note(text: str) -> None:
        done.append(text)

    def pay(to: str) -> str:
        done.append(to)
        return "paid"

    registry.register(note)
    registry.register(pay, requires_approval=True)
    return done
