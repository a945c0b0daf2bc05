"""Several pools, as people, programs and the model meet them."""

import json
import re
from datetime import timedelta

import pytest

from agent import tools
from agent.memory import prompt
from agent.models import Run, WakeUp
from agent.run import review, service
from agent.triggers import feedback, wakeups
from conversation.tokens import estimate
from fleet.models import Instance, Policy, Pool, Rule, Sample
from fleetwarden import doctor
from fleetwarden.access import tokens
from fleetwarden.serving import setup
from tests.agent.scripts import accepting, this_run
from tests.fixtures.model import call
from tests.fixtures.pages import press, rows_of, scrape, text_of
from tests.fleet.test_pools import add_jobs, do, two, worker_in  # noqa: F401 (a fixture)


@pytest.fixture
def busy(two):  # noqa: F811
    two.default = worker_in(two, "default")
    two.render = worker_in(two, "render")
    two.wait(30, every=15)
    return two


def test_the_dashboard_has_a_row_for_each_pool_and_the_total(busy, as_admin):
    rows = re.findall(r"(default|render|Total) .*?\$", text_of(as_admin.get("/admin/")).partition("Reserve")[2])

    assert rows[:3] == ["default", "render", "Total"]
    assert "Queue of render" in text_of(as_admin.get("/pools/render/admin/"))
    assert re.search(r"By pool .* render \$", text_of(as_admin.get("/admin/costs/")))
    assert as_admin.get("/pools/nope/admin/").status_code == 404


def test_every_page_opens_in_a_pool_and_its_links_stay_there(busy, as_admin):
    menu = as_admin.get("/pools/render/admin/").context["menu"]

    for entry in (entry for part in menu.values() for entry in part):
        assert entry.url.startswith("/pools/render/")
        assert as_admin.get(entry.url).status_code == 200, entry.url
    assert as_admin.get("/admin/").context["menu"][""][0].url == "/admin/"


def test_a_stranger_doesnt_learn_which_pools_there_are(busy, client):
    assert [client.get(f"/pools/{name}/admin/").status_code for name in ("render", "nope")] == [302, 302]


def test_lists_cover_the_account_or_the_chosen_pool(busy, as_admin):
    def listed(root):
        return [row.pool for row in as_admin.get(f"{root}/admin/fleet/instance/").context["cl"].result_list]

    assert (listed(""), listed("/pools/render")) == (["render", "default"], ["render"])
    assert as_admin.get(f"/admin/fleet/instance/{busy.render.pk}/change/").url.startswith("/pools/render/")
    assert [row["pool"] for row in rows_of(as_admin.get("/admin/fleet/action/export/"))] == ["render", "default"]


def test_a_pools_policy_page_changes_that_pool_alone(busy, as_admin):
    url = "/pools/render/admin/fleet/policy/"
    form = as_admin.get(url).context["form"]
    shown = {field.name: field.value() for field in form if field.value() not in (None, False) or field.value() == 0}
    shown = {name: value for name, value in shown.items() if value is not False}
    posted = shown | {f"initial-{name}": value for name, value in shown.items()}

    assert "max_usd_per_day" not in form.fields
    assert "Saved. Pool render: priority: 0 → 3." in press(as_admin, url, **posted | {"priority": 3})
    assert [each.priority for each in Policy.of_each_pool()] == [0, 3]


def test_a_pool_is_added_on_the_site(yard, as_admin):
    assert "Added the pool render" in press(as_admin, "/admin/do/add_pool/", pool="render", image="render:2")


def test_a_lone_pool_shows_nowhere(yard, as_admin, api):
    yard.worker()

    for path in ("", "fleet/instance/", "fleet/policy/", "fleet/action/", "fleet/offer/", "costs/"):
        assert "pool" not in text_of(as_admin.get(f"/admin/{path}")).lower()
    for path in ("/status", "/policy", "/instances", "/actions", "/costs", "/tables/instances"):
        assert "pool" not in json.dumps(api.get(path))
    assert "pool" not in api.client.get("/metrics").text
    assert "pool" not in prompt.system() + json.dumps(tools.schemas())


def test_the_api(busy, program_as):
    api = program_as("admin")

    assert api.post("/pools", {"name": "third", "max_wait_minutes": "5"}, 201)["policy"]["max_wait_minutes"] == 5
    assert api.patch("/pools/third", {"priority": 2})["status"]["priority"] == 2
    assert [row["name"] for row in api.get("/pools")] == ["default", "render", "third"]
    assert api.get("/policy?pool=render")["image"] == "render:2"
    assert [row["pool"] for row in api.items("/instances")] == ["render", "default"]
    assert [row["pool"] for row in api.items("/instances?pool=render")] == ["render"]
    assert api.post("/rules", {"kind": "cap", "instances": 1, "pool": "render"}, 201)["pool"] == "render"
    assert api.get("/status?pool=render")["pool"] == "render"
    costs = api.get("/costs")
    assert {each["pool"]: each["usd"] for each in costs["pools"]}["render"] == api.get("/costs?pool=render")["total"][
        "usd"
    ]
    assert "Did you mean render" in api.get("/status?pool=rendr", 404)["error"]
    assert "cap rule" in api.patch("/pools/render", {"max_usd_per_day": 1}, 422)["error"]
    assert program_as("operator").post("/pools", {"name": "fourth"}, 403)


