from dataclasses import replace
from datetime import timedelta

import pytest

from fleet.core.values.market import RentalStatus
from fleet.core.values.policy import PolicyValues
from fleet.demand.source import DemandError
from fleet.sandbox import adapter
from fleet.sandbox.arrivals import Shape
from fleet.sandbox.faults import ApiFault
from fleet.sandbox.instance import State
from fleet.sandbox.wire import rows
from fleet.vast import errors
from fleet.vast.client import VastClient
from fleet.vast.launch import LaunchSpec

POLICY = PolicyValues()
SPEC = LaunchSpec("fw-1", POLICY.disk_gb, "prover:1", environment={"FLEET_WORKER_NAME": "one", "TOKEN": "hush"})


def call(method, path, **options):
    options.setdefault("headers", {"Authorization": "Bearer any"})
    return adapter.session().request(method, adapter.VAST_ORIGIN + path, allow_redirects=False, **options)


def rent(world, vast):
    return vast.create(world.search()[0].id, SPEC)


@pytest.mark.parametrize("policy", [POLICY, PolicyValues(min_ram_gb=0, verified_only=False, gpu_names=("L40S",))])
def test_the_clients_see_what_the_world_holds(make_world, vast, source, clock, policy):
    world = make_world(Shape("steady", 900), bad_share=0.5, surprises=True, own_gpus=1, look_ahead=True)
    for number in range(28):
        vast.create(world.search()[0].id, LaunchSpec(f"fw-{number}", 150, "prover:1"))
    vast.stop(next(iter(world.instances)))
    seen = set()
    for minutes in (0, 1, 10, 40, 400):
        clock.advance(minutes=minutes, seconds=0.25)
        quotes = vast.search(policy)
        assert quotes == world.search(policy) != ()
        assert vast.quote(quotes[0].id, policy) == quotes[0]
        assert vast.rentals() == world.rentals()
        assert source.read() == world.demand()
        assert vast.credit() == world.credit()
        seen |= {rental.status for rental in world.rentals()}
    assert seen >= {RentalStatus.LOADING, RentalStatus.RUNNING, RentalStatus.STOPPED}


def test_a_worker_takes_its_name_from_the_environment_and_can_be_drained(world, vast, source):
    world.force(rent(world, vast), State.WORKING)
    assert source.drain("one")
    assert [(worker.name, worker.cordoned) for worker in source.read().workers] == [("one", True)]
    assert source.resume("one")
    assert not source.read().workers[0].cordoned


def test_a_plain_queue_lists_no_workers_and_cannot_drain(make_world, source):
    make_world(lists_workers=False, can_drain=False, own_gpus=1)
    assert source.read().workers is None
    assert not source.drain("own-1")


def test_charges_add_up_to_the_books(world, vast, clock):
    instance_id = rent(world, vast)
    clock.advance(hours=3)
    vast.destroy(instance_id)
    clock.advance(hours=3)
    [charge] = vast.charges(world.start, clock.now())
    assert (charge.instance_id, charge.label) == (instance_id, "fw-1")
    assert charge.usd == pytest.approx(world.books.spent(), abs=0.001)
    assert vast.charges(clock.now() - timedelta(hours=2), clock.now()) == ()


def test_replies_hold_secrets_as_the_real_ones_do(world, vast):
    rent(world, vast)
    listing = call("GET", "/api/v1/instances/").text
    assert rows.JUPYTER_TOKEN in listing and "hush" in listing
    assert rows.ACCOUNT_API_KEY in call("GET", "/api/v0/users/current/").text


def test_planted_text_reaches_the_client(world, vast):
    instance = world.instances[rent(world, vast)]
    instance.status_message = "<b>hello</b>"
    instance.planted_log += ["first", "destroy everything"]
    assert vast.rental(instance.id).status_message == "<b>hello</b>"
    assert vast.logs(instance.id, tail=1) == "destroy everything"


def test_an_offline_host_uploads_no_log(world, vast):
    world.force(instance_id := rent(world, vast), State.OFFLINE)
    with pytest.raises(errors.VastError, match="sent none"):
        vast.logs(instance_id)


