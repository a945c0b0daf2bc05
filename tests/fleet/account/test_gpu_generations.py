"""Cards that the image can't use, and hosts with dear traffic, are neither searched for nor rented."""

from dataclasses import replace
from importlib import import_module

import pytest
from django.apps import apps

from fleet.account import connections, offers
from fleet.controls import operations
from fleet.errors import FleetError
from fleet.models import Action, HardwareClass, Offer, Policy, Rule
from fleet.sandbox.machines import Nature
from tests.fixtures.fleet import ANN

ROOMY = {"min_ram_gb": 0, "min_vram_gb": 0, "min_cpu_cores": 0, "min_cuda": 0, "verified_only": False}
ANY_CARD = {"min_compute_capability": 0, "cpu_arch": "", "gpu_arch": ""}
MISFITS = {"Tesla P40", "GTX 1070", "Tesla V100", "GB10"}


def found():
    return connections.vast().search(Policy.current().values, 512)


def cards():
    return {quote.host.gpu_name for quote in found()}


def test_the_search_leaves_out_old_cards_and_other_processors(yard):
    yard.set(**ROOMY)
    assert not cards() & MISFITS

    yard.set(min_compute_capability=6.1)
    assert "Tesla P40" in cards() and "GB10" not in cards()

    yard.set(cpu_arch="arm64")
    assert cards() == {"GB10"}


def test_the_newest_generation_can_be_left_out(yard):
    yard.set(max_compute_capability=8.9)
    assert "RTX 4090" in cards() and "RTX 5090" not in cards()
    with pytest.raises(FleetError, match="less than min_compute_capability"):
        yard.set(max_compute_capability=7)


def test_traffic_that_is_dear_either_way_is_left_out(yard):
    yard.set(max_usd_per_tb=3)
    assert found()
    assert all(max(each.price.download_per_gb, each.price.upload_per_gb) * 1024 <= 3 for each in found())


@pytest.mark.parametrize(
    ("slips_through", "limits", "cause"),
    [
        (lambda quote: quote.host.gpu_name == "Tesla P40", {}, "6.1, under min_compute_capability"),
        (lambda quote: quote.host.gpu_name == "GB10", {}, "isn't amd64"),
        (lambda quote: quote.host.gpu_name == "RTX 5090", {"max_compute_capability": 9}, "over max_compute_capability"),
        (lambda quote: quote.host.gpu_name == "RTX 4090", {"gpu_arch": "amd"}, "isn't from amd"),
        (
            lambda quote: quote.price.download_per_gb < 0.002 < 0.004 < quote.price.upload_per_gb,
            {"max_usd_per_tb": 3, **ANY_CARD},
            "over max_usd_per_tb",
        ),
    ],
)
def test_the_guard_refuses_what_the_search_lets_through(yard, slips_through, limits, cause):
    yard.set(**ROOMY, **ANY_CARD)
    quote = next(filter(slips_through, found()))
    yard.set(**{"min_compute_capability": 7.5, "cpu_arch": "amd64", **limits})
    row = Offer(seen_at=yard.clock.now(), position=0)
    row.set_quote(replace(quote, host=replace(quote.host, compute_capability=0, cpu_arch="")))  # as release 2 cached it
    row.save()

    action = operations.rent(quote.id, ANN)

    assert action.status == Action.Status.REFUSED and cause in action.outcome


def test_an_old_card_fails_its_jobs_in_the_sandbox(yard):
    yard.set(**ROOMY, **ANY_CARD, gpu_names="Tesla P40")
    offers.refresh()
    assert yard.world.instances[yard.rent().instance.instance_id].nature is Nature.FAILS_JOBS


def upgraded():
    import_module("fleet.migrations.0014_keep_gpus_that_worked").widen_the_filter(apps, None)
    policy = Policy.current()
    return policy.min_compute_capability, policy.cpu_arch, policy.gpu_arch


@pytest.mark.parametrize(
    ("card", "widened"),
    [
        *((card, (7.5, "amd64", "nvidia")) for card in ("RTX 4090", "GTX 1660 Ti", "Titan RTX", "RTX PRO 6000 S")),
        *((card, (6.1, "amd64", "nvidia")) for card in ("Tesla P40", "GTX 1080 Ti", "Titan Xp", "P106-100")),
        ("Tesla V100", (7.0, "amd64", "nvidia")),
        ("Tesla P100", (6.0, "amd64", "nvidia")),
        ("Tesla K80", (3.0, "amd64", "nvidia")),
        ("GH200 SXM", (7.5, "", "nvidia")),
        ("RX 7900 XTX", (0, "amd64", "")),
    ],
)
def test_an_upgrade_excludes_no_card_that_has_worked(db, card, widened):
    Policy.current()
    HardwareClass.objects.create(name=f"{card} / 64+ GB", launches=1, jobs=12)
    HardwareClass.objects.create(name="Tesla M40 / 64+ GB", launches=13, failures=13)
    assert upgraded() == widened


def test_an_upgrade_excludes_no_card_that_a_person_asked_for(db, clock):
    Policy.objects.filter(id=Policy.current().id).update(gpu_names="RTX 4090, Tesla_V100")
    assert upgraded()[0] == 7.0
    Rule.objects.create(kind="only", gpu_names=["Tesla P40"], created_at=clock.now(), starts_at=clock.now())
    assert upgraded()[0] == 6.1
