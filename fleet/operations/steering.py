"""Operations on Policy, rules and alerts."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from pydantic import ConfigDict, Field, PrivateAttr

from fleet import alerts, clock, pools, signals, store
from fleet.account import timers
from fleet.alerts import delivery
from fleet.controls import effects, policy, rule_input, rule_problems, rules
from fleet.controls.validation import InvalidValues
from fleet.core.guard import allowance
from fleet.core.values.policy import Mode, RuleKind
from fleet.core.values.steps import ActorKind
from fleet.errors import FleetError, NotFound, Refused
from fleet.ledger import changes
from fleet.ledger.actors import Actor
from fleet.models import Alert, Approval, Change, Instance, Policy, Rule
from fleet.models.policy import POOL_FIELDS, SECRET_FIELDS, WORKER_FIELDS
from fleet.operations.base import Id, Operation, Outcome
from fleet.text import times
from fleet.workers import flaws

LIMITS = ("max_instances", "max_usd_per_hour", "max_usd_per_day", "max_usd_per_month", "max_offer_usd_per_hour")
LONGEST_SNOOZE = timedelta(days=7)


class SetPolicy(Operation):
    """Sets any of Policy's fields, all or none. Each field is an argument."""

    model_config = ConfigDict(extra="allow")

    name = "set_policy"
    role = "admin"
    button = "Change Policy"
    inverse_role = "admin"

    _seen: dict[str, Any] = PrivateAttr(default_factory=dict)

    @classmethod
    def over(cls, seen: Policy, values: Mapping[str, Any]) -> "SetPolicy":
        """One that does nothing if any of these fields no longer is as in `seen`."""
        operation = cls(**values)
        operation._seen = {name: getattr(seen, name) for name in values}
        return operation

    @property
    def values(self) -> dict[str, Any]:
        return dict(self.model_extra or {})

    def is_for_one_pool(self) -> bool:
        return not POOL_FIELDS.isdisjoint(self.values)

    def _check_owner(self) -> None:
        if pools.current() != pools.DEFAULT:
            policy.check_are_the_pools(self.values, pools.current())

    def title(self) -> str:
        before = self.basis()
        parts = [f"{name} from {before[name] or 'empty'} to {value or 'empty'}" for name, value in self.shown().items()]
        return f"Change Policy's {', and '.join(parts)}"

    def describe(self) -> str:
        self._check_owner()
        if not self.values:
            raise FleetError("Name a field of Policy and its value, like max_usd_per_day=100.")
        if self.shown() == self.basis() and self.values.keys().isdisjoint(SECRET_FIELDS):
            raise FleetError(" ".join(f"{name} is already {value or 'empty'}." for name, value in self.basis().items()))
        tried = Policy.current()
        policy.assign(tried, self.values)
        return f"It applies at once. {_consequences(self.values, tried)}".strip()

    def shown(self) -> dict[str, str]:
        """The values as Policy would hold them."""
        tried = Policy.current()
        policy.assign(tried, self.values)
        return {name: policy.shown(name, getattr(tried, name)) for name in self.values}

    def questions(self) -> list[str]:
        self._check_owner()
        return list(policy.doubts(self.values).values())

    def basis(self) -> dict[str, str]:
        current = policy.describe(Policy.current())
        return {name: current.get(name, "") for name in self.values}

    def run(self, actor: Actor) -> Outcome:
        self._check_owner()
        change = policy.change(self.values, actor, seen=self._seen)
        if change is None:
            return Outcome("Policy already says that, so nothing was changed.")
        after = Policy.current()
        consequences = _consequences(change.changes, after)
        if _ends_the_timers(change.changes, after):
            consequences += f" {timers.left_to_remove()}"
        return Outcome(f"Saved. {change}.", consequences, row=change)

    @classmethod
    def inverse(cls, change: Change) -> Operation | None:
        before = change.details.get("before", {})
        if not before or not before.keys().isdisjoint(SECRET_FIELDS):
            return None  # the log doesn't hold a secret's earlier value
        return SetPolicy(**before)