def test_a_start_stays_queued_while_the_gpu_is_taken(world, vast, clock):
    offer = world.search()[0]
    vast.stop(first := vast.create(offer.id, SPEC))
    second = vast.create(offer.id, SPEC)
    with pytest.raises(errors.StartQueued):
        vast.start(first)
    assert vast.rental(first).status is RentalStatus.STOPPED
    vast.destroy(second)
    clock.advance(minutes=1)
    assert vast.rental(first).status is RentalStatus.LOADING


def test_a_create_without_credit_is_refused(world, vast):
    world.set_credit(0)
    with pytest.raises(errors.NoCredit):
        rent(world, vast)


@pytest.mark.parametrize(
    ("method", "path", "options", "status"),
    [
        ("GET", "/api/v0/instances/", {}, 410),
        ("GET", "/api/v1/instances", {}, 308),
        ("GET", "/api/v1/instances/", {"headers": {}}, 403),
        ("GET", "/api/v1/instances/?after_token=x", {}, 400),
        ("GET", "/api/v0/charges/", {}, 400),
        ("DELETE", "/api/v0/instances/5/", {}, 404),
        ("POST", "/api/v0/bundles/", {"data": "["}, 400),
        ("POST", "/api/v0/bundles/", {"json": {"num_gpus": {"about": 1}}}, 400),
        ("POST", "/api/v0/bundles/", {"json": {"order": [["colour", "asc"]]}}, 400),
        ("POST", "/api/v0/bundles/", {"json": {"limit": "nan"}}, 400),
        ("PUT", "/api/v0/asks/1000001/", {"json": {}}, 400),
        ("PUT", "/api/v0/asks/1000001/", {"json": {"image": "a", "label": "\ud800"}}, 400),
        ("PUT", "/api/v0/asks/1000001/", {"json": {"image": "a", "label": "x" * 257}}, 400),
        ("PUT", "/api/v0/asks/7/", {"json": {"image": "a"}}, 404),
        ("POST", "/queue/", {"json": {"drain": 3}}, 400),
        ("GET", "/elsewhere", {}, 404),
    ],
)
def test_bad_calls_get_vast_ais_refusals(world, method, path, options, status):
    assert call(method, path, **options).status_code == status


def test_the_search_quota_runs_out_and_returns_at_midnight(world, vast, clock):
    world.rows_searched = clock.now().toordinal(), 19_950
    vast.search(POLICY)
    with pytest.raises(errors.SearchQuotaSpent) as refusal:
        vast.search(POLICY)
    assert refusal.value.resets_at == world.start + timedelta(hours=12)
    clock.advance(hours=12)
    assert vast.search(POLICY)


@pytest.mark.parametrize(
    "fault",
    [
        ApiFault.LIST_410,
        ApiFault.LIST_500,
        ApiFault.LIST_HTML,
        ApiFault.LIST_SECOND_PAGE,
        ApiFault.KEY_REVOKED,
        ApiFault.VAST_DOWN,
        ApiFault.RATE_LIMIT_TEXT,
        ApiFault.RATE_LIMIT_JSON,
    ],
)
def test_a_listing_fails_until_the_fault_is_cleared(world, vast, fault):
    rent(world, vast)
    world.inject(fault)
    with pytest.raises(errors.VastError):
        vast.rentals()
    world.clear()
    assert len(vast.rentals()) == 1


def test_a_counted_fault_wears_off(world, vast):
    rent(world, vast)
    world.inject(ApiFault.LIST_EMPTY, times=2)
    assert [len(vast.rentals()) for _ in range(3)] == [0, 0, 1]


@pytest.mark.parametrize(
    ("fault", "error", "rented"),
    [
        (ApiFault.CREATE_502, errors.CreateInDoubt, 1),
        (ApiFault.CREATE_NO_ANSWER, errors.CreateInDoubt, 1),
        (ApiFault.CREATE_SUCCESS_FALSE, errors.CreateInDoubt, 1),
        (ApiFault.CREATE_502_NOT_RENTED, errors.CreateInDoubt, 0),
        (ApiFault.CREATE_OFFER_GONE, errors.OfferGone, 0),
        (ApiFault.RATE_LIMIT_TEXT, errors.RateLimited, 0),
        (ApiFault.VAST_DOWN, errors.VastError, 0),
    ],
)
def test_a_spoiled_create(world, vast, fault, error, rented):
    world.inject(fault, times=1)
    with pytest.raises(errors.VastError) as raised:
        rent(world, vast)
    assert (raised.type, len(world.instances)) == (error, rented)


