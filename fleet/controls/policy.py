"""Changing Policy: validated, recorded, and by a person only."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from functools import partial
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.db import models, transaction

from fleet import alerts, clock, pools, signals, store
from fleet.account import connections, gpus, offers, timers
from fleet.controls import plausibility, validation
from fleet.controls.presets import PRESETS as PRESETS
from fleet.core.values.policy import Mode
from fleet.core.values.records import LaunchHealth
from fleet.core.values.words import dollars
from fleet.demand import schemes
from fleet.errors import FleetError
from fleet.ledger import billing, proposals
from fleet.ledger import changes as log
from fleet.ledger.actors import Actor, person
from fleet.models import Change, FleetState, Policy, PolicyChange, Pool, policy_checks
from fleet.models.change import Interface
from fleet.models.policy import (
    ACCOUNT_FIELDS,
    HIDDEN,
    LIMIT_FIELDS,
    POOL_FIELDS,
    SEARCH_FIELDS,
    SECRET_FIELDS,
    SHARING_FIELDS,
    WORKER_FIELDS,
)
from fleet.sandbox import store as sandbox
from fleet.text import assignments, numbers, redaction
from fleet.text.values import did_you_mean, listed, truth

FIELDS = {field.name: field for field in Policy._meta.fields if field.name != "id"}
DOUBTFUL_RISE = 10


def change(
    values: Mapping[str, Any],
    by: str | Actor,
    *,
    pool: str | None = None,
    logged_as: str = "",
    seen: Mapping[str, Any] | None = None,
) -> PolicyChange | None:
    """Takes typed values or their text. Returns None if nothing changed, and raises FleetError.

    A field that each pool has its own of is that of `pool`, or else of the current one.
    `seen` holds values that must still be in force, or else nothing is changed.
    """
    with pools.use(pool and Pool.named(pool)):
        return _change(values, by, logged_as, seen)


def _change(
    values: Mapping[str, Any], by: str | Actor, logged_as: str, seen: Mapping[str, Any] | None
) -> PolicyChange | None:
    # Before the lock, which the watch needs too: this may ask vast.ai, and reads texts of any length.
    checked = Policy.current()
    gpus.known(_new_gpu_names(checked, values))
    assign(checked, values)
    cleaned = {name: getattr(checked, name) for name in values if not _is_hidden(name, values[name])}
    actor = person(by)
    with store.locked() as policy:
        before = {name: getattr(policy, name) for name in FIELDS}
        version = policy.worker_version
        _set_checked(policy, cleaned, seen or {})
        changed = [name for name in FIELDS if getattr(policy, name) != before[name]]
        if "max_usd_per_day" in values and "max_usd_per_day" not in changed and not daily_limit_is_chosen():
            changed.append("max_usd_per_day")  # the default, chosen on purpose
        if policy.mode == Mode.AUTO != before["mode"] and "max_usd_per_day" not in changed:
            _check_daily_limit_is_chosen()
        if not changed:
            _log_restated(values, actor, logged_as)
            return None
        _check_beside_other_pools(policy, changed)
        policy.save()
        redaction.learn(policy.secrets)
        if policy.worker_version != version == store.load().health.proven_version:
            FleetState.change(proven_worker={name: before[name] for name in WORKER_FIELDS})
        if SEARCH_FIELDS.intersection(changed):
            offers.forget()
        if "max_unattended_hours" in changed:
            transaction.on_commit(timers.tend)
        if "download_gb" in changed and policy.pool == pools.DEFAULT:
            transaction.on_commit(partial(sandbox.set_download, policy.download_gb))
        if "mode" in changed and policy.mode != Mode.APPROVE:
            proposals.void(f"The mode is {policy.mode} now.")
        changes = {name: [shown(name, before[name]), shown(name, getattr(policy, name))] for name in changed}
        pool = policy.pool if POOL_FIELDS.intersection(changed) and Pool.several() else ""
        record = PolicyChange.objects.create(at=clock.now(), author=actor.title, changes=changes, pool=pool)
        _log(record, actor, logged_as)
        alerts.tell(signals.policy_changed, PolicyChange, change=record)
    return record


def _check_beside_other_pools(policy: Policy, changed: list[str]) -> None:
    if "reserved_share" not in changed and "task_types" not in changed:
        return
    others = [other for other in Policy.of_each_pool() if other.pool != policy.pool]
    left = 1 - sum(other.reserved_share for other in others)
    if round(policy.reserved_share - left, 9) > 0:
        problem = f"The shares of all pools can add up to 1 at most, and the others leave {left:.3g}."
        raise validation.InvalidValues({"reserved_share": problem})
    if "task_types" in changed:
        connections.check_queue_is_its_own(policy, others)


def check_are_the_pools(names: Iterable[str], pool: str) -> None:
    """Whoever gives one pool a daily limit doesn't mean to change that of all."""
    problem = f"This is the whole account's, so set it without naming a pool. To limit {pool} alone, add a cap rule."
    shared = [name for name in names if name in ACCOUNT_FIELDS]
    if shared:
        raise validation.InvalidValues(dict.fromkeys(shared, problem))


