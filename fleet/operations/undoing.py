"""Taking changes back from the log: when their author asks, and when a change's own time is up."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from datetime import timedelta

from django.db.models import QuerySet

from fleet import alerts, clock, pools, roles, signals
from fleet.core.values.alert_kinds import AlertKind, Concern
from fleet.core.values.steps import ActorKind
from fleet.errors import FleetError, NotFound, Refused
from fleet.ledger import changes
from fleet.ledger.actors import Actor, new_request_id
from fleet.models import Action, Approval, Change
from fleet.models.change import Interface
from fleet.operations import decisions
from fleet.operations.base import DECLARED, Id, Operation, Outcome, perform

WITHIN = timedelta(days=1)


class Undo(Operation):
    """Takes back your own last change of the past 24 hours, unless somebody has changed the same thing since."""

    name = "undo"
    button = "Undo"
    can_be_proposed = False  # it would take back a change of whoever clicks, which no card can show

    def describe(self) -> str:
        return self.help()

    def describe_to(self, actor: Actor) -> str:
        made = _last_request(actor)
        possible = []
        refusals = []
        for change in made:
            try:
                actor.require(inverse_of(change, ignoring=[each.id for each in made]).role)
            except FleetError as error:
                refusals.append(f"This can't be undone: {change} {error}")
            else:
                possible.append(str(change))
        if not possible:
            raise Refused(" ".join(refusals))
        return " ".join(["This takes back your last change:", *possible, *refusals])

    def basis(self) -> dict[str, str]:
        newest = Change.objects.filter(actor=ActorKind.PERSON).values_list("id", flat=True).first()
        return {"newest change": str(newest)}

    def why_stale(self, shown: Mapping[str, str]) -> str:
        if super().why_stale(shown):
            return "There has been another change since this page was opened."
        return ""

    def run(self, actor: Actor) -> Outcome:
        return take_back(_last_request(actor), [], actor)


class TakeBack(Operation):
    """Takes back one change from the log, whoever made it, unless the same thing has been changed since."""

    name = "take_back"
    button = "Take it back"

    change_id: Id

    def title(self) -> str:
        return f"Take back change {self.change_id}"

    def needed_role(self) -> str:
        inverse = _inverse(self._change())
        if inverse is None:
            return self.role
        return roles.highest(self.role, inverse.role, inverse.needed_role())

    def describe(self) -> str:
        change = self._change()
        inverse = inverse_of(change)
        return f"{change.author} did this: {change} It is taken back: {inverse.full_title()}. {inverse.describe()}"

    def run(self, actor: Actor) -> Outcome:
        return take_back([self._change()], [], actor)

    def end(self, actor: Actor) -> Outcome:
        """For a wake-up. A temporary change ends as if its time were up."""
        change = self._change()
        left = changes.left_to_end(change)
        if not (change.until and left):
            return perform(self, actor, confirmed=True)
        Change.objects.filter(id=change.id).update(until=None)
        return _ended(left, actor)

    def _change(self) -> Change:
        change = Change.objects.filter(id=self.change_id).first()
        if change is None:
            raise NotFound(f"There is no change {self.change_id}.")
        return change


def _last_request(actor: Actor) -> list[Change]:
    last = own_changes(actor).first()
    if last is None:
        raise FleetError(f"{actor.title} has changed nothing in the past 24 hours.")
    if not last.request_id:
        return [last]
    return list(own_changes(actor).filter(request_id=last.request_id))


def own_changes(actor: Actor) -> QuerySet[Change]:
    """Newest first. What the planner or the watch did during a model's run is not the model's."""
    own = Change.objects.filter(actor=actor.kind, author=actor.title, is_undo=False)
    return own.filter(at__gt=clock.now() - WITHIN).select_related("action")


def own_proposals(actor: Actor) -> QuerySet[Approval]:
    return Approval.objects.filter(actor=actor.kind, author=actor.title, asked_at__gt=clock.now() - WITHIN)


def take_back(made: Iterable[Change], proposed: Iterable[Approval], actor: Actor) -> Outcome:
    """Each part goes the way of any other request of the actor's. Raises Refused if none could be taken back."""
    actor = replace(actor, undoes=True, request_id=new_request_id())
    made = list(made)
    outcomes = []
    for approval in proposed:
        if approval.waits:
            outcomes.append(decisions.withdraw(approval, actor))
            made = [change for change in made if change.approval_id != approval.id]
        else:
            made += [change for change in approval.changes.all() if change not in made]
    refusals = []
    # Steps come last, since a rule or a pause that is being undone could forbid their opposites.
    for change in sorted(made, key=lambda change: (change.action_id is not None, -change.id)):
        try:
            outcomes.append(
                decisions.request(inverse_of(change, ignoring=[*(each.id for each in made), *_made_by(actor)]), actor)
            )
        except FleetError as error:
            refusals.append(f"This was not undone: {change} {error}")
        else:
            changes.note_undoing(change, actor)
    if not outcomes:
        raise Refused(" ".join(refusals) or "Nothing was undone, because nothing came of it.")
    return _joined(outcomes, " ".join(refusals))


def inverse_of(change: Change, ignoring: Collection[int] = ()) -> Operation:
    """Raises FleetError if it has none, or if that would overwrite somebody's later change."""
    if change.status in Action.CAME_TO_NOTHING:
        raise FleetError(f"It came to nothing ({change.status}), so there is nothing to take back.")
    later = changes.overtaken_by(change, ignoring)
    if later:
        raise FleetError(f"{later.author} has changed it since: {later}")
    inverse = _inverse(change)
    if inverse is None:
        raise FleetError("It can't be taken back.")
    return inverse


def _inverse(change: Change) -> Operation | None:
    declared = DECLARED.get(change.operation)
    with pools.use(change.pool):
        return declared.inverse(change) if declared else None


def end_timed_changes() -> None:
    """Applies the inverse of each change whose `until` has come, for the person who accepted it, in any mode."""
    for change in Change.objects.filter(until__lte=clock.now()).select_related("action"):
        if not Change.objects.filter(id=change.id).exclude(until=None).update(until=None):
            continue
        left = changes.left_to_end(change)
        if left:
            _end(left)


def _end(change: Change) -> None:
    reason = f"The time that was set for change {change.id} is up."
    actor = Actor(kind=ActorKind.PERSON, name=change.author, via=Interface.AUTOMATIC, reason=reason)
    try:
        outcome = _ended(change, actor)
    except FleetError as error:
        text = f"This change was to be taken back now, and couldn't be: {change} {error}"
        alerts.raise_alert(Concern(kind=AlertKind.NOT_TAKEN_BACK, subject=f"change {change.id}", text=text))
    else:
        alerts.tell(signals.change_ended, Change, text=f"The time for this change is up: {change} {outcome}")


def _ended(change: Change, actor: Actor) -> Outcome:
    return perform(inverse_of(change, changes.undone_since(change)), replace(actor, undoes=True), confirmed=True)


def _made_by(actor: Actor) -> list[int]:
    return list(Change.objects.filter(request_id=actor.request_id).values_list("id", flat=True))


def _joined(outcomes: list[Outcome], warning: str) -> Outcome:
    refs: dict[str, list[int]] = {}
    for outcome in outcomes:
        for name, ids in outcome.refs.items():
            refs.setdefault(name, []).extend(ids)
    actions = [action for outcome in outcomes for action in outcome.actions]
    return Outcome("\n".join(dict.fromkeys(map(str, outcomes))), warning, actions=actions, refs=refs)
