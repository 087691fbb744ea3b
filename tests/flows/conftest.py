import pytest
from support.prefect import prefect_server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with prefect_server(tmp_path_factory.mktemp("server")) as running:
        yield running


@pytest.fixture
def api(server, monkeypatch):
    """The module's Prefect server, which this test's commands use. Each test names its own datasets."""
    monkeypatch.setenv("PREFECT_API_URL", server.url)
    return server