def daily_limit_is_chosen() -> bool:
    """Whether a person has set it. A fleet that has been in auto goes on with the limit that it had."""
    if settings.SANDBOX or Policy.current().mode == Mode.AUTO:
        return True
    was_in_auto = models.Q(changes__mode__0=Mode.AUTO.value) | models.Q(changes__mode__1=Mode.AUTO.value)
    return PolicyChange.objects.filter(models.Q(changes__has_key="max_usd_per_day") | was_in_auto).exists()


def _check_daily_limit_is_chosen() -> None:
    if not daily_limit_is_chosen():
        usd = Policy.current().max_usd_per_day
        problem = f"Choose a daily limit before the switch to auto. Nobody has chosen the present {dollars(usd, 0)}."
        raise validation.InvalidValues({"max_usd_per_day": problem})


def mode_before_pause() -> Mode:
    last = billing.last_mode_change()
    return Mode(last.changes["mode"][0]) if last else Mode.OBSERVE


def _log(record: PolicyChange, actor: Actor, operation: str) -> None:
    if not operation:
        operation = _operation(record.changes)
    before = {name: old for name, (old, _) in record.changes.items()}
    log.record(actor, operation, "policy", f"{record}.", pool=record.pool, before=before)


def _operation(changes: Mapping[str, list[str]]) -> str:
    if changes.keys() != {"mode"}:
        return "set_policy"
    old, new = changes["mode"]
    if new == Mode.PAUSED:
        return "pause"
    return "resume_fleet" if old == Mode.PAUSED else "set_mode"


def _log_restated(values: Mapping[str, Any], actor: Actor, logged_as: str) -> None:
    """Whoever pauses during a timed pause means it to last, so this cancels the inverse of that change."""
    current = Policy.current()
    timed = Change.objects.filter(subject="policy", until__isnull=False)
    before = {
        name: shown(name, getattr(current, name))
        for change in timed
        for name in change.details["before"]
        if name in values and (name in ACCOUNT_FIELDS or (change.pool or pools.DEFAULT) == pools.current())
    }
    if before:
        kept = ", ".join(f"{name} at {value}" for name, value in before.items())
        text = f"Kept {kept}, and cancelled its earlier end."
        log.record(actor, "set_policy", "policy", text, pool=pools.chosen(), before=before)
    elif logged_as in ("pause", "drain_all", "destroy_all") and actor.interface != Interface.AUTOMATIC:
        # An emergency stop of a fleet that is paused already must still call off a resume that was set earlier.
        log.record(actor, "set_policy", "policy", "Kept the fleet paused.", before={"mode": Mode.PAUSED.value})


def _set_checked(policy: Policy, cleaned: Mapping[str, Any], seen: Mapping[str, Any]) -> None:
    for name, value in seen.items():
        if getattr(policy, name) != value:
            raise FleetError(f"Somebody has just changed {name}, so nothing was saved. Look at it, and try again.")
    earlier = policy_checks.conflicts(policy)
    for name, value in cleaned.items():
        setattr(policy, name, value)
    arisen = policy_checks.conflicts(policy).items() - earlier.items()
    if arisen:
        raise validation.InvalidValues(dict(arisen))


def assign(policy: Policy, values: Mapping[str, Any]) -> None:
    """Sets and validates without saving."""
    # An upgrade or a new key can put a stored field at fault. That may stop launches, but never a pause or a cut.
    stored_faults = policy_checks.problems(policy).keys() - policy_checks.conflicts(policy).keys()
    excused = stored_faults - {name for name in values if not _is_hidden(name, values[name])}
    problems = {}
    for name, value in values.items():
        field = _field(name)
        if _is_hidden(name, value):
            if not getattr(policy, name):
                problems[name] = f"{HIDDEN} stands for a value that wasn't shown, and this Policy has none. Give it."
            continue
        try:
            if name == "gpu_names":
                gpus.check(_new_gpu_names(policy, values))
            setattr(policy, name, field.clean(_converted(field, value), policy))
        except ValidationError as error:
            problems[name] = " ".join(error.messages)
        except FleetError as error:
            problems[name] = str(error)
    if problems := validation.problems(policy, excused=excused) | problems:
        raise validation.InvalidValues(problems)


