import signal

import pytest
from hypothesis import settings

import agent_otel
from agent_otel.testing import capture
from support.collector import Collector
from support.isolation import inherited_names
from support.models import OFFLINE, ModelServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_configure():
    # A shell starts its background jobs with SIGINT ignored, and children would inherit that.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def journal(tmp_path, monkeypatch):
    """This test's own journal folder, in an environment that names no collector or provider."""
    for name in inherited_names():
        monkeypatch.delenv(name)
    folder = tmp_path / "journal"
    monkeypatch.setenv("AGENT_OTEL_DIR", str(folder))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return folder


@pytest.fixture
def recorded():
    """The spans that this test records in its own process."""
    with capture() as spans:
        yield spans


@pytest.fixture
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture(params=["http/protobuf", "grpc"])
def either(request):
    """A collector of each transport in turn."""
    with Collector(request.param) as collector:
        yield collector


@pytest.fixture
def down():
    """A collector that refuses connections until `listen()`."""
    with Collector(listening=False) as collector:
        yield collector


@pytest.fixture
def server(journal, monkeypatch):
    """A loopback server that answers as each provider does."""
    for name, value in OFFLINE.items():
        monkeypatch.setenv(name, value)
    with ModelServer() as running:
        yield running


@pytest.fixture
def instrumented(server):
    agent_otel.instrument()
    yield
    agent_otel.uninstrument()
