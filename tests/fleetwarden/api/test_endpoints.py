import json
from io import StringIO

from django.core.management import call_command
from django_q.models import OrmQ

from agent.run import service
from fleet.controls import rules
from fleet.core.values.steps import ActorKind
from fleet.ledger.actors import Actor
from fleet.models import Policy, Rule
from fleet.sandbox.faults import ApiFault
from tests.fixtures.model import call

MODEL = Actor(kind=ActorKind.MODEL)


def test_feedback_reaches_the_model_and_its_answer_can_be_read(api, yard, model):
    model.script = [call("remember", text="Fridays are busy."), "Noted."]
    sent = api.post("/conversation/messages", {"text": "Fridays are busy."}, 201)
    assert (sent["author"], sent["read_at"]) == ("operator-bot (API)", None)
    assert api.get("/conversation")["unread_feedback"] == 1
    run = service.run_agent()
    answers = api.items(f"/conversation/messages?after={sent['id']}")
    assert [each["kind"] for each in answers] == ["observation", "tool_call", "tool_result", "reply"]
    assert answers[2]["refs"]["knowledge"] == [api.items("/knowledge")[0]["id"]]
    assert api.items(f"/runs/{run.id}/messages?after=0") == answers
    assert api.items("/conversation/messages?kind=feedback")[0]["read_at"]


def test_a_reset_leaves_the_old_thread_readable(api, clock):
    old = api.post("/conversation/messages", {"text": "Hello"}, 201)["thread_id"]
    new = api.post("/conversation/reset")
    assert [(each["id"], each["active"]) for each in api.items("/threads")] == [(new["id"], True), (old, False)]
    assert [each["text"] for each in api.items(f"/threads/{old}/messages")] == ["Hello"]
    assert "No model" in api.get("/conversation")["unread_reason"]


def test_pages_give_each_row_once_while_new_ones_arrive(api, clock):
    ids = [api.post("/knowledge", {"text": f"Note {n}"}, 201)["id"] for n in range(4)]

    def walk(path):
        while path:
            page = api.get(path)
            yield from (each["id"] for each in page["items"])
            api.post("/knowledge", {"text": "A late one"}, 201)
            path = page["next"]

    assert list(walk("/knowledge?limit=2")) == ids[::-1]
    assert list(walk(f"/knowledge?limit=1&after={ids[0]}&before={ids[3]}")) == ids[1:3]


def test_status_is_what_the_command_prints(api, yard):
    yard.worker()
    call_command("status", "--json", stdout=(printed := StringIO()))
    served, printed = api.get("/status"), json.loads(printed.getvalue())
    assert served.keys() == printed.keys()
    assert (served["spend"], served["capacity"]) == (printed["spend"], printed["capacity"])
    assert served["fleet"]["phases"] == {"working": 1}


def test_unknown_demand_is_null(api, yard):
    yard.world.add_jobs(7)
    yard.wait(1)
    assert api.get("/demand")["queue"]["pending"] == 7
    yard.world.inject(ApiFault.DEMAND_DOWN)
    yard.wait(20)
    demand = api.get("/demand")
    assert (demand["queue"]["pending"], demand["capacity"]["need"], demand["workers"]) == (None, None, None)
    assert [each["pending"] for each in api.items("/demand/samples?after=0&limit=3")] == [0, 7, None]


def test_an_instance_is_found_released_and_later_listed_as_gone(api, yard):
    vast_id = yard.worker().instance_id
    (instance,) = api.items(f"/instances?vast_id={vast_id}")
    assert instance == api.get(f"/instances/{instance['id']}") and instance["usd_per_hour"] > 0
    assert api.get("/demand")["workers"][0]["name"] == instance["worker_name"]
    action = api.post("/actions", {"kind": "release", "instance_id": instance["id"], "reason": "Too dear."}, 201)
    assert (action["actor"], action["reason"]) == ("person", "Too dear.")
    yard.wait(15)
    assert (api.items("/instances"), yard.world.instances) == ([], {})
    assert [each["vast_id"] for each in api.items("/instances?phase=gone")] == [vast_id]
    assert [each["kind"] for each in api.items(f"/actions?instance_id={instance['id']}&after=0")] == [
        *("launch", "release", "destroy")
    ]


def test_a_step_that_the_guard_refuses_is_no_success(api, yard):
    vast_id = yard.world.rent_by_hand("someone else's")
    yard.wait(1)
    refusal = api.post("/actions", {"kind": "destroy", "instance_id": api.items("/instances")[0]["id"]}, 409)
    assert refusal["action"]["status"] == "refused" and refusal["action"]["outcome"] in refusal["error"]
    assert vast_id in yard.world.instances


