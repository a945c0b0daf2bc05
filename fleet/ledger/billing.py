"""What still bills once the fleet has been told to stop, and the word that nothing does."""

from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta

from fleet import clock, store
from fleet.account import adoption
from fleet.core.money import limits
from fleet.core.values.alert_kinds import AlertKind, Concern, Severity
from fleet.core.values.policy import Mode
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import StepKind
from fleet.core.values.timeouts import deadline
from fleet.core.values.words import dollars, plural
from fleet.core.values.worker import Phase
from fleet.core.watch.observe import UNLISTED_BILLS_FOR
from fleet.models import Action, Instance, PolicyChange
from fleet.models.instance import InstanceQuerySet

JUST_GONE = timedelta(minutes=10)  # a person may still have it on their screen
MOST_NAMED = 5
MOST_EXPLAINED = 2


def still_billing(snapshot: Snapshot) -> str:
    """A few sentences for the person who has paused or drained."""
    snapshot = store.as_account(snapshot)
    sentences = [*_earlier()]
    if snapshot.workers:
        sentences = [*_ours(snapshot), *sentences]
    elif not sentences:
        sentences = [*_none_of_ours(snapshot)]
    if snapshot.others_usd_per_hour:
        sentences.append(f"Instances that are not ours go on at {dollars(snapshot.others_usd_per_hour)} an hour.")
    return " ".join(sentences)


def left_earlier(released: Iterable[Action]) -> list[str]:
    """The instances that draining everything didn't have to release, so that all are accounted for."""
    leaving = Instance.objects.managed().filter(phase=Phase.DRAINING) | _gone_since(clock.now() - JUST_GONE)
    others = leaving.exclude(instance_id=None).exclude(id__in=[action.instance_id for action in released])
    if others.count() <= MOST_EXPLAINED:
        return [_fate(instance) for instance in others.order_by("-phase_since")]
    groups = {"Already draining": Phase.DRAINING, "Gone in the last minutes": Phase.GONE}
    ids = {title: others.filter(phase=phase).values_list("instance_id", flat=True) for title, phase in groups.items()}
    return [f"{title}: {_listed(numbers)}." for title, numbers in ids.items() if numbers]


def summaries(actions: Iterable[Action]) -> list[str]:
    """One line for all the steps that ended alike."""
    alike: dict[tuple[str, str, str], list[Action]] = {}
    for action in actions:
        alike.setdefault((action.kind, action.status, action.outcome), []).append(action)
    lines = []
    for (kind, status, outcome), group in alike.items():
        if len(group) == 1:
            lines.append(group[0].summary)
        else:
            targets = _listed(action.target.removeprefix("instance ") for action in group)
            lines.append(f"{kind.capitalize()} each of {targets}: {status}. {outcome}".strip())
    return lines


def _listed(ids: Iterable[object]) -> str:
    names = sorted(map(str, ids))
    more = len(names) - MOST_NAMED
    if more > 0:
        return f"{', '.join(names[:MOST_NAMED])} and {more} more"
    return ", ".join(names)


def _fate(instance: Instance) -> str:
    taken = Action.objects.filter(instance=instance, status__in=(Action.Status.DONE, *Action.OPEN)).order_by("-id")
    # A release says why it leaves. The destroy that follows says only that it has drained.
    ending = taken.filter(kind=StepKind.RELEASE).first() or taken.filter(kind=StepKind.DESTROY).first()
    if instance.phase == Phase.GONE:
        fate = f"went at {instance.phase_since:%H:%M} UTC"
    else:
        fate = "was already draining"
    return f"Instance {instance.instance_id} {fate}. {ending.reason if ending else ''}".strip()


def drained(snapshot: Snapshot) -> Iterator[Concern]:
    """Holds from when a paused fleet's last instance has gone until something is rented or the pause ends."""
    if snapshot.policy.mode is not Mode.PAUSED or snapshot.workers or not snapshot.fleet_is_known(clock.now()):
        return
    if adoption.earlier_workers().exists():
        return
    pause = last_mode_change()
    if pause and (last := _gone_since(pause.at).order_by("-phase_since").first()):
        text = f"The fleet is drained and paused. {still_billing(snapshot)}"
        yield Concern(kind=AlertKind.FLEET_DRAINED, subject=last.label, severity=Severity.INFO, text=text)


def last_mode_change() -> PolicyChange | None:
    return PolicyChange.objects.filter(changes__has_key="mode").first()


def _ours(snapshot: Snapshot) -> Iterator[str]:
    workers = snapshot.workers
    subject = plural(len(workers), "instance still bills", "instances still bill")
    yield f"{subject}, at {dollars(limits.usd_per_hour(snapshot))} an hour."
    if all(worker.phase is Phase.DRAINING for worker in workers):
        last = max(filter(None, (deadline(worker, snapshot.policy) for worker in workers)))
        if last > clock.now():
            when = f"by {last:%H:%M} UTC"
        else:
            when = "which is overdue"
        yield f"The watch destroys each when it has drained, {when}. An alert says when nothing bills."
    doubtful = Action.objects.filter(status=Action.Status.DOUBTFUL)
    if doubtful:
        count = len({action.instance_id for action in doubtful})
        yield f"For {count} of them, the last step hasn't been confirmed. {doubtful[0].outcome}"


def _earlier() -> Iterator[str]:
    """No drain touches these, though whoever lost the data folder takes them for ours."""
    count = adoption.earlier_workers().count()
    if count:
        yield (
            f"Instances that an earlier installation rented still bill ({count}). "
            "To end them too, run `adopt --earlier`, and then drain again."
        )


def _none_of_ours(snapshot: Snapshot) -> Iterator[str]:
    if not snapshot.fleet_is_known(clock.now()):
        yield "No instance of ours is on the books, but vast.ai hasn't confirmed that. Check its console."
    elif _gone_since(clock.now() - UNLISTED_BILLS_FOR).filter(instance_id=None).exclude(tally__absences=0).exists():
        yield "vast.ai lists no instance of ours. A recent launch never showed up there. An alert opens if it does."
    else:
        yield "Nothing of ours bills: vast.ai lists no instance of ours."


def _gone_since(at: datetime) -> InstanceQuerySet:
    return Instance.objects.managed().filter(phase=Phase.GONE, phase_since__gte=at)
