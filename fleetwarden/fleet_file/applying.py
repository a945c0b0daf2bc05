"""Making the installation match a file, all or nothing. A preview is the same work in a transaction that is undone."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from agent.models import WakeUp
from agent.operations import AddWakeUp, CancelWakeUp
from agent.triggers import occasions, wakeups
from fleet import clock, operations, pools, store
from fleet.account import gpus
from fleet.controls import effects, policy, rule_input, rules
from fleet.controls import pools as pool_controls
from fleet.controls.validation import InvalidValues
from fleet.core.guard import rollout
from fleet.core.values.records import Rollout
from fleet.core.watch import enforce
from fleet.errors import FleetError
from fleet.ledger.actors import Actor, new_request_id
from fleet.models import Change, Policy, Pool, Rule
from fleet.models.change import Interface
from fleet.models.policy import ACCOUNT_FIELDS, SECRET_FIELDS
from fleet.text import assignments
from fleet.text.values import did_you_mean, listed
from fleetwarden.fleet_file.reading import BadFile, Block, FleetFile, Text, Unset

NO_MODE = "The mode isn't kept in a file, so that applying one can't undo an emergency pause. Use `do set_mode`."


@dataclass
class Difference:
    changes: list[str] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)  # about each limit that is removed or raised tenfold
    consequences: list[str] = field(default_factory=list)


def preview(file: FleetFile, actor: Actor) -> Difference:
    """Changes nothing. Raises FleetError, which names the line."""
    work = _Work(file, actor)
    with store.locked():
        work.carry_out()
        if work.difference.changes:
            work.difference.consequences += _consequences()
        transaction.set_rollback(True)
    return work.difference


def apply(file: FleetFile, actor: Actor, shown: Difference) -> None:
    """Does nothing unless it would still do what was shown."""
    work = _Work(file, actor)
    with store.locked():
        work.carry_out()
        if work.difference.changes != shown.changes:
            raise FleetError("Somebody has changed the fleet since that was shown, so nothing was applied. Try again.")


class _Work:
    def __init__(self, file: FleetFile, actor: Actor) -> None:
        self.file = file
        self.actor = replace(actor, via=Interface.FILE, request_id=new_request_id())
        self.difference = Difference()
        self._look_up_gpus()
        self.effects = [_effect_today(block) for block in file.rules]

    def carry_out(self) -> None:
        """Call under the lock."""
        kept_pools = self._set_pools()
        self._set_rules()
        self._set_wake_ups()
        for name in sorted(_pools_made() & set(Pool.names()) - kept_pools):
            try:
                pool_controls.archive(name, self.actor)
            except FleetError as error:
                raise FleetError(f"The file no longer has the pool {name}, which can't be dropped. {error}") from None
            self._note(f"Archive the pool {name}.")

    def _look_up_gpus(self) -> None:
        """That may ask vast.ai, which must not happen under the lock."""
        for block in (self.file.policy, *self.file.pools.values()):
            typed = block.values.get("gpu_names")
            if typed and isinstance(typed, str):
                gpus.known(listed(typed))

    def _note(self, change: str) -> None:
        self.difference.changes.append(change)

    def _set_pools(self) -> set[str]:
        blocks = {pools.DEFAULT: self.file.policy}
        for typed, block in self.file.pools.items():
            name = typed.strip().lower()
            if name in blocks:
                raise BadFile(block.line, f"The pool {name} is already described. `policy` is the pool default.")
            blocks[name] = block
            for misplaced in block.values.keys() & set(ACCOUNT_FIELDS):
                raise BadFile(block.line_of(misplaced), f"{misplaced} is the whole account's. Put it under `policy`.")
        # One pool's larger reserve may fit only once another's has been lowered, so a refusal gets a second try.
        refused = {}
        for name, block in blocks.items():
            try:
                self._set_pool(name, block)
            except BadFile:
                refused[name] = block
        for name, block in refused.items():
            self._set_pool(name, block)
        return set(blocks)

    def _set_pool(self, name: str, block: Block) -> None:
        with _at_lines(block), transaction.atomic():
            lines = []
            if name not in Pool.names():
                pool_controls.add(name, {}, self.actor)
                lines.append(f"Add the pool {name}.")
            with pools.use(name):
                before = Policy.current()
                values = _policy_values(block, before)
                questions = policy.doubts(values).values()
                change = policy.change(values, self.actor)
                where = "" if name == pools.DEFAULT else f"Pool {name}: "
                for changed, (old, new) in change.changes.items() if change else ():
                    lines.append(where + _field_change(changed, old, new, before))
        self.difference.changes += lines
        self.difference.questions += [where + question for question in questions]

    def _set_rules(self) -> None:
        made = _made("add_rule", "rule_id")
        standing = Rule.objects.standing(clock.now())
        wanted = set()
        for block, effect in zip(self.file.rules, self.effects, strict=True):
            typed = _typed(block)
            # By what was typed, or else `ends_at: 2h` would be a new rule at each apply.
            earlier = Rule.objects.filter(
                id__in=[pk for pk, change in made.items() if change.details["typed"] == typed]
            )
            same = standing.filter(id__in=earlier).first() or earlier.filter(ends_at__lte=clock.now()).first()
            if same:
                wanted.add(same.id)
                continue
            with _at_lines(block):
                wanted.add(self._add_rule(typed, effect))
        for rule in standing.filter(id__in=made.keys() - wanted).order_by("id"):
            rules.end(rule.id, self.actor, "The file no longer has it.")
            self._note(f"End rule {rule.id}: {rule}.")

    def _add_rule(self, typed: dict[str, str], effect: str) -> int:
        rule = _unsaved(typed)
        if rule.ends_at and rule.ends_at <= clock.now():
            self.difference.consequences.append(f"This rule is over, so it is left out: {rule}.")
            return 0
        active = set(Rule.objects.filter(status=Rule.Status.ACTIVE).values_list("id", flat=True))
        rule = rules.add(rule, self.actor, effect=effect)
        if rule.id not in active:
            self._mark("add_rule", typed=typed)
            self._note(f"Add the rule: {rule}.")
            self.difference.consequences.append(effect)
        return rule.id

    def _set_wake_ups(self) -> None:
        made = _made("add_wake_up", "wake_up_id")
        wanted = set()
        for block in self.file.wake_ups:
            typed = _typed(block)
            earlier = [pk for pk, change in made.items() if change.details["typed"] == typed]
            # One that has had its one time is not set again.
            same = WakeUp.objects.filter(id__in=earlier).exclude(status=WakeUp.Status.CANCELLED).first()
            if same:
                wanted.add(same.id)
                continue
            with _at_lines(block):
                wanted.add(self._add_wake_up(typed))
        for wake_up in WakeUp.objects.active().filter(id__in=made.keys() - wanted).order_by("id"):
            operations.perform(CancelWakeUp(wake_up_id=wake_up.id), self.actor)
            self._note(f"Cancel {str(wake_up).lower()}, {wake_up.when}.")

    def _add_wake_up(self, typed: dict[str, str]) -> int:
        wish = operations.read(AddWakeUp.name, typed)
        assert isinstance(wish, AddWakeUp)
        active = WakeUp.objects.active()
        same = {name: getattr(wish, name) for name in wakeups.IDENTIFYING}
        exported = active.filter(**same).first()
        if exported:
            return exported.id
        if wish.then and WakeUp.objects.filter(status=WakeUp.Status.DONE, **same).exists():
            self.difference.consequences.append(f"This wake-up has had its one time, so it is left out: {wish.when}.")
            return 0
        if occasions.is_over(wish.when, Policy.current().time_zone, clock.now()):
            self.difference.consequences.append(f"This wake-up's time has passed, so it is left out: {wish.when}.")
            return 0
        known = set(active.values_list("id", flat=True))
        wake_up: WakeUp = operations.perform(wish, self.actor).row
        if wake_up.id not in known:
            self._mark(AddWakeUp.name, typed=typed)
            then = wake_up.then and f", which then does {wake_up.then}"
            self._note(f"Set a wake-up: {typed['when']}{then}.")
        return wake_up.id

    def _mark(self, operation: str, **details: Any) -> None:
        """The log of changes is how a later apply knows what this one made."""
        change = Change.objects.filter(request_id=self.actor.request_id, operation=operation).latest("id")
        change.details |= details
        change.save()


def _made(operation: str, key: str) -> dict[Any, Change]:
    made: QuerySet[Change] = Change.objects.filter(operation=operation, via=Interface.FILE)
    return {change.details[key]: change for change in made}


def _pools_made() -> set[str]:
    """One that a person has brought back since is theirs."""
    added = Change.objects.filter(operation="add_pool").order_by("id")
    last_via = {change.details["name"]: change.via for change in added}
    return {name for name, via in last_via.items() if via == Interface.FILE}


@contextmanager
def _at_lines(block: Block) -> Iterator[None]:
    try:
        yield
    except BadFile:
        raise
    except InvalidValues as error:
        first, *others = sorted(error.problems, key=block.line_of)
        more = [str(BadFile(block.line_of(name), _problem(name, error))) for name in others]
        raise BadFile(block.line_of(first), "\n".join([_problem(first, error), *more])) from None
    except FleetError as error:
        raise BadFile(block.line, str(error)) from None


def _problem(name: str, error: InvalidValues) -> str:
    return str(InvalidValues({name: error.problems[name]}))


def _policy_values(block: Block, current: Policy) -> dict[str, Any]:
    """A field that the file leaves out keeps its value, so that a deleted line never loosens a limit."""
    values: dict[str, Any] = {}
    for name, value in block.values.items():
        if name == "mode":
            raise BadFile(block.line_of(name), NO_MODE)
        if name not in policy.FIELDS:
            close = did_you_mean(name, policy.FIELDS)
            raise BadFile(block.line_of(name), f"Policy has no field {name}. {close}".strip())
        if not isinstance(value, Unset):
            values[name] = value
        elif getattr(current, name) in (None, ""):
            raise _unset(value, block.line_of(name))
    if block.environment is not None:
        values["environment"] = _environment(block, block.environment, current)
    preset = values.get("preset", "").strip().lower()
    if preset in policy.PRESETS and preset != current.preset:
        return {**policy.PRESETS[preset], **values}
    return values


def _environment(block: Block, given: dict[str, Text], current: Policy) -> str:
    stored = current.variables
    wanted = {}
    for name, value in given.items():
        line = block.line_of(f"environment.{name}")
        if not assignments.NAME.fullmatch(name):
            raise BadFile(line, "A variable's name has only letters, digits and underscores.")
        if not isinstance(value, Unset):
            wanted[name] = value
        elif name in stored:
            wanted[name] = stored[name]
        else:
            raise _unset(value, line)
    if wanted == stored:
        return current.environment  # the same variables in other words would outdate every worker
    return assignments.written(wanted)


def _unset(value: Unset, line: int) -> BadFile:
    return BadFile(line, f"${{{value.variable}}} isn't set, and there is no stored value to keep.")


def _field_change(name: str, old: str, new: str, before: Policy) -> str:
    if name == "environment":
        was = before.variables
        now = Policy.current().variables
        differing = sorted(each for each in was.keys() | now.keys() if was.get(each) != now.get(each))
        return f"environment: these variables change: {', '.join(differing) or 'none, only the text'}"
    if name in SECRET_FIELDS:
        return f"{name} changes"
    return f"{name}: {old or 'empty'} → {new or 'empty'}"


def _typed(block: Block) -> dict[str, str]:
    typed = {}
    for name, value in block.values.items():
        if isinstance(value, Unset):
            raise _unset(value, block.line_of(name))
        typed[name] = value
    return typed


def _unsaved(typed: dict[str, str]) -> Rule:
    terms = dict(typed)
    return rule_input.unsaved(terms.pop("kind", ""), terms)


def _effect_today(block: Block) -> str:
    """It may search offers, so it comes before the lock. A rule that is wrong is refused later, with its line."""
    with suppress(FleetError):
        rule = _unsaved(_typed(block))
        rules.complete(rule)
        return effects.describe(rule)
    return ""


def _consequences() -> Iterator[str]:
    """What the fleet would do next under the new settings."""
    now = clock.now()
    snapshots = store.load_all(with_offers=False)
    for snapshot in snapshots:
        where = f"Pool {snapshot.pool}: " if len(snapshots) > 1 else ""
        wanted = Rollout(version=snapshot.policy.worker_version, started_at=now)
        outdated = len(rollout.old_workers(snapshot, wanted))
        if outdated:
            yield f"{where}Running workers keep their old settings until you start a rollout. There are {outdated}."
        for step in enforce.enforce(snapshot, now):
            worker = snapshot.worker(step.label)
            yield f"{where}The watch would {step.kind} {worker.title.lower() if worker else step.label}. {step.reason}"
        for flaw in snapshot.worker_flaws:
            yield f"{where}{flaw}"
