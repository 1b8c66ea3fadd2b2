import pytest

from support.collector import Collector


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
