import pytest

from fleet.controls import policy
from fleet.models import FleetState, Policy
from fleetwarden.doctor import curio as checks
from fleetwarden.doctor import queue


@pytest.fixture
def cluster(curio, settings, db):
    settings.DEMAND_URL = curio.url
    return curio


def test_storage_paths_are_a_warning_until_a_rented_prover_joins_them(cluster):
    assert checks.safety().grade == "ok"

    cluster.storage_path("sectors")
    assert (checks.safety().grade, "126 minutes" in checks.safety().text) == ("warn", True)

    cluster.node(f"{FleetState.current().label_prefix}1", "127.1.0.1:20001", tasks="StorageMetaGC")
    assert (checks.safety().grade, "A rented prover has joined" in checks.safety().text) == ("FAIL", True)


def test_proving_through_cuzk_is_safe_beside_storage_paths(cluster):
    cluster.storage_path("sectors")
    cluster.node(f"{FleetState.current().label_prefix}1", "127.1.0.1:10001", layers="base,cuzk-relay,cuzk-1")
    policy.change({"preset": "cuzk"}, "ann")
    assert checks.safety().grade == "ok"

    cluster.storage_path("lost", unreached_minutes=30)
    assert "failed for 30 minutes" in checks.safety().text
    assert queue.demand().grade == "ok"


def test_a_policy_from_before_is_told_of_the_real_download_and_the_preset_mends_it(cluster):
    policy.change({"download_gb": 80, "disk_gb": 150}, "ann")
    assert "policy download_gb=150 disk_gb=200" in checks.prover().fix

    policy.change(policy.PRESETS["curio"], "ann")
    assert checks.prover().grade == "ok"


def test_a_new_live_installation_starts_with_room_for_the_download(cluster, settings):
    settings.SANDBOX = False
    Policy.objects.all().delete()
    assert checks.prover().grade == "ok"


def test_long_values_and_a_missing_rate_are_named(cluster):
    cluster.sell()
    policy.change({**policy.PRESETS["curio"], "environment": f"TUNNEL_KEY={'k' * 532}\nSHORT={'s' * 256}"}, "ann")

    finding = checks.prover()

    assert "256 characters: TUNNEL_KEY." in finding.text and "kkk" not in finding.text
    assert "Set usd_per_fil" in finding.fix
