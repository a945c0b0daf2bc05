"""Switching the workers to another image, and going back by itself if that one proves worse."""

from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from pydantic import Field

from fleet import alerts, clock, store
from fleet.controls import policy
from fleet.core.guard import rollout
from fleet.core.values.alert_kinds import AlertKind, Concern
from fleet.core.values.records import Rollout
from fleet.core.values.words import plural
from fleet.core.values.worker import Fault
from fleet.errors import FleetError
from fleet.ledger.actors import Actor, person
from fleet.models import Change, FleetState, Instance, Policy, columns
from fleet.models.change import Interface
from fleet.operations.base import Operation, Outcome, perform

TRIAL_LASTS = timedelta(days=1)  # from the first launch with the new image
COMPARED_WITH = timedelta(days=14)  # of the earlier image's workers
NOT_THE_IMAGES = ("", Fault.CONTRACT_ENDING, Fault.CROWDED)  # of faults
LEAST_JOBS = 30  # fewer say more about chance than about an image
SLOWER_BY = 0.2
MORE_FAILURES = 0.1


@dataclass(frozen=True, kw_only=True)
class Trial:
    version: str
    earlier_version: str
    earlier_image: str
    author: str
    started_at: datetime


class SwitchImage(Operation):
    """Sets the workers' image, and replaces the running workers one at a time."""

    name = "switch_image"
    for_one_pool = True
    role = "admin"
    button = "Switch"
    inverse_role = "admin"

    image: str = Field(min_length=1, description="Like registry.example.com/worker:2.")
    go_back_if_worse: bool = Field(default=True, description="Switch back by itself if the new workers do worse.")

    def title(self) -> str:
        return f"Switch the image from {Policy.current().image or 'none'} to {self.image}"

    def describe(self) -> str:
        tried = Policy.current()
        earlier = tried.image
        policy.assign(tried, {"image": self.image})
        if tried.image == earlier:
            raise FleetError(f"The image is already {earlier}.")
        text = (
            "New workers run it, with your environment and its secrets. One is rented first, and once it works the "
            "old ones are replaced one at a time, as the limits and the mode allow."
        )
        if self.go_back_if_worse and earlier:
            text += (
                f" In its first day, Fleetwarden goes back to {earlier} by itself if new workers fail, if they are "
                f"{SLOWER_BY:.0%} slower on the same GPU, or if {MORE_FAILURES:.0%} more of their jobs fail."
            )
        return text

    def basis(self) -> dict[str, str]:
        return {"image": Policy.current().image}

    def run(self, actor: Actor) -> Outcome:
        self.describe()
        with store.locked():
            before = Policy.current()
            policy.change({"image": self.image}, actor, logged_as=self.name)
            after = Policy.current()
            started = Rollout(version=after.worker_version, started_at=clock.now())
            outdated = len(rollout.old_workers(store.load(), started))
            FleetState.change(rollout=columns.to_json(started) if outdated else None, image_trial=None)
            if self.go_back_if_worse and before.image:
                trial = Trial(
                    version=after.worker_version,
                    earlier_version=before.worker_version,
                    earlier_image=before.image,
                    author=actor.title,
                    started_at=clock.now(),
                )
                FleetState.change(image_trial=columns.to_json(trial))
        return Outcome(f"The image is {after.image}. Workers to replace: {outdated}.")

    @classmethod
    def inverse(cls, change: Change) -> Operation | None:
        earlier = change.details["before"]["image"]
        if not earlier:
            return None
        return SwitchImage(image=earlier, go_back_if_worse=False)


def judge_trial() -> None:
    """After a watch. It acts for the person who switched, and needs no model."""
    stored = FleetState.current().image_trial
    if not stored:
        return
    trial = columns.from_stored(Trial, stored)
    new = list(Instance.objects.in_pool().filter(version=trial.version, requested_at__gte=trial.started_at))
    first_launch = min((row.requested_at for row in new), default=clock.now())
    if Policy.current().worker_version != trial.version or clock.now() - first_launch > TRIAL_LASTS:
        FleetState.change(image_trial=None)
        return
    recent = Instance.objects.live() | Instance.objects.filter(phase_since__gt=clock.now() - COMPARED_WITH)
    old = list(recent.in_pool().filter(version=trial.earlier_version))
    why = _workers_fail(new) or _jobs_fail(new, old) or _is_slower(new, old)
    if why:
        actor = replace(person(trial.author), via=Interface.AUTOMATIC, reason=why, undoes=True)
        worse = Policy.current().image
        outcome = perform(SwitchImage(image=trial.earlier_image, go_back_if_worse=False), actor)
        text = f"The image {worse} did worse, so Fleetwarden went back. {why} {outcome}"
        alerts.raise_alert(Concern(kind=AlertKind.WENT_BACK, text=text, subject=trial.version))


def _workers_fail(new: list[Instance]) -> str:
    under_way = store.load().rollout
    if under_way and under_way.halted:
        return under_way.halted
    failed = {row.machine_id for row in new if row.fault not in NOT_THE_IMAGES}
    if len(failed) >= 2 and 2 * len(failed) > len(new):
        return f"Its workers failed on {plural(len(failed), 'machine')}, in {plural(len(new), 'launch', 'launches')}."
    return ""


def _jobs_fail(new: list[Instance], old: list[Instance]) -> str:
    share = _failed_share([row for row in new if row.fault != Fault.CROWDED])
    earlier = _failed_share(old) or 0.0
    if share is not None and share >= earlier + MORE_FAILURES:
        return f"{share:.0%} of its jobs failed, against {earlier:.0%} before."
    return ""


def _failed_share(workers: list[Instance]) -> float | None:
    failed = sum(row.failed_jobs for row in workers)
    ended = failed + sum(row.jobs for row in workers)
    if ended < LEAST_JOBS:
        return None
    return failed / ended


def _is_slower(new: list[Instance], old: list[Instance]) -> str:
    """Only like is compared with like, or a cheaper GPU would pass for a worse image."""
    earlier = _rates(old)
    shares = [rate / earlier[gpu] for gpu, rate in _rates(new).items() if gpu in earlier]
    if shares and max(shares) <= 1 - SLOWER_BY:
        return f"Its workers did {1 - max(shares):.0%} fewer jobs an hour on the same GPU."
    return ""


def _rates(workers: list[Instance]) -> dict[tuple[str, int], float]:
    """Jobs for each busy GPU-hour, by the GPU's name and the number of workers on it."""
    jobs = defaultdict[tuple[str, int], int](int)
    hours = defaultdict[tuple[str, int], float](float)
    for row in workers:
        jobs[row.gpu_name, row.workers_per_gpu] += row.busy_jobs
        hours[row.gpu_name, row.workers_per_gpu] += row.busy_hours * row.num_gpus
    return {gpu: jobs[gpu] / hours[gpu] for gpu in jobs if jobs[gpu] >= LEAST_JOBS and hours[gpu]}
