import pytest

from fleet.demand import open_source
from fleet.sandbox import adapter
from fleet.vast.client import VastClient


@pytest.fixture
def vast():
    return VastClient(adapter.VAST_ORIGIN, adapter.KEY, session=adapter.session())


@pytest.fixture
def source():
    return open_source(adapter.QUEUE_URL, session=adapter.session())