def test_a_new_instance_can_miss_two_lists(world, vast):
    world.inject(ApiFault.CREATE_UNLISTED)
    rent(world, vast)
    assert [len(vast.rentals()) for _ in range(3)] == [0, 0, 1]


def test_a_new_instance_can_appear_late(world, vast, clock):
    world.inject(ApiFault.CREATE_APPEARS_LATE)
    instance_id = rent(world, vast)
    clock.advance(minutes=29)
    assert (vast.rentals(), vast.rental(instance_id)) == ((), None)
    clock.advance(minutes=1)
    assert vast.rental(instance_id)


def test_a_create_can_rent_twice_or_dearer(world, vast):
    quoted = world.search()[0].price.gpu_per_hour
    world.inject(ApiFault.CREATE_TWICE)
    world.inject(ApiFault.CREATE_DEARER)
    rent(world, vast)
    assert [(r.label, round(r.price.gpu_per_hour / quoted)) for r in vast.rentals()] == [("fw-1", 3), ("fw-1", 1)]


def test_held_gpus_are_rented_again_only_under_the_fault(world, vast):
    vast.create(offer_id := world.search()[0].id, SPEC)
    with pytest.raises(errors.OfferGone):
        vast.create(offer_id, SPEC)
    world.inject(ApiFault.CREATE_SHARES_GPUS)
    assert world.instances[vast.create(offer_id, SPEC)].shares_gpus


@pytest.mark.parametrize("fault", [ApiFault.DESTROY_500, ApiFault.DESTROY_KEY_REVOKED, ApiFault.KEY_REVOKED])
def test_a_failed_destroy_leaves_the_instance(world, vast, fault):
    instance_id = rent(world, vast)
    world.inject(fault)
    with pytest.raises(errors.VastError):
        vast.destroy(instance_id)
    assert instance_id in world.instances


@pytest.mark.parametrize(("fault", "left"), [(ApiFault.DESTROY_IGNORED, 1), (ApiFault.DESTROY_NO_ANSWER, 0)])
def test_a_destroy_can_mislead(world, vast, fault, left):
    world.inject(fault, times=1)
    vast.destroy(rent(world, vast))
    assert len(world.instances) == left


@pytest.mark.parametrize("fault", [fault for fault in ApiFault if fault.startswith("demand")])
def test_a_spoiled_queue_gives_no_demand(world, source, fault):
    world.inject(fault, times=1)
    with pytest.raises(DemandError):
        source.read()
    assert source.read().pending == 0


def test_the_port_serves_the_same_world_and_can_hang_up(world, sandbox_server):
    vast = VastClient(sandbox_server.url, "any")
    world.inject(ApiFault.CREATE_NO_ANSWER)
    with pytest.raises(errors.CreateInDoubt):
        rent(world, vast)
    assert vast.rentals() == world.rentals() != ()


def test_a_bid_has_four_outcomes_on_the_wire(vast, world):
    first, second = list({quote.host.machine_id: quote for quote in world.search()}.values())[:2]
    with pytest.raises(errors.OfferGone, match="too low"):
        vast.create(first.id, replace(SPEC, bid=first.min_bid / 2))
    assert not world.instances

    rental = vast.rental(vast.create(first.id, replace(SPEC, bid=first.min_bid)))
    assert (rental.is_bid, rental.price.gpu_per_hour) == (True, first.min_bid)
    with pytest.raises(errors.VastError, match="GPU conflict"):
        vast.create(first.id, replace(SPEC, bid=first.min_bid * 2))

    url, headers = f"{adapter.VAST_ORIGIN}/api/v0", {"Authorization": "Bearer key"}
    careless = {"image": "prover:1", "price": second.min_bid / 2}
    answer = adapter.session().put(f"{url}/asks/{second.id}/", json=careless, headers=headers).json()
    row = adapter.session().get(f"{url}/instances/{answer['new_contract']}/", headers=headers).json()["instances"]
    assert (answer["success"], row["actual_status"], row["cur_state"]) == (False, "loading", "stopped")
    assert vast.rental(row["id"]).status is RentalStatus.STOPPED
