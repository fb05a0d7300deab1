"""Fixtures for every suite.

tests/behaviour uses only `connect` and `client`, so it runs against any executor: embedded by default, and the
one that a codemode.yaml names under `--executor-config`.
"""

import gc
import os

import pytest

from codemode import ClientConfig, Codemode, ComponentRegistry


def pytest_addoption(parser):
    parser.addoption("--fuzz-rounds", type=int, default=100, help="damaged copies of each frame in tests/wire")
    parser.addoption("--executor-config", help="a codemode.yaml that names the executor for tests/behaviour")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The frameworks' modules hold half a million objects. A search of them for garbage would stall a test."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture(autouse=True)
def clean_surroundings(tmp_path, monkeypatch):
    """No test reads the developer's own settings, or writes to the checkout."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    for name in list(os.environ):
        if name.startswith("CODEMODE_"):
            monkeypatch.delenv(name)


@pytest.fixture
def registry():
    return ComponentRegistry()


@pytest.fixture(scope="session")
def config_file(request, tmp_path_factory):
    if named := request.config.getoption("--executor-config"):
        return os.path.join(request.config.invocation_params.dir, named)
    empty = tmp_path_factory.mktemp("settings") / "codemode.yaml"
    empty.touch()
    return empty


@pytest.fixture
def connect(registry, config_file):
    """Makes clients with their own settings, and closes them after the test."""
    clients = []

    def connect(*, registry=registry, approver=None, middleware=(), on_run=None, **settings):
        config = ClientConfig.from_file(config_file, **settings)
        hooks = {"approver": approver, "middleware": middleware, "on_run": on_run}
        clients.append(Codemode.from_client_config(config, registry, **hooks))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()


@pytest.fixture(scope="session")
def shared_client(config_file):
    with Codemode.from_config(config_file) as client:
        yield client


@pytest.fixture
def client(shared_client, registry):
    """A client with default settings and this test's registry. Its executor is already warm."""
    shared_client.registry = registry
    return shared_client
