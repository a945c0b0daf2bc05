"""Keeps each worker's timer at vast.ai where the core wants it.

Every round starts from vast.ai's own list of timers and goes by vast.ai's clock. So it needs no record of the round
before, works while the database takes no writes, and does no harm when two servers make one at once.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import TypeVar

from fleet import alerts, clock, store
from fleet.account import connections
from fleet.core.guard import unattended
from fleet.core.guard.transitions import with_tally
from fleet.core.guard.unattended import CLOSE, HOUR, Chore
from fleet.core.values.alert_kinds import AlertKind, Concern, Severity
from fleet.core.values.market import Timer
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.worker import Phase, Worker
from fleet.models import Alert, FleetState, Instance
from fleet.models.state import OUR_KIND_OF_LABEL
from fleet.vast.errors import RateLimited, VastError

Result = TypeVar("Result")

# A round takes a third of the time between two watches, which moves 500 timers in half an hour.
SHARE_OF_TIME = 1 / 3
SHORTEST_ROUND = timedelta(seconds=20)
PRESSED_ROUND = timedelta(seconds=45)
LONGEST_ROUND = timedelta(seconds=100)
ROUND_FOR_ONE = timedelta(seconds=4)  # launches are further apart than this anyway
CLEARED_WITHIN = timedelta(days=1)  # of an instance's end
MOST_NAMED = 10
REPLACING = "moves"  # the subject of the alert that vast.ai doesn't move timers
PART = "Keeping the workers' timers"


def tend(since_last_watch: timedelta = timedelta()) -> None:
    """Sets, moves and removes timers, the most pressing first. It raises nothing: what fails becomes an alert."""
    with alerts.contained(PART, atomic=False):
        snapshot = store.load_account()
        if not snapshot.workers and not _lately_gone():
            alerts.resolve(AlertKind.TIMER_FAILING)
            return
        length = min(max(since_last_watch * SHARE_OF_TIME, SHORTEST_ROUND), LONGEST_ROUND)
        _Round(snapshot, length).make()


def tend_one(label: str) -> None:
    """Right after a launch or a person's stop, start or keep rule, since the server may die before the next watch."""
    with alerts.contained(PART, atomic=False):
        snapshot = store.load_account()
        worker = snapshot.worker(label)
        if worker and worker.instance_id:
            _Round(snapshot, ROUND_FOR_ONE, only=worker.instance_id).make()


def left_to_remove() -> str:
    """For the person who has emptied max_unattended_hours. One round doesn't reach all of a large fleet."""
    left = sum(worker.tally.timer_id is not None and not worker.adopted for worker in Instance.objects.workers())
    if not left:
        return "No worker has a timer now."
    return f"Timers still to be removed: {left}. Keep the server running until no instance's page shows one."


def _lately_gone() -> bool:
    return Instance.objects.managed().filter(phase=Phase.GONE, phase_since__gt=clock.now() - CLEARED_WITHIN).exists()


