"""Diagnosing one instance in a thread of its own, so that its logs never enter the main window."""

from collections.abc import Sequence

from django.conf import settings

from agent.diagnosis.examination import Examination
from agent.llm.client import ChatModel, configured_model
from agent.llm.loop import Limits, Loop, Outcome
from agent.memory import prompt
from agent.models import RequestedDiagnosis
from agent.triggers.queueing import RUN_LEASE_DURATION, queue_task
from conversation import threads
from conversation.models import Kind, Speaker, Thread
from fleet import clock, pools, store
from fleet.core.watch import findings
from fleet.errors import FleetError
from fleet.models import Instance, Policy
from fleet.store import leases
from fleet.text.redaction import redact

LEASE = "diagnosis"
LEASE_DURATION = RUN_LEASE_DURATION
SECONDS = settings.LLM_RUN_SECONDS * 2 / 3
STEPS = 7


def rule_findings(instance: Instance) -> tuple[str, ...]:
    """The verdict, the evidence and any advice, with no model. Raises FleetError."""
    if instance.owner == Instance.Owner.FOREIGN:
        raise FleetError(f"{instance} was neither rented nor adopted here, so Fleetwarden leaves it alone.")
    with pools.use(instance.pool):
        return findings.findings(store.load(also_machines=[instance.machine_id]), instance.worker, clock.now())


def request(instance: Instance, by: str) -> Thread:
    """For the Diagnose button. The thread holds the rules' findings at once, and a model's verdict when it comes."""
    thread = begin(instance, f"{by} asked for a diagnosis.")
    if configured_model():
        queue_task("agent.tasks.diagnose", thread.id)
    else:
        _note(thread, "No model is set, so only the automatic checks have looked at this instance.")
    return thread


def answer(thread: Thread) -> None:
    """The model's part of a request. One at a time, so that diagnoses can't take every worker from the watch."""
    Policy.learn_secrets()
    with leases.held(LEASE, LEASE_DURATION) as lease:
        model = configured_model()
        if thread.messages.count() > 1 or not model:
            return  # delivered twice
        if lease is None:
            _note(thread, "The model is busy with another diagnosis. Ask again in a few minutes.")
            return
        used = Outcome()
        try:
            examine(thread, Instance.objects.get(id=thread.refs["instances"][0]), model, SECONDS, used)
        except BaseException:  # the page waits for a last word, also when the task times out
            _note(thread, "The model's diagnosis broke off. The server's log has the cause.")
            raise
        finally:
            RequestedDiagnosis.objects.create(
                thread=thread,
                started_at=thread.created_at,
                prompt_tokens=used.prompt_tokens,
                completion_tokens=used.completion_tokens,
            )


def begin(instance: Instance, question: str, run_id: int | None = None) -> Thread:
    text = "\n".join([question, f"This is what is known about {str(instance).lower()}:", *rule_findings(instance)])
    title = f"Diagnosis of {str(instance).lower()}"
    thread = threads.start_child(title, clock.now(), run_id=run_id, refs={"instances": [instance.id]})
    threads.append(thread, Speaker.PLANNER, Kind.OBSERVATION, redact(text), clock.now())
    return thread


def examine(
    thread: Thread,
    instance: Instance,
    model: ChatModel,
    seconds: float,
    outcome: Outcome,
    *,
    tokens: int = Limits.tokens,
    errors: Sequence[str] = (),
) -> str:
    """Fills `outcome`, and returns the model's verdict without any line of the logs, or ""."""
    with pools.use(instance.pool):
        examination = Examination(instance)
        began = clock.now()
        threads.append(thread, Speaker.PLANNER, Kind.OBSERVATION, redact(examination.evidence(errors)), clock.now())
        waited = (clock.now() - began).total_seconds()
        limits = Limits(Policy.current().context_tokens, steps=STEPS, tokens=tokens, seconds=seconds - waited)
        Loop(thread, model, prompt.read("diagnosis"), examination.tools(), limits, outcome=outcome).run()
    if not outcome.reply:
        _note(thread, f"The model gave no verdict, so there are only the automatic checks to go by. {outcome.detail}")
    return examination.without_logs(outcome.reply)


def _note(thread: Thread, text: str) -> None:
    threads.append(thread, Speaker.SYSTEM, Kind.NOTE, redact(text), clock.now())