@pytest.mark.parametrize("path", ["/drain-all", "/pause", "/operations/drain_all"])
def test_what_acts_on_all_pools_is_refused_for_one(busy, program_as, path):
    assert "acts on all pools" in program_as("admin").post(f"{path}?pool=render", {}, 422)["error"]
    assert Policy.current().mode == "auto"


def test_metrics_of_a_queue_name_its_pool(busy, api):
    add_jobs(busy, "render", 500)
    busy.wait(1)

    metrics = scrape(api)

    assert metrics["queue_jobs:render:pending"] > 400 > metrics["queue_jobs:default:pending"]
    assert metrics["spend_usd:day"] == pytest.approx(
        sum(metrics[f"pool_spend_usd:day:{name}"] for name in Pool.names())
    )


def test_doctor_checks_each_pools_queue_and_worker(busy, settings):
    settings.POOL_QUEUES = {"DEMAND_URL_RENDER": "no queue at all"}

    findings = dict(doctor.examine(send_alert=False))

    assert findings["Demand"].grade == findings["Worker (render)"].grade == doctor.Grade.OK
    assert "DEMAND_URL_RENDER" in findings["Demand (render)"].text
    assert "Model (render)" not in findings


def test_one_run_shows_and_applies_every_pools_plan(two, model):  # noqa: F811
    add_jobs(two, "default", 200)
    add_jobs(two, "render", 200)
    model.script = accepting

    run = service.run_agent()

    opening = this_run(model.requests[0])[0]
    assert run.ending == Run.Ending.APPLIED
    assert "Pool render: 200 pending" in opening
    assert " in pool render: " in opening
    assert set(Instance.objects.values_list("pool", flat=True)) == {"default", "render"}


def test_the_model_compares_pools_and_drafts_a_cap_for_one(busy, model):
    model.script = [
        call("query", table="costs", group_by="pool"),
        call("set_rule", kind="floor", instances=1, reason="Asked."),
        call("set_rule", kind="cap", usd_per_day=40, pool="render", reason="Asked."),
        call("launch_instance", offer_id=1, reason="Asked."),
        call("what_if", policy="max_wait_minutes=30", pool="render", hours=2),
        "Done.",
    ]
    feedback.send("Which pool costs most? And give renders at most $40 a day.", "ann")

    service.run_agent()

    costs, floor, _, launch, simulated = this_run(model.requests[-1])[1]
    assert "render" in costs
    assert "default" in costs
    assert "Say which pool" in floor
    assert "Say which pool" in launch
    assert "The other pools are taken to go on" in simulated
    assert list(Rule.objects.values_list("pool", "usd_per_day", "status")) == [("render", 40, "draft")]


def test_ten_pools_fit_the_prompts_budget(yard):
    def size(several):
        schemas = [spec.bound(None, several_pools=several).schema() for spec in tools.SPECS]
        return estimate(prompt.system()) + len(json.dumps(schemas)) / 3.3

    for number in range(60):
        do("add_rule", kind="avoid", machine_id=number + 1, reason="It failed twice in one week, and lost jobs.")
    alone = size(several=False)
    for number in range(9):
        do("add_pool", pool=f"renders-{number}")

    assert size(several=True) <= alone + 30  # a rule's line fits or doesn't


def test_a_wake_up_watches_its_own_pools_queue(two):  # noqa: F811
    for name in ("default", "render"):
        do("add_wake_up", when="pending > 100", about="A batch.", pool=name)
    add_jobs(two, "render", 200)

    for _ in range(2):
        two.wait(1)
        wakeups.check()

    assert dict(WakeUp.objects.values_list("pool", "status")) == {"default": "active", "render": "done"}


def test_an_assistant_is_offered_the_pool_only_when_there_are_several(yard, client):
    token = tokens.create("helper", "operator", "ann", for_assistant=True)

    def ask(method, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return client.post("/mcp", body, "application/json", headers={"Authorization": f"Bearer {token}"}).text

    assert "pool" not in ask("tools/list")
    do("add_pool", pool="render")
    assert '"pool"' in ask("tools/list")
    assert "about pool render" in ask("tools/call", name="get_demand", arguments={"pool": "render"})


def test_the_sandbox_starts_with_two_pools_that_both_have_work(db, clock):
    setup.add_second_pool()
    setup.add_second_pool()  # at the next start

    setup.simulate(timedelta(minutes=45))

    assert set(Sample.of_all_pools.filter(pending__gt=0).values_list("pool", flat=True)) == {"default", "render"}


def test_the_costs_of_each_pool_can_be_downloaded(busy, as_admin):
    assert "csv=pools" in as_admin.get("/admin/costs/").text
    rows = rows_of(as_admin.get("/admin/costs/?csv=pools"))
    total = sum(float(row["total"]) for row in rows_of(as_admin.get("/admin/costs/?csv=days")))

    assert {row["pool"] for row in rows if float(row["total"])} == {"default", "render"}
    assert sum(float(row["total"]) for row in rows) == pytest.approx(total, abs=1e-5)


def test_the_daily_review_examines_every_pool(busy):
    do("set_policy", pool="render", gpu_names="L40S")

    findings = "\n".join(review.agenda())

    assert "Pool render: With gpu_names=empty" in findings and "Pool default: With gpu_names" not in findings
    assert "Pool render: We rent the" in findings and "Pool default: We rent the" in findings
