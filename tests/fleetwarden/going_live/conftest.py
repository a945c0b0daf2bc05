import pytest

from fleet.models import FleetState, Policy
from tests.story import live_settings


@pytest.fixture
def live_yard(yard, settings, sandbox_server):
    for name, value in live_settings(sandbox_server).items():
        setattr(settings, name, value)
    FleetState.change(kind="live")
    Policy.objects.update(mode="observe")
    yard.wait(1)
    return yard
