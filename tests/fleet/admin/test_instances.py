import pytest

from fleet.admin import base
from fleet.links import operation_url
from fleet.models import Action, Instance, LogLine, Machine
from fleet.sandbox.faults import ApiFault
from tests.fixtures.pages import press, text_of

LIST = "/admin/fleet/instance/"


def step_url(name, *instances):
    return operation_url(name, instance=[instance.instance_id for instance in instances])


def phase_of(instance):
    return Instance.objects.get(pk=instance.pk).phase


def test_the_list_starts_with_live_instances_but_a_search_finds_past_ones(yard, as_operator):
    past, live = yard.worker(), yard.worker()
    press(as_operator, step_url("release", past))
    press(as_operator, step_url("destroy", past))

    def listed(query):
        return list(as_operator.get(LIST + query).context["cl"].result_list)

    assert listed("") == [live]
    assert listed(f"?q={past.instance_id}") == listed("?phase=gone") == [past]
    assert listed("?phase=all") == [live, past]
    assert listed(f"?q={'9' * 30}") == []


def test_a_search_of_a_long_history_still_finds_live_instances_and_any_id(yard, as_viewer, monkeypatch):
    monkeypatch.setattr(base, "ROWS_SEARCHED_FIRST", 1)
    past, live, latest = (yard.rent().instance for _ in range(3))
    Instance.objects.exclude(pk=live.pk).update(phase="gone")
    Instance.objects.update(location="Oslo")

    def listed(**query):
        return list(as_viewer.get(LIST, query).context["cl"].result_list)

    assert listed(q="oslo") == [latest, live]
    assert listed(q="oslo", everywhere=1) == [latest, live, past]
    assert past in listed(q=past.instance_id) and past in listed(q=past.machine_id)


def test_a_number_that_is_no_instances_id_is_looked_for_in_the_text(yard, as_viewer):
    first, second = (yard.rent().instance for _ in range(2))
    Instance.objects.update(gpu_name="RTX 4090", location=f"Rack {first.instance_id}")

    def listed(number):
        return list(as_viewer.get(LIST, {"q": number}).context["cl"].result_list)

    assert listed(4090) == [second, first]
    assert listed(first.instance_id) == [first]


def test_the_page_tells_the_timeline_the_findings_and_how_to_get_in(yard, as_viewer):
    instance = yard.worker()
    LogLine.objects.create(instance=instance, at=yard.clock.now(), text="parameters fetched")
    yard.wait(20)
    page = text_of(as_viewer.get(f"{LIST}{instance.pk}/change/"))
    assert "working for 20 min" in page
    assert "The automatic checks find no fault." in page
    assert "parameters fetched" in page
    assert instance.ssh_command.startswith("ssh -p") and instance.ssh_command in page
    assert "Release" not in page


@pytest.mark.parametrize(
    ("steps", "consequence", "phase"),
    [
        (["release"], "up to 30 minutes for the jobs in hand", "draining"),
        (["release", "resume"], "takes work again", "working"),
        (["release", "destroy"], "the jobs in hand are interrupted", "gone"),
        (["stop"], "Its disk goes on billing", "stopped"),
        (["stop", "start"], "bills in full again", "loading"),
    ],
)
def test_a_step_states_its_consequence_and_waits_for_confirmation(yard, as_operator, steps, consequence, phase):
    instance = yard.worker()
    for step in steps[:-1]:
        press(as_operator, step_url(step, instance))
    before = phase_of(instance)
    assert consequence in text_of(as_operator.get(step_url(steps[-1], instance)))
    assert phase_of(instance) == before

    press(as_operator, step_url(steps[-1], instance), reason="testing")
    assert phase_of(instance) == phase
    assert Action.objects.values_list("kind", "author", "reason")[0] == (steps[-1], "operator", "testing")


def test_a_bulk_release_leaves_other_peoples_instances_alone(yard, as_operator):
    ours = [yard.worker(), yard.worker()]
    yard.world.rent_by_hand("theirs")
    yard.wait(1)
    everything = list(Instance.objects.values_list("pk", flat=True))
    asked = as_operator.post(LIST, {"action": "release", "_selected_action": everything})
    assert "Release: 2 selected" in text_of(as_operator.get(asked.url))
    press(as_operator, asked.url)
    assert set(Instance.objects.filter(phase="draining")) == set(ours)


@pytest.mark.parametrize("ids", ["", "x,-1", "9" * 30])
def test_a_step_on_nothing_says_so(yard, as_operator, ids):
    assert "There is no instance" in press(as_operator, f"/admin/do/release/?instance={ids}")


def test_adoption_suggests_names_and_keeps_the_form_when_one_is_taken(yard, as_operator):
    yard.world.rent_by_hand("prover-a", name="prover-a")
    yard.world.rent_by_hand("unlabelled", name="prover-b")
    yard.wait(120, every=60)
    first, second = (Instance.objects.get(vast_label=label) for label in ("prover-a", "unlabelled"))
    url = step_url("adopt", first, second)
    page = text_of(as_operator.get(url))
    assert "is taken to be prover-a" in page and "have no instance: prover-a, prover-b" in page

    assert "already mapped to the worker prover-a" in press(as_operator, url, worker_0="prover-a", worker_1="prover-a")
    press(as_operator, url, worker_0="prover-c", worker_1="prover-b")
    assert dict(Instance.objects.filter(owner="adopted").values_list("pk", "name")) == {
        first.pk: "prover-c",
        second.pk: "prover-b",
    }


def test_a_machine_is_banned_through_its_instance_and_freed_on_its_own_page(yard, as_operator):
    instance = yard.rent().instance
    machine_url = f"/admin/fleet/machine/{instance.machine_id}/"
    assert str(instance) in text_of(as_operator.get(f"{machine_url}change/"))

    asked = as_operator.post(LIST, {"action": "ban", "_selected_action": [instance.pk]})
    press(as_operator, asked.url, reason="Noisy.")
    assert "Banned for good: Banned by operator. Noisy." in text_of(as_operator.get(f"{machine_url}change/"))
    assert as_operator.get("/admin/fleet/machine/?only=banned").context["cl"].result_count == 1
    press(as_operator, operation_url("unban", machine_id=instance.machine_id))
    assert Machine.objects.get(id=instance.machine_id).ban is None


def test_vast_logs_are_fetched_on_request_and_a_failure_is_shown(yard, as_operator):
    instance = yard.worker()
    yard.world.instances[instance.instance_id].planted_log = ["CUDA error: out of memory"]
    url = f"{LIST}{instance.pk}/vast-logs/"
    assert "CUDA error: out of memory" in text_of(as_operator.get(url))
    yard.world.inject(ApiFault.KEY_REVOKED)
    assert "key" in as_operator.get(url).context["error"]