def way_back(health: LaunchHealth) -> dict[str, Any] | None:
    """The worker's last settings that worked, while the present ones haven't."""
    proven: dict[str, Any] | None = FleetState.current().proven_worker
    return (
        proven
        if proven and Policy(**proven).worker_version == health.proven_version != Policy.current().worker_version
        else None
    )


def doubts(values: Mapping[str, Any]) -> dict[str, str]:
    """What to ask a person first, since it may be a slip: a limit removed or raised tenfold, or an odd value."""
    gpus.known(_new_gpu_names(Policy.current(), values))
    before, after, questions = Policy.current(), Policy.current(), {}
    assign(after, values)
    for name in LIMIT_FIELDS:
        old, new, title = getattr(before, name), getattr(after, name), FIELDS[name].verbose_name
        usual = old or FIELDS[name].default  # every number is ten times zero
        if old is not None and new is None:
            questions[name] = f"Remove the {title}? It is {shown(name, old)} now."
        elif old is not None and usual and new >= DOUBTFUL_RISE * usual:
            questions[name] = f"Raise the {title} from {shown(name, old)} to {shown(name, new)}?"
    changed = {name for name in values if getattr(before, name) != getattr(after, name)}
    return {name: doubt for name, doubt in plausibility.doubts(after).items() if name in changed} | questions


def bid_warning(policy: Policy) -> str:
    """While bids are on, with a queue that needs setting up for them. Whether that was done can't be seen from here."""
    how = policy.use_bids and pools.demand_url() and schemes.kind_of(pools.demand_url()).keeping_jobs
    return f"With bids, an eviction kills the job in hand. {how}" if how else ""


def parse(words: Iterable[str]) -> dict[str, str]:
    return assignments.arguments(words)


def describe(policy: Policy) -> dict[str, str]:
    return {name: shown(name, getattr(policy, name)) for name in fields_in_use()}


def fields_in_use() -> list[str]:
    """A lone pool shares with nobody."""
    several = Pool.several()
    return [name for name in FIELDS if several or name not in SHARING_FIELDS]


def shown(name: str, value: Any) -> str:
    if name in SECRET_FIELDS and value:
        return HIDDEN
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, Decimal | float):
        return numbers.written(value)
    if isinstance(value, str) and "\n" in value:  # a list with an entry on each line, which must fit on one
        return ", ".join(listed(value))
    return "" if value is None else str(value)


def _is_hidden(name: str, value: Any) -> bool:
    """What `describe` wrote in a secret's place. Fed back, it keeps the secret."""
    return name in SECRET_FIELDS and isinstance(value, str) and value.strip() == HIDDEN


def _new_gpu_names(policy: Policy, values: Mapping[str, Any]) -> list[str]:
    typed = listed(text) if isinstance(text := values.get("gpu_names"), str) else ()
    return [name for name in typed if name not in listed(policy.gpu_names)]


def _field(name: str) -> "models.Field[Any, Any]":
    if name not in FIELDS:
        raise FleetError(f"Policy has no field {name!r}. {did_you_mean(name, FIELDS)}".strip())
    return FIELDS[name]


def _converted(field: "models.Field[Any, Any]", value: Any) -> Any:
    if value is None and not field.null:
        value = ""
    if isinstance(value, list | dict):
        raise FleetError("Give one text, not a list. Separate several values with commas.")
    if isinstance(value, int | float) and not isinstance(field, models.BooleanField):
        # Through its text, so that 2.5 instances is an error and 0.1 dollars is exact.
        return str(value)
    return _read(field, value.strip()) if isinstance(value, str) else value


def _read(field: "models.Field[Any, Any]", text: str) -> Any:
    if field.choices and field.blank and text.lower() in ("", "none", "any"):
        return ""
    if field.choices:
        allowed = [choice for choice, _ in field.flatchoices]
        if text.lower() not in allowed:
            raise FleetError(f"{text!r} is not one of {', '.join(filter(None, allowed))}.")
        return text.lower()
    if isinstance(field, models.BooleanField):
        return truth(text)
    if field.null and text.lower() in ("", "none", "null"):
        return None
    if isinstance(field, models.IntegerField):
        return numbers.read(text, field.name, places=0)
    if isinstance(field, models.DecimalField | models.FloatField):
        return numbers.read(text, field.name, places=getattr(field, "decimal_places", None))
    return text
