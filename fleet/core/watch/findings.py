"""What the rules alone can say about a worker. Text from its host is left out."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from fleet.core.guard.unattended import timer_due
from fleet.core.rules import keeping
from fleet.core.values.market import RentalStatus
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.timeouts import deadline, expected_warmup_minutes, passes_benchmark
from fleet.core.values.words import dollars, plural
from fleet.core.values.worker import Fault, Launch, Phase, Purpose, Worker
from fleet.core.watch import drains, faults
from fleet.core.watch.blame import price_rose
from fleet.core.watch.sight import minutes_between

MOST_NAMED = 15
ADVICE = {
    Fault.NEVER_STARTED: "Read its logs. If other hosts fail alike, check the image, registry login and start script.",
    Fault.EXITED: "Read its logs for a crash or a lack of memory or disk.",
    Fault.OFFLINE: "The host has lost its link to vast.ai. Only the host can fix that.",
    Fault.TAKES_NO_WORK: "Check that it can reach the queue, runs the right task types, and isn't cordoned.",
    Fault.FAILING_JOBS: "Read its logs for GPU, memory or driver errors.",
    Fault.CROWDED: "The machine isn't blamed, and the next launches get fewer. Check vram_per_worker_gb.",
    Fault.TOO_SLOW: "The host is probably throttled or shared. Another machine will do more for the money.",
    Fault.FAILED_BENCHMARK: "If healthy hosts fail it too, lower min_benchmark_jobs_per_hour.",
    Fault.CONTRACT_ENDING: "Only the host can extend a contract, so it is drained before vast.ai stops it.",
}


def findings(snapshot: Snapshot, worker: Worker, now: datetime) -> tuple[str, ...]:
    """The verdict first, then the evidence, then any advice."""
    if worker.phase is Phase.GONE:
        return tuple(_in_hindsight(snapshot, worker, now))
    if worker.fault:
        verdict = f"{worker.title} {faults.DESCRIPTIONS[worker.fault]}."
    else:
        verdict = "The automatic checks find no fault."
    return (
        verdict,
        *_phase(snapshot, worker, now),
        *_work(snapshot, worker),
        *_machine(snapshot, worker, now),
        *_caveats(snapshot, worker, now),
        *([ADVICE[worker.fault]] if worker.fault else []),
    )


def _in_hindsight(snapshot: Snapshot, worker: Worker, now: datetime) -> Iterator[str]:
    """What vast.ai and the queue last said of a worker that has gone is no longer so."""
    if worker.fault:
        yield f"{worker.title} {faults.DESCRIPTIONS[worker.fault]}."
    else:
        yield "The automatic checks found no fault."
    ago = _span(minutes_between(worker.phase_since, now))
    if worker.instance_id is None:
        yield f"vast.ai never listed it, and the launch was given up {ago} ago."
    else:
        yield f"It has been gone for {ago}, and no longer bills."
    if worker.tally.ending:
        yield ending([worker])
    if worker.status is RentalStatus.LOADING:
        error = faults.start_error(worker)
        if error:
            yield f"Its last status showed that {error}."
    if worker.ready_at is None:
        yield "It never became ready."
    elif worker.tally.output.source:
        yield f"It finished {plural(worker.jobs, 'job')} and failed {worker.failed_jobs}."
    yield from _machine(snapshot, worker, now)
    if worker.fault:
        yield ADVICE[worker.fault]
        yield "vast.ai keeps no log of an instance that has gone. Its page has any lines that it sent us."


def trial_result(snapshot: Snapshot, worker: Worker, now: datetime) -> str:
    """How a trial ended, or "" while it goes on."""
    if worker.purpose is not Purpose.TRIAL or worker.on_trial:
        return ""
    return f"{_trials_work(snapshot, worker, now)} {_trials_timer(snapshot, worker, now)}".strip()


def named(workers: Sequence[Worker]) -> str:
    """Like "instances 7, 8 and 3 more"."""
    ids = ", ".join(str(worker.instance_id or worker.label) for worker in workers[:MOST_NAMED])
    if len(workers) > MOST_NAMED:
        ids += f" and {len(workers) - MOST_NAMED} more"
    if len(workers) == 1:
        return f"instance {ids}"
    return f"instances {ids}"


def ending(workers: Sequence[Worker]) -> str:
    """How workers that ended for want of us, and in the same way, did so."""
    how = workers[0].tally.ending
    assert how is not None
    subject = named(workers).capitalize()
    if not how.timer_was_due:
        return f"{subject} heard nothing from Fleetwarden for half an hour, and most likely ended for that reason."
    if how.heard_nothing:
        earlier = ", or earlier for want of an answer to a check-in"
    else:
        earlier = ""
    return f"{subject} ended by the timer at vast.ai at {how.at:%d %b %H:%M} UTC{earlier}."


def timer(snapshot: Snapshot, worker: Worker, now: datetime) -> str:
    """Why it has no timer, or "" if it has one."""
    if worker.tally.timer_at:
        return ""
    if worker.adopted:
        return "None, because it was adopted."
    if snapshot.policy.max_unattended_hours is None:
        return "None, because max_unattended_hours is empty."
    if worker.phase is Phase.STOPPED:
        return "None while it is stopped."
    rule = keeping(snapshot, worker, now)
    if rule:
        return f"None while rule {rule.id} keeps it."
    return "None has been set yet, so it would go on billing if this server died."


def _trials_timer(snapshot: Snapshot, worker: Worker, now: datetime) -> str:
    if worker.tally.timer_moved:
        return "vast.ai took its timer, and moved it as asked."
    if worker.tally.timer_at:
        return "vast.ai took its timer, but didn't move it as asked, so Fleetwarden will replace timers instead."
    if worker.in_doubt or timer_due(snapshot, worker, now) is None:
        return ""
    return "No timer could be set for it, so workers would go on billing if this server died."


def _trials_work(snapshot: Snapshot, worker: Worker, now: datetime) -> str:
    if worker.tally.launch is Launch.FAILED:
        return " ".join(("The trial failed.", *findings(snapshot, worker, now)))
    if worker.ready_at is None or (worker.tally.launch is not Launch.WORKED and not worker.jobs):
        return f"The trial ended early: {worker.title.lower()} was {worker.phase} before its first job."
    ready = f"{worker.title} was ready after {plural(minutes_between(worker.requested_at, worker.ready_at), 'minute')}"
    if worker.jobs:
        return f"The trial passed. {ready}, and has finished its first job."
    if worker.tally.output.source:
        why = "there was no work for it"
    else:
        why = "neither the queue nor a check-in counts jobs"
    return f"{ready}, as far as Fleetwarden can tell. It wasn't seen to finish a job, because {why}."


def _phase(snapshot: Snapshot, worker: Worker, now: datetime) -> Iterator[str]:
    if worker.status:
        status = f"vast.ai reports it {worker.status}"
    else:
        status = "vast.ai hasn't listed it"
    if worker.status and snapshot.listed_at and not snapshot.fleet_is_known(now):
        age = _span(minutes_between(snapshot.listed_at, now))
        status = f"that may be out of date, since vast.ai last listed it {age} ago"
    yield f"It has been {worker.phase} for {_span(minutes_between(worker.phase_since, now))}; {status}."
    if drains.wants_overtime(snapshot, worker, now):
        yield "It is past max_drain_minutes, and may finish its job while the limits allow."
    elif due := deadline(worker, snapshot.policy):
        left = minutes_between(now, due)
        yield f"That phase has {_span(left)} left." if left > 0 else "That phase is past its deadline."
    if worker.phase in (Phase.LOADING, Phase.WARMING):
        yield (
            f"At {worker.host.download_mbps:.0f} Mbit/s, downloading {snapshot.policy.download_gb:.0f} GB and warming "
            f"up should take about {plural(expected_warmup_minutes(worker.host, snapshot.policy), 'minute')}."
        )
    if worker.status is RentalStatus.LOADING and (error := faults.start_error(worker)):
        yield f"Its status shows that {error}."
    if worker.check_in:
        yield f"It last checked in {_span(minutes_between(worker.check_in.at, now))} ago."


def _span(minutes: float) -> str:
    if minutes < 1.5:
        return "a minute or less"
    if minutes < 180:
        return plural(minutes, "minute")
    return plural(minutes / 60, "hour")


def _work(snapshot: Snapshot, worker: Worker) -> Iterator[str]:
    output = worker.tally.output
    if worker.check_in and (passes := passes_benchmark(worker, snapshot.policy)) is not None:
        rate = worker.check_in.benchmark_jobs_per_hour
        yield f"Its benchmark of {rate:.0f} jobs/h {'passes' if passes else 'is under the pass mark'}."
    if output.source:
        yield f"It has finished {plural(worker.jobs, 'job')} and failed {worker.failed_jobs}."
    elif worker.ready_at:
        yield "Neither the queue nor a check-in counts its jobs, so its speed is unknown."
    if output.stalled_minutes >= faults.STALL_MINUTES / 3:
        yield f"It has finished nothing in {plural(output.stalled_minutes, 'minute')}, although there was work to do."
    if output.cordoned:
        yield "It is cordoned, so the queue gives it no new work."
    own = faults.pace(worker)
    if own:
        cost = dollars(own.usd_per_job, 4)
        speed = f"{own.jobs_per_gpu_hour:.0f} jobs/h per GPU"
        yield f"With work waiting it does {speed}, at {cost} a job without its boot and idling."
        usual = faults.Examination(snapshot).usual_pace(worker)
        if usual:
            yield f"The fleet typically does {usual.jobs_per_gpu_hour:.0f}, at {dollars(usual.usd_per_job, 4)}."


def _machine(snapshot: Snapshot, worker: Worker, now: datetime) -> Iterator[str]:
    machine_id = worker.host.machine_id
    record = snapshot.machines.get(machine_id)
    if record and record.failures:
        yield f"Machine {machine_id} has failed {record.failures} of {plural(record.launches, 'launch', 'launches')}."
    ban = snapshot.bans.get(machine_id)
    if ban and ban.holds(now):
        yield f"Machine {machine_id} is banned {f'until {ban.until:%d %b %H:%M} UTC' if ban.until else 'for good'}."
    if price_rose(worker):
        yield f"Its price rose from {dollars(worker.tally.agreed_per_hour)}/h to {dollars(worker.price.per_hour)}/h."


def _caveats(snapshot: Snapshot, worker: Worker, now: datetime) -> Iterator[str]:
    if worker.phase is Phase.OUTBID:
        yield "It has been outbid, which is no fault. It starts again by itself if it wins its GPUs back."
    if worker.unmatched:
        yield "It was adopted and matches no worker in the queue, so only a person will release it."
    if snapshot.health.halted_at:
        yield "Launches are failing on several hosts, so the cause is probably our image or settings."
    if snapshot.known_demand(now) is None:
        yield "The queue can't be read, so its deadlines are paused."
    if snapshot.credit is not None and snapshot.credit <= 0:
        yield "The account has no credit, which stops every instance."