def _ends_the_timers(fields: dict[str, Any], after: Policy) -> bool:
    return "max_unattended_hours" in fields and after.max_unattended_hours is None


def _consequences(fields: dict[str, Any], after: Policy) -> str:
    sentences = []
    if not fields.keys().isdisjoint(WORKER_FIELDS) and Instance.objects.live().managed().in_pool().exists():
        sentences.append("Running workers keep their old settings until you start a rollout.")
    if "preset" in fields and after.preset and after.start_script:
        sentences.append("Your own start_script runs in place of the preset's. Clear it to use the preset's.")
    if not fields.keys().isdisjoint((*WORKER_FIELDS, "image_variables")):
        bound = allowance.by_settings(replace(store.load(), policy=after.values, worker_flaws=flaws.of(after)))
        if bound:
            sentences.append(bound.refusal)
    if _ends_the_timers(fields, after):
        sentences.append("Without timers, the workers go on billing if this server dies.")
    if (
        after.mode == Mode.OBSERVE
        and not fields.keys().isdisjoint(LIMITS)
        and Instance.objects.live().managed().exists()
    ):
        sentences.append("In observe mode a fleet that is over a limit gets an alert, and nothing is released.")
    if "use_bids" in fields:
        sentences.append(policy.bid_warning(after))
    return " ".join(sentences).strip()


class AddRule(Operation):
    """Adds a standing rule. Its terms, like instances or ends_at, are further arguments."""

    model_config = ConfigDict(extra="allow")

    name = "add_rule"
    button = "Add rule"
    inverse_role = "operator"

    kind: str = Field(description=", ".join(RuleKind))

    def title(self) -> str:
        return f"Add the rule: {self._completed()}"

    def describe(self) -> str:
        rule = self._completed()
        return f"It applies {rule.period}. {effects.describe(rule)}".strip()

    def run(self, actor: Actor) -> Outcome:
        with self._naming_every_problem():
            rule = rules.add(self._unsaved(), actor)
        changes.record_repeat(actor, f"rule {rule.id}")
        return Outcome(
            f"Rule {rule.id} {rules.state(rule)}: {rule}. {rule.effect}".strip(), row=rule, refs=rules.refs(rule)
        )

    @classmethod
    def inverse(cls, change: Change) -> Operation:
        return EndRule(rule_id=change.details["rule_id"])

    def is_open_to_model(self) -> bool:
        return True  # most of its rules become drafts, which wait for a click

    def _unsaved(self) -> Rule:
        return rule_input.unsaved(self.kind, self._terms())

    def _terms(self) -> dict[str, Any]:
        return {**(self.model_extra or {}), "reason": self.reason}

    @contextmanager
    def _naming_every_problem(self) -> Iterator[None]:
        try:
            yield
        except InvalidValues as error:
            raise InvalidValues({**error.problems, **rule_problems.of(self.kind, self._terms())}) from None

    def _completed(self) -> Rule:
        with self._naming_every_problem():
            rule = self._unsaved()
            rules.complete(rule)
        return rule


class EndRule(Operation):
    """Ends a rule."""

    name = "end_rule"
    button = "End the rule"
    danger = True
    inverse_role = "operator"

    rule_id: Id

    def title(self) -> str:
        return f"End rule {self.rule_id}"

    def describe(self) -> str:
        return f"This rule stops applying at once, and stays in the list: {rules.standing(self.rule_id)}."

    def run(self, actor: Actor) -> Outcome:
        rule = rules.end(self.rule_id, actor, actor.reason)
        fate = "has ended" if rule.status == Rule.Status.ENDED else "stays until an operator confirms its end"
        return Outcome(f"Rule {rule.id} ({rule}) {fate}.", row=rule, refs=rules.refs(rule))

    @classmethod
    def inverse(cls, change: Change) -> Operation | None:
        drafts = Approval.objects.filter(kind=Approval.Kind.RULE, subject_id=change.details.get("rule_id"))
        if change.actor == ActorKind.PERSON and drafts.exclude(status=Approval.Status.ACCEPTED).exists():
            return None  # a person's rule applies at once, and nobody had agreed to this one
        terms = change.details.get("terms")
        return AddRule(**terms) if terms else None

    def is_open_to_model(self) -> bool:
        return True  # the end of a person's rule waits for a click


