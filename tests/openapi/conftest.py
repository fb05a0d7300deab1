import pytest
from support.http_servers import Recorder


@pytest.fixture
def server():
    with Recorder() as server:
        yield server


@pytest.fixture
def add(registry, server):
    """Adds a document as the API `api`, in front of the recording server."""
    apis = []

    def add(document, **options):
        apis.append(registry.add_openapi("api", document, **{"base_url": server.url} | options))
        return apis[-1]

    yield add
    for api in apis:
        api.close()


@pytest.fixture
def call(client):
    """Calls an operation from a script, and gives the run's result."""
    return lambda name="op", /, **arguments: client.run(f"tools['api.{name}'](**given)", inputs={"given": arguments})


@pytest.fixture(autouse=True)
def quick(monkeypatch, certificates):
    """No test waits out a real pause between tries, or loads the public authorities again."""
    monkeypatch.setattr("codemode.sources.openapi.sending._FIRST_PAUSE", 0.001)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates / "ca.crt"))


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    from codemode.project.certificates import generate

    generate(folder := tmp_path_factory.mktemp("certificates"))
    return folder
