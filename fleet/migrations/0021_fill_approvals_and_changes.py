"""Whatever waits for a click gets its Approval, and what the old tables recorded enters the log of changes."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import islice
from typing import Any

from django.core.management.color import no_style
from django.db import migrations

SENT = ("sending", "doubtful", "done", "failed")
RULE_TERMS = "countries gpu_names machine_ids host_ids country gpu_name machine_id host_id usd_per_hour usd_per_day instances jobs_per_hour jobs vast_id days hours"


def fill(apps: Any, schema_editor: Any) -> None:
    Approval = apps.get_model("fleet", "Approval")
    # These keep their ids, which the API and the conversation's messages know them by.
    Approval.objects.bulk_create(Approval(**fields) for fields in _policy_proposals(apps))
    for statement in schema_editor.connection.ops.sequence_reset_sql(no_style(), [Approval]):
        schema_editor.execute(statement)
    for fields in (*_steps(apps), *_rules(apps), *_note_changes(apps)):
        Approval.objects.create(**fields)
    _link_messages(apps)

    Change = apps.get_model("fleet", "Change")
    history = iter(
        sorted([*_policy_changes(apps), *_actions(apps), *_added_rules(apps)], key=lambda fields: fields["at"])
    )
    while batch := list(islice(history, 2000)):
        Change.objects.bulk_create(Change(**fields) for fields in batch)


def _policy_proposals(apps: Any) -> Iterator[dict[str, Any]]:
    for proposal in apps.get_model("fleet", "PolicyProposal").objects.order_by("id"):
        yield {
            "id": proposal.id,
            "kind": "operation",
            "operation": "set_policy",
            "role": "admin",
            "arguments": {proposal.field: proposal.value},
            "basis": {proposal.field: proposal.old},
            "title": f"Change Policy's {proposal.field} from {proposal.old or 'empty'} to {proposal.value or 'empty'}",
            "effect": "It applies at once.",
            "status": "waiting" if proposal.status == "proposed" else proposal.status,
            "expires_at": proposal.asked_at + timedelta(hours=24),
            "actor": "model",
            **{
                name: getattr(proposal, name)
                for name in ("reason", "warning", "outcome", "asked_at", "author", "decided_by", "message_id")
            },
        }


def _steps(apps: Any) -> Iterator[dict[str, Any]]:
    for action in apps.get_model("fleet", "Action").objects.filter(status="proposed").order_by("id"):
        yield {
            "kind": "step",
            "subject_id": action.id,
            "operation": _operation(action),
            "title": _title(action),
            "effect": f"${action.usd_per_hour or 0:.3f}/h.",
            "asked_at": action.created_at,
            "expires_at": action.created_at + timedelta(minutes=30),
            "author": action.author or action.actor,
            **{name: getattr(action, name) for name in ("reason", "actor", "run_id", "message_id")},
        }


def _rules(apps: Any) -> Iterator[dict[str, Any]]:
    for rule in apps.get_model("fleet", "Rule").objects.filter(status__in=["draft", "active"]).order_by("id"):
        asked = {"subject_id": rule.id, "actor": "model", "expires_at": rule.ends_at}
        if rule.status == "draft":
            yield asked | {
                "kind": "rule",
                "operation": "add_rule",
                "title": f"Rule {rule.id}: {_terms(rule)}",
                "effect": rule.effect,
                "reason": rule.reason,
                "asked_at": rule.created_at,
                "author": rule.author,
                "message_id": rule.message_id,
            }
        if rule.ending_reason:
            yield asked | {
                "kind": "rule_ending",
                "operation": "end_rule",
                "title": f"End rule {rule.id}: {_terms(rule)}",
                "effect": "The rule stays as it is until somebody accepts this.",
                "reason": rule.ending_reason,
                "asked_at": rule.ending_asked_at or rule.created_at,
                "author": "model",
            }


def _note_changes(apps: Any) -> Iterator[dict[str, Any]]:
    for change in apps.get_model("agent", "NoteChange").objects.filter(status="proposed").order_by("id"):
        lines = [f"A person wrote or pinned this note, which says: {change.earlier_text}"]
        if change.text != change.earlier_text:
            lines.append(f"It would say: {change.text}")
        if change.unpins:
            lines.append("It would be unpinned.")
        if change.retires:
            lines.append("It would be retired.")
        yield {
            "kind": "note_change",
            "subject_id": change.id,
            "operation": "edit_note",
            "title": f"Change note {change.note_id}",
            "effect": "\n".join(lines),
            "asked_at": change.created_at,
            "actor": "model",
            "author": "model",
        }


def _link_messages(apps: Any) -> None:
    """A message shows the cards that its refs name."""
    ref_of_kind = {
        "step": "actions",
        "rule": "rules",
        "rule_ending": "rules",
        "note_change": "note_changes",
        "operation": "policy_proposals",
    }
    by_ref: dict[tuple[str, int], list[Any]] = {}
    for approval in apps.get_model("fleet", "Approval").objects.all():
        by_ref.setdefault((ref_of_kind[approval.kind], approval.subject_id or approval.id), []).append(approval)
    messages = apps.get_model("conversation", "Message").objects.filter(
        refs__has_any_keys=list({name for name, _ in by_ref})
    )
    for message in messages.exclude(kind="note", speaker="system").iterator() if by_ref else ():
        named = [
            each
            for name, ids in message.refs.items()
            if name in ref_of_kind.values()
            for pk in ids
            for each in by_ref.get((name, pk), ())
        ]
        ends_rule = message.tool_name in ("end_rule", "undo")
        named = [each for each in named if each.kind != ("rule" if ends_rule else "rule_ending")]
        if named:
            messages.filter(id=message.id).update(refs={**message.refs, "approvals": [each.id for each in named]})


def _policy_changes(apps: Any) -> Iterator[dict[str, Any]]:
    for change in apps.get_model("fleet", "PolicyChange").objects.order_by("id"):
        text = "; ".join(f"{name}: {before} → {after}" for name, (before, after) in change.changes.items())
        yield {
            "at": change.at,
            "operation": "set_policy",
            "subject": "policy",
            "text": f"{text}.",
            "details": {"before": {name: before for name, (before, _) in change.changes.items()}},
            "actor": "person",
            "author": change.author,
            "via": "unknown",
        }


def _actions(apps: Any) -> Iterator[dict[str, Any]]:
    sent = apps.get_model("fleet", "Action").objects.filter(status__in=SENT).exclude(instance=None)
    for action in sent.select_related("instance").defer("offered", "instance__tally").order_by("id").iterator():
        yield {
            "at": action.created_at,
            "operation": _operation(action),
            "subject": f"instance {action.instance.label}",
            "text": f"{_title(action)}.",
            "details": {"label": action.instance.label},
            "actor": "person" if action.decided_by else action.actor,
            "author": action.decided_by or action.author or action.actor,
            "via": "unknown",
            "action_id": action.id,
            **{name: getattr(action, name) for name in ("reason", "run_id", "message_id")},
        }


def _added_rules(apps: Any) -> Iterator[dict[str, Any]]:
    for rule in apps.get_model("fleet", "Rule").objects.filter(status__in=["active", "ended"]).order_by("id"):
        yield {
            "at": rule.created_at,
            "operation": "add_rule",
            "subject": f"rule {rule.id}",
            "text": f"Added rule {rule.id}: {_terms(rule)}.",
            "details": {"rule_id": rule.id},
            "actor": "model" if rule.by_model else "person",
            "author": rule.author,
            "via": "unknown",
            "reason": rule.reason,
        }


def _operation(action: Any) -> str:
    return "rent" if action.kind == "launch" else str(action.kind)


def _title(action: Any) -> str:
    if action.kind == "launch":
        return f"Launch offer {action.offer_id}"
    return f"{action.kind.capitalize()} instance {action.instance.instance_id or action.instance.label}"


def _terms(rule: Any) -> str:
    """As the command `rule add` takes them. A migration can't use the model's own wording, which may change."""
    terms = {name: getattr(rule, name) for name in RULE_TERMS.split() if getattr(rule, name) not in (None, "", [])}
    for many, one in {
        "countries": "country",
        "gpu_names": "gpu_name",
        "machine_ids": "machine_id",
        "host_ids": "host_id",
    }.items():
        if many in terms:
            terms.pop(one, None)
    words = [
        f"{name}={','.join(map(str, value)) if isinstance(value, list) else value}" for name, value in terms.items()
    ]
    return " ".join([rule.kind, *words])


class Migration(migrations.Migration):
    dependencies = [
        ("fleet", "0020_approvals_and_changes"),
        ("agent", "0007_log_readings"),
        ("conversation", "0004_search_tool_names"),
    ]

    operations = [migrations.RunPython(fill, migrations.RunPython.noop)]
