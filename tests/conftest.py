import gc
from datetime import UTC, datetime
from pathlib import Path

import pytest

import fleet.clock

START = datetime(2026, 3, 2, 12, tzinfo=UTC)
SHARED = Path(__file__).resolve().parents[2] / "shared"

pytest_plugins = [f"tests.fixtures.{path.stem}" for path in sorted(Path(__file__).parent.glob("fixtures/[!_]*.py"))]

DATABASE_FIXTURES = {"db", "transactional_db", "django_db_setup", "live_server"}
DATABASE_FIXTURES |= {"installation", "new_installation", "new_database", "postgres_url"}


@pytest.hookimpl(tryfirst=True)  # before -m is applied
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("django_db") or DATABASE_FIXTURES.intersection(item.fixturenames):
            item.add_marker("database")
        if "chromium" in item.fixturenames:
            item.add_marker("browser")


def pytest_collection_finish():
    """Spares the collector from walking all the loaded code and tests, over and over."""
    gc.freeze()
    gc.set_threshold(20_000)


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
