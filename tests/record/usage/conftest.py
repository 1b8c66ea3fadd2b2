import pytest

from support.models import OFFLINE, ModelServer


@pytest.fixture
def server(journal, monkeypatch):
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)
    with ModelServer() as running:
        yield running
