from datetime import UTC, datetime
from pathlib import Path

import pytest

import fleet.clock

START = datetime(2026, 3, 2, 12, tzinfo=UTC)
SHARED = Path(__file__).resolve().parents[2] / "shared"

pytest_plugins = [f"tests.fixtures.{path.stem}" for path in sorted(Path(__file__).parent.glob("fixtures/[!_]*.py"))]


@pytest.fixture(autouse=True)
def data_dir(settings, tmp_path):
    settings.DATA_DIR = tmp_path / "data"
    settings.DATA_DIR.mkdir(mode=0o700)
    return settings.DATA_DIR


@pytest.fixture
def clock():
    with fleet.clock.use(fleet.clock.SimulatedClock(START)) as simulated:
        yield simulated


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the recorded data in ../shared, which a plain clone doesn't have")
    return SHARED
