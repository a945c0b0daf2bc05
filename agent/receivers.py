"""What happens to the fleet between runs enters the thread, and what is urgent starts a run."""

from django.dispatch import receiver

from agent.models import Run
from agent.triggers import feedback, news
from agent.triggers.queueing import queue_run
from conversation import threads
from conversation.models import Speaker
from fleet import clock, signals
from fleet.core.values.alert_kinds import Severity
from fleet.models import Action, Alert, Approval, PolicyChange, Rule
from fleet.text import untrusted
from fleet.text.redaction import redact

VALUE_CHARS = 60

HITCHES: dict[str, str] = {
    Action.Status.EXPIRED: "It was not sent:",
    Action.Status.REFUSED: "It was not sent:",
    Action.Status.FAILED: "It failed:",
    Action.Status.DOUBTFUL: "vast.ai hasn't confirmed it yet:",
}


@receiver(signals.alert_raised)
def run_on_critical_alert(alert: Alert, **_: object) -> None:
    if alert.severity == Severity.CRITICAL and alert.kind not in news.OWN_ALERTS:
        queue_run(Run.Trigger.ALERT)


@receiver(signals.proposal_closed)
def note_decision(action: Action, **_: object) -> None:
    """A proposal that merely expires is left to the next observation."""
    if not action.decided_by:
        return
    target = f"offer {action.offer_id}" if action.offer_id else action.target
    what = f"the proposal to {action.kind} {target}"
    if action.status != Action.Status.REJECTED:
        if action.status in HITCHES:
            hitch = f" {HITCHES[action.status]} {action.outcome}"
        else:
            hitch = ""
        _note(f"{action.decided_by} approved {what}.{hitch}", actions=[action.id])
    elif action.outcome:
        # A reason is the operator's own words, and may hold a rule, so the model reads it like any feedback.
        feedback.send(f"I rejected {what}: {action.outcome}", action.decided_by)
    else:
        _note(f"{action.decided_by} rejected {what}, and gave no reason.", actions=[action.id])


@receiver(signals.rule_decided)
def note_rule(rule: Rule, text: str, **_: object) -> None:
    _note(text, rules=[rule.id])


@receiver(signals.policy_changed)
def note_policy(change: PolicyChange, **_: object) -> None:
    changes = (f"{name} from {_value(old)} to {_value(new)}" for name, (old, new) in change.changes.items())
    where = change.pool and f", in pool {change.pool}"
    _note(f"Policy was changed by {change.author}{where}: {'; '.join(changes)}.")


@receiver(signals.approval_decided)
def note_approval(approval: Approval, reason: str, **_: object) -> None:
    """Rules and notes tell of their own decisions, so for those only a reason is news."""
    if reason:
        feedback.send(reason, approval.decided_by, preface=f"I rejected this proposal ({approval}): ")
    elif approval.kind == Approval.Kind.OPERATION:
        if approval.status == Approval.Status.REJECTED:
            verb = "rejected"
        else:
            verb = "accepted"
        _note(f"{approval.decided_by} {verb} this proposal: {approval}. {approval.outcome}".strip())


@receiver(signals.change_ended)
def note_ended_change(text: str, **_: object) -> None:
    _note(text)


def _value(text: str) -> str:
    return untrusted.line(text, VALUE_CHARS) or "empty"


def _note(text: str, **refs: list[int]) -> None:
    threads.post_note(Speaker.SYSTEM, redact(text), clock.now(), refs=refs)