class _Round:
    def __init__(self, snapshot: Snapshot, length: timedelta, only: int | None = None) -> None:
        self._vast = connections.vast()
        self._snapshot = snapshot
        self._only = only
        self._length = length
        self._until = clock.now() + length
        self._now = clock.now() - FleetState.current().clock_lead  # until vast.ai has told the time
        self._timers = {timer.instance_id: timer for timer in _recorded(snapshot.workers)}
        self._errors: dict[int, str] = {}  # by instance
        self._moved: set[int] = set()  # seen to have been moved as asked
        self._replaced: set[int] = set()  # because vast.ai didn't move them

    def make(self) -> None:
        try:
            self._read()
        except VastError as error:
            self._do_without_the_list(error)
        else:
            self._now = self._vast.now()
            self._do_chores()
        self._record()
        self._tell()

    def _do_chores(self) -> None:
        chores = self._chores()
        if self._only is None and any(chore.pressing_at < self._now + CLOSE for chore in chores):
            self._until += max(PRESSED_ROUND - self._length, timedelta())
        tried = self._each(chores, self._put_right)
        if not tried:
            return
        try:
            self._check(tried)
        except VastError as error:
            self._errors = {chore.instance_id: str(error) for chore in tried} | self._errors

    def _check(self, tried: list[Chore]) -> None:
        """A move that fails silently would destroy a healthy worker, so nothing counts until it has been read back."""
        self._until = clock.now() + min(2 * self._length, PRESSED_ROUND)
        self._snapshot = store.load_account()  # a person may have stopped or kept a worker meanwhile
        wrong = self._still_wrong(tried)
        right = {chore.instance_id for chore in tried} - {chore.instance_id for chore in wrong}
        self._moved &= right
        if self._each([chore for chore in wrong if chore.timer], self._replace):
            wrong = self._still_wrong(tried)
        for chore in wrong:
            self._errors.setdefault(chore.instance_id, "vast.ai took the request, but its list shows otherwise.")
        self._each([chore for chore in wrong if _fires_early(chore)], self._remove)
        for instance_id in right:
            self._errors.pop(instance_id, None)

    def _still_wrong(self, tried: list[Chore]) -> list[Chore]:
        self._read()
        instance_ids = {chore.instance_id for chore in tried}
        return [chore for chore in self._chores() if chore.instance_id in instance_ids]

    def _do_without_the_list(self, error: VastError) -> None:
        """No move could be read back, so a timer that comes close is removed instead."""
        chores = self._chores()
        self._errors = {chore.instance_id: str(error) for chore in chores}
        with suppress(VastError):
            for chore in chores:
                if chore.timer and chore.pressing_at < self._now + CLOSE and clock.now() < self._until:
                    self._remove(chore)

    def _chores(self) -> list[Chore]:
        chores = unattended.chores(self._snapshot, self._timers.values(), self._leftovers(), self._now)
        return [chore for chore in chores if self._only in (None, chore.instance_id)]

    def _leftovers(self) -> set[int]:
        """Of the instances that we rented and that are gone, and of adopted ones that an earlier installation rented.

        Any other timer is somebody's own.
        """
        others = self._timers.keys() - {worker.instance_id for worker in self._snapshot.workers if not worker.adopted}
        if not others:
            return set()
        rows = Instance.objects.filter(instance_id__in=others)
        gone = rows.filter(owner=Instance.Owner.OURS, phase=Phase.GONE)
        inherited = rows.filter(owner=Instance.Owner.ADOPTED, vast_label__regex=OUR_KIND_OF_LABEL)
        return set((gone | inherited).values_list("instance_id", flat=True))  # type: ignore[arg-type]

    def _each(self, chores: list[Chore], do: Callable[[Chore], None]) -> list[Chore]:
        """Returns those that there was time to try."""
        tried: list[Chore] = []
        for chore in chores:
            if clock.now() > self._until:
                break
            try:
                do(chore)
            except RateLimited as error:
                if not tried:
                    self._errors[chore.instance_id] = str(error)
                break
            except VastError as error:
                self._errors[chore.instance_id] = str(error)
            tried.append(chore)
        return tried

    def _put_right(self, chore: Chore) -> None:
        if chore.due is None:
            self._remove(chore)
        elif chore.timer:
            self._move(chore.timer, chore.due)
        elif self._is_on_trial(chore.instance_id):
            # Set an hour off, so that the trial shows whether vast.ai moves a timer.
            off = -HOUR if chore.due - self._now > 3 * HOUR else HOUR
            self._move(self._set(chore.instance_id, chore.due + off), chore.due)
        else:
            self._set(chore.instance_id, chore.due)

    def _replace(self, chore: Chore) -> None:
        self._remove(chore)
        if chore.due:
            self._set(chore.instance_id, chore.due)
            self._replaced.add(chore.instance_id)
        self._errors.pop(chore.instance_id, None)

    def _is_on_trial(self, instance_id: int) -> bool:
        return any(worker.instance_id == instance_id and worker.on_trial for worker in self._snapshot.workers)

    def _read(self) -> None:
        self._timers = {timer.instance_id: timer for timer in self._patiently(self._vast.timers)}

    def _set(self, instance_id: int, due: datetime) -> Timer:
        self._timers[instance_id] = self._patiently(lambda: self._vast.set_timer(instance_id, due))
        return self._timers[instance_id]

    def _move(self, timer: Timer, due: datetime) -> None:
        self._patiently(lambda: self._vast.move_timer(timer, due))
        self._moved.add(timer.instance_id)

    def _remove(self, chore: Chore) -> None:
        assert chore.timer is not None
        timer = chore.timer
        self._patiently(lambda: self._vast.remove_timer(timer))
        self._timers.pop(chore.instance_id, None)

    def _patiently(self, call: Callable[[], Result]) -> Result:
        """Waits out vast.ai's rate limit for as long as the round lasts."""
        while True:
            try:
                return call()
            except RateLimited as error:
                if error.wait is None or clock.now() + error.wait > self._until:
                    raise
                clock.sleep(error.wait.total_seconds())

    def _record(self) -> None:
        changed = [worker.label for worker in self._snapshot.workers if self._with_timer(worker) != worker]
        if changed:
            store.change_workers(changed, self._with_timer)

    def _with_timer(self, worker: Worker) -> Worker:
        if worker.instance_id is None or self._only not in (None, worker.instance_id) or worker.tally.ending:
            return worker
        tally = worker.tally
        timer = self._timers.get(worker.instance_id)
        timer_id = timer.id if timer else None
        timer_at = timer.fires_at if timer else None
        moved = tally.timer_moved or (worker.instance_id in self._moved and worker.instance_id not in self._errors)
        if (timer_id, timer_at, moved) == (tally.timer_id, tally.timer_at, tally.timer_moved):
            return worker
        return with_tally(worker, timer_id=timer_id, timer_at=timer_at, timer_moved=moved)

    def _tell(self) -> None:
        rented = {worker.instance_id for worker in self._snapshot.workers if not worker.tally.ending}
        failed = [chore for chore in self._chores() if chore.instance_id in self._errors.keys() & rented]
        still_open = Alert.objects.open().filter(kind=AlertKind.TIMER_FAILING)
        with store.locked():
            if failed:
                alerts.raise_alert(_concern(failed, self._errors[failed[0].instance_id], self._now))
            elif self._only is None:
                still_open.filter(subject="").update(resolved_at=clock.now())
            if self._replaced and not failed:
                text = "vast.ai doesn't move the workers' timers as asked, so Fleetwarden replaces each one instead."
                concern = Concern(kind=AlertKind.TIMER_FAILING, subject=REPLACING, severity=Severity.INFO, text=text)
                alerts.raise_alert(concern)
            elif self._moved or not self._timers:
                still_open.filter(subject=REPLACING).update(resolved_at=clock.now())


