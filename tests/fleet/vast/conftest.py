import pytest

from fleet.vast.client import VastClient
from tests.fleet.vast.samples import KEY


@pytest.fixture
def vast(loopback, clock):
    return VastClient(f"{loopback.url}/", KEY)