class OnAlert(Operation):
    alert_id: Id

    def title(self) -> str:
        return f"{self.button} alert {self.alert_id}"

    @property
    def row(self) -> Alert:
        alert = Alert.objects.filter(id=self.alert_id).first()
        if alert is None:
            raise NotFound(f"There is no alert {self.alert_id}.")
        return alert


class Acknowledge(OnAlert):
    """Stops an alert's reminders. It stays open for as long as its cause does."""

    name = "acknowledge"
    button = "Acknowledge"

    def describe(self) -> str:
        return f"Nobody is reminded of this alert again, unless it gets worse: {self.row}."

    def run(self, actor: Actor) -> Outcome:
        with store.locked():
            alert = self.row
            text = f"{alert}: acknowledged."
            if alert.acknowledged_at is None:
                alerts.acknowledge(alert, actor.title)
                changes.record(actor, self.name, f"alert {alert.id}", text)
        return Outcome(text, row=alert)


class SendTestAlert(Operation):
    """Sends a test message to each alert channel."""

    name = "test_alerts"
    button = "Send a test"

    def describe(self) -> str:
        self._check_there_is_an_address()
        return f"A test message goes to each address in ALERT_URLS. There are {len(settings.ALERT_URLS)}."

    def run(self, actor: Actor) -> Outcome:
        self._check_there_is_an_address()
        problems = delivery.check_addresses(test_from=actor.title)
        alerts.tell(signals.alerts_tested, SendTestAlert, problems=problems)
        if problems:
            raise Refused(" ".join([*problems, "Check ALERT_URLS."]))
        return Outcome("The test reached each address.")

    def _check_there_is_an_address(self) -> None:
        if not settings.ALERT_URLS:
            raise FleetError("ALERT_URLS isn't set, so alerts show on the site only, and there is nothing to test.")


class Snooze(OnAlert):
    """Silences an open alert for a while. If it is still open then, it is sent again."""

    name = "snooze"
    button = "Snooze"
    inverse_role = "operator"

    ends_at: str = Field(default="2h", title="Until", description="Like 2h, 08:00 or friday 09:00. Now ends a snooze.")

    @classmethod
    def form_defaults(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return super().form_defaults(given) | {"ends_at": cls.model_fields["ends_at"].default}

    def describe(self) -> str:
        return f"This alert isn't sent again before {_local(self._end())}, unless it gets worse: {self._open()}."

    def run(self, actor: Actor) -> Outcome:
        end = self._end()
        with store.locked():
            alert = self._open()
            alerts.snooze(alert, end)
            text = f"{alert}: snoozed until {_local(end)}."
            changes.record(actor, self.name, f"alert {alert.id}", text, alert_id=alert.id)
        return Outcome(text, row=alert)

    @classmethod
    def inverse(cls, change: Change) -> Operation:
        return Snooze(alert_id=change.details["alert_id"], ends_at="now")

    def _open(self) -> Alert:
        alert = self.row
        if alert.resolved_at:
            raise FleetError(f"Alert {alert.id} is already resolved.")
        return alert

    def _end(self) -> datetime:
        now = clock.now()
        try:
            end = times.moment(self.ends_at, Policy.current().time_zone, now)
        except FleetError as error:
            raise InvalidValues({"ends_at": str(error)}) from None
        if not now <= end <= now + LONGEST_SNOOZE:
            raise InvalidValues({"ends_at": f"Give a time in the next {LONGEST_SNOOZE.days} days."})
        return end


def _local(at: datetime) -> str:
    return times.written(at, Policy.current().time_zone)
