import pytest
from django.urls import reverse
from django_q.models import OrmQ

from agent import tasks
from agent.memory import knowledge
from agent.models import KnowledgeEntry, Run
from agent.run import service
from agent.triggers import feedback
from conversation.models import Message, Thread
from fleet.links import operation_url
from fleet.models import Instance
from tests.fixtures.model import call, fail
from tests.fixtures.pages import press, text_of


def url(name, *args):
    return reverse(f"admin:{name}", args=args)


@pytest.fixture
def run(yard, model):
    yard.world.add_jobs(300, waited_minutes=30)
    feedback.send("Is <b>this</b> enough?", "ann")
    model.script = [call("apply_plan", reason="Work waits."), "It is now."]
    return service.run_agent()


def test_a_runs_page_has_its_plan_actions_and_messages(as_viewer, run):
    shown = text_of(as_viewer.get(url("agent_run_change", run.pk)))
    for part in (run.plan_reason, "Actions Launch instance", "Is <b>this</b> enough?", "apply_plan", "It is now."):
        assert part in shown


def test_a_runs_page_has_the_providers_error(as_viewer, yard, model):
    model.script = lambda body: fail(401, "No such key.")
    assert "No such key." in text_of(as_viewer.get(url("agent_run_change", service.run_agent(force=True).pk)))


def test_what_the_model_saw_is_what_was_sent(as_viewer, run, model):
    for position, sent in enumerate(model.requests, 1):
        assert as_viewer.get(url("agent_run_request_json", run.pk, position)).json()["messages"] == sent["messages"]
    shown = text_of(as_viewer.get(url("agent_run_requests", run.pk)))
    assert "Request 2 of 2" in shown
    assert all(" ".join(message["content"].split()) in shown for message in model.requests[-1]["messages"])
    assert as_viewer.get(url("agent_run_requests", run.pk, 3)).status_code == 404


def test_a_quiet_run_has_a_page_and_can_be_hidden(as_viewer, yard):
    run = service.run_agent()
    assert "not asked" in text_of(as_viewer.get(url("agent_run_change", run.pk)))
    assert "sent nothing to a model" in text_of(as_viewer.get(url("agent_run_requests", run.pk)))
    assert str(run) in text_of(as_viewer.get(url("agent_run_changelist")))
    assert "Nothing matches" in text_of(as_viewer.get(url("agent_run_changelist"), {"quiet": "hidden"}))


def test_not_even_an_admin_changes_history(as_admin, run):
    for row in (Run.objects.get(), Thread.objects.get(), Message.objects.first()):
        name = f"{row._meta.app_label}_{row._meta.model_name}"
        assert as_admin.get(url(f"{name}_change", row.pk), follow=True).status_code == 200
        for address in (url(f"{name}_add"), url(f"{name}_change", row.pk), url(f"{name}_delete", row.pk)):
            assert as_admin.post(address, {"post": "yes"}).status_code == 403


def test_messages_are_searched_and_filtered(as_viewer, writer):
    asked, answer = writer.feedback("Avoid Norway"), writer.reply("Norway is avoided")
    writer.observe()

    def listed(**query):
        return list(as_viewer.get(url("conversation_message_changelist"), query).context["cl"].result_list)

    assert listed(q="norway") == [answer, asked]
    assert listed(thread=writer.thread.pk, kind__exact="feedback") == [asked]


def test_an_operator_adds_edits_pins_retires_and_restores_a_note(as_operator):
    press(as_operator, operation_url("add_note"), text="Fridays are busy.", pinned="on")
    pk = KnowledgeEntry.objects.get(pinned=True).pk
    assert "in the prompt" in press(
        as_operator,
        operation_url("edit_note", note_id=pk),
        text="Mondays are busy.",
        back=url("agent_knowledgeentry_changelist"),
    )
    assert knowledge.prompt_lines() == [f"Note {pk} (by a person): Mondays are busy."]
    press(
        as_operator,
        as_operator.post(url("agent_knowledgeentry_changelist"), {"action": "pin", "_selected_action": pk}).url,
    )
    as_operator.post(operation_url("edit_note", note_id=pk, retired=True))
    assert knowledge.prompt_lines() == []
    assert "Restore" in text_of(as_operator.get(url("agent_knowledgeentry_change", pk)))
    as_operator.post(operation_url("edit_note", note_id=pk, retired=False))
    assert knowledge.prompt_lines() == [f"Note {pk} (by a person, pinned): Mondays are busy."]


def test_a_long_note_is_refused_and_kept_in_the_form(as_operator):
    shown = press(as_operator, operation_url("add_note"), text="x" * 401)
    assert "this has 401" in shown
    assert "x" * 401 in shown


def test_a_viewer_changes_no_note(as_viewer):
    note = knowledge.add("Fridays are busy.", "ann")
    addresses = [url("agent_knowledgeentry_change", note.pk), operation_url("edit_note", note_id=note.pk)]
    for address in [*addresses, operation_url("add_note")]:
        assert as_viewer.post(address, {"text": "Changed."}).status_code == 403
    as_viewer.post(url("agent_knowledgeentry_changelist"), {"action": "retire", "_selected_action": note.pk})
    assert KnowledgeEntry.objects.current().get().text == note.text


def test_diagnose_gives_the_rules_findings_without_a_model(as_operator, yard):
    shown = press(as_operator, url("agent_instance_diagnose", yard.worker().pk))
    assert "This is what is known about instance" in shown
    assert "only the automatic checks" in shown
    assert "looking into it" not in shown


def test_diagnose_does_not_wait_for_the_model(as_operator, yard, model):
    model.script = ["It is healthy."]
    assert "looking into it" in press(as_operator, url("agent_instance_diagnose", yard.worker().pk))
    assert not model.requests
    tasks.diagnose(*OrmQ.objects.get().args())
    shown = text_of(as_operator.get(reverse("conversation:thread", args=[Thread.objects.get(is_main=False).pk])))
    assert "It is healthy." in shown
    assert "looking into it" not in shown


def test_diagnose_is_for_operators_and_our_own_instances(as_viewer, as_operator, yard):
    yard.world.rent_by_hand()
    yard.wait(1)
    address = url("agent_instance_diagnose", Instance.objects.get().pk)
    assert as_viewer.post(address).status_code == 403
    assert as_operator.post(address).status_code == 302
    assert "neither rented nor adopted" in text_of(as_operator.get(url("conversation_thread_changelist")))
    assert not Thread.objects.filter(is_main=False).exists()