def test_a_proposal_is_approved_once_or_rejected(api, yard):
    yard.proposals()
    first, second, *_ = api.items("/actions?status=proposed")
    assert first["expires_at"] and first["offer_host"]["gpu_name"]
    approved = api.post(f"/actions/{first['id']}/approve")
    assert (approved["status"], approved["decided_by"], approved["expires_at"]) == ("done", "operator-bot (API)", None)
    assert "isn't waiting" in api.post(f"/actions/{first['id']}/approve", status=409)["error"]
    assert api.post(f"/actions/{second['id']}/reject", {"reason": "One will do."})["outcome"] == "One will do."
    assert len(yard.world.instances) == 1


def test_a_late_approval_rents_nothing(api, yard):
    late, unwanted, *_ = yard.proposals()
    assert api.post(f"/actions/{unwanted.id}/reject")["status"] == "rejected"
    yard.clock.advance(minutes=31)
    assert api.post(f"/actions/{late.id}/approve", status=409)["action"]["status"] == "expired"
    assert not yard.world.instances


def test_an_operator_can_pause_and_drain(api, yard):
    yard.worker()
    assert api.post("/pause")["mode"] == "paused"
    assert "paused" in api.post("/runs", status=409)["error"]
    assert [each["kind"] for each in api.post("/drain-all")["actions"]] == ["release"]


def test_a_run_is_queued_and_can_be_found(api, yard, django_capture_on_commit_callbacks):
    service.run_agent()
    with django_capture_on_commit_callbacks(execute=True):
        after = api.post("/runs", status=202)["after"]
    assert OrmQ.objects.count() == 1 and api.items(f"/runs?after={after}") == []
    yard.world.add_jobs(300, waited_minutes=30)
    run = service.run_agent()
    assert api.items(f"/runs?after={after}") == [api.get(f"/runs/{run.id}")]
    assert api.get(f"/runs/{run.id}")["plan"][0]["kind"] == "launch"


def test_policy_changes_all_or_nothing_and_never_gives_secrets_back(program_as, clock):
    admin = program_as("admin")
    changed = admin.patch("/policy", {"max_usd_per_hour": 7.1, "environment": "KEY=a-long-secret"})
    assert changed["max_usd_per_hour"] == 7.1 and "environment" not in changed
    assert "Did you mean mode?" in admin.patch("/policy", {"max_instances": 2, "mod": "auto"}, 422)["error"]
    assert admin.patch("/policy", changed) == changed
    assert Policy.current().variables == {"KEY": "a-long-secret"}
    (change,) = admin.items("/policy/changes")
    assert {"field": "environment", "before": "", "after": "(hidden)"} in change["changes"]


def test_a_rule_is_written_and_ended(api, clock):
    rule = api.post("/rules", {"kind": "cap", "usd_per_hour": 2.1, "ends_at": "2026-03-03T09:00:00+09:00"}, 201)
    assert (rule["text"], rule["ends_at"]) == ("Stay within $2.10/h", "2026-03-03T00:00:00Z")
    assert api.items("/rules?status=active") == [rule]
    assert api.post(f"/rules/{rule['id']}/end")["status"] == "ended"
    assert "no longer" in api.post(f"/rules/{rule['id']}/end", status=409)["error"]


def test_the_models_wishes_about_rules_are_answered(api, clock):
    wanted, unwanted = (rules.add(Rule(kind="avoid", country=code), MODEL).id for code in ("NO", "SE"))
    assert api.post(f"/rules/{unwanted}/reject")["status"] == "rejected"
    assert api.post(f"/rules/{wanted}/confirm")["status"] == "active"
    rules.end(wanted, MODEL, "No longer needed.")
    api.post(f"/rules/{wanted}/confirm", status=409)  # a repeated call must not end it
    kept = api.post(f"/rules/{wanted}/keep")
    assert (kept["status"], kept["ending_reason"]) == ("active", "")


def test_a_note_is_edited_retired_and_restored(api, clock):
    path = f"/knowledge/{api.post('/knowledge', {'text': 'Old', 'pinned': True}, 201)['id']}"
    note = api.patch(path, {"text": "New", "retired": True})
    assert (note["text"], note["pinned"], note.pop("notice")) == ("New", True, "")
    assert (api.items("/knowledge"), api.items("/knowledge?retired=true")) == ([], [note])
    note = api.patch(path, {"pinned": False, "retired": False})
    assert (note["pinned"], note["retired_at"]) == (False, None)


def test_an_alert_is_acknowledged_and_resolves(api, yard):
    yard.world.inject(ApiFault.DEMAND_DOWN)
    yard.wait(20)
    (alert,) = api.items("/alerts?open=true&kind=demand_unreachable")
    assert api.post(f"/alerts/{alert['id']}/acknowledge")["acknowledged_by"] == "operator-bot (API)"
    yard.world.clear()
    yard.wait(5)
    assert [each["id"] for each in api.items("/alerts?open=false")] == [alert["id"]]