def _recorded(workers: Iterable[Worker]) -> list[Timer]:
    return [
        Timer(id=worker.tally.timer_id, instance_id=worker.instance_id, fires_at=worker.tally.timer_at)
        for worker in workers
        if worker.instance_id and worker.tally.timer_id
    ]


def _fires_early(chore: Chore) -> bool:
    if chore.timer is None:
        return False
    return chore.due is None or chore.timer.fires_at is None or chore.timer.fires_at < chore.due


def _concern(failed: list[Chore], cause: str, now: datetime) -> Concern:
    early = [chore for chore in failed if _fires_early(chore)]
    unguarded = [chore for chore in failed if chore not in early]
    sentences = []
    if early:
        first = min(chore.timer.fires_at or now for chore in early if chore.timer)
        sentences.append(
            f"The timer of {_named(early)} can't be moved or removed. "
            f"Unless that changes, vast.ai will destroy {'it' if len(early) == 1 else 'them'} from {first:%H:%M} UTC."
        )
    if unguarded:
        sentences.append(f"No timer can be set for {_named(unguarded)}, which would go on billing if this server died.")
    critical = any(chore.pressing_at < now + CLOSE for chore in early)
    return Concern(
        kind=AlertKind.TIMER_FAILING,
        severity=Severity.CRITICAL if critical else Severity.WARNING,
        text=" ".join([*sentences, cause, "Every watch tries again."]),
    )


def _named(chores: list[Chore]) -> str:
    named = ", ".join(str(chore.instance_id) for chore in chores[:MOST_NAMED])
    if len(chores) > MOST_NAMED:
        named += f" and {len(chores) - MOST_NAMED} more"
    return f"instance {named}" if len(chores) == 1 else f"instances {named}"
