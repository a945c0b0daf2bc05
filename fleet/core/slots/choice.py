"""The number of workers that a launch would get on each GPU, and the speed to expect of it."""

from fleet.core.slots.curves import GUESS
from fleet.core.values.market import Host
from fleet.core.values.policy import MOST_WORKERS_PER_GPU, PolicyValues
from fleet.core.values.records import TrackRecord
from fleet.core.values.slots import ANY_GPU, Curve, Setback
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.worker import ACTIVE, Worker

MOST_TRIALS = 3  # at once, and one for each GPU model: a number that fails costs each of them jobs and a boot
LONGEST_STRIDE = 4  # times the highest number that has worked
# Too few cores only slow the jobs, which the search measures. Too little memory kills them.
WORKERS_SHARING_CORES = 2


def is_searching(snapshot: Snapshot) -> bool:
    return snapshot.policy.vram_per_worker_gb is not None and may_share(snapshot)


def may_share(snapshot: Snapshot) -> bool:
    """Curio decides for itself what runs on a GPU."""
    return snapshot.policy.shares_gpus and not (snapshot.demand and snapshot.demand.cluster)


def for_launch(snapshot: Snapshot, host: Host) -> int:
    policy = snapshot.policy
    if not may_share(snapshot):
        return 1
    if policy.vram_per_worker_gb is None:
        return policy.workers_per_gpu
    aims = snapshot.trend.slots.aims
    aim = aims.get(host.gpu_name) or aims.get(ANY_GPU) or policy.workers_per_gpu
    number = min(aim, room_for(policy, host), *(_below(snapshot, setback, host) for setback in _setbacks(snapshot)))
    trusted = _trusted(snapshot, host)
    if number > trusted and _may_try(snapshot, host):
        return min(number, LONGEST_STRIDE * trusted)
    return min(number, trusted)


def room_for(policy: PolicyValues, host: Host) -> int:
    """The most workers on each GPU. Policy's filter says what RAM and cores its workers_per_gpu need."""
    gpus = max(host.num_gpus, 1)
    ram_gb = policy.min_ram_gb / policy.workers_per_gpu
    cores = max(policy.min_cpu_cores / policy.workers_per_gpu / WORKERS_SHARING_CORES, 1.0)
    haves_and_needs = (
        (host.gpu_ram_gb, policy.vram_per_worker_gb),
        (host.ram_gb_per_gpu, ram_gb),
        (host.cpu_cores / gpus, cores),
    )
    most = min(int(round(has / needs, 6)) for has, needs in haves_and_needs if needs)
    return min(max(most, 1), MOST_WORKERS_PER_GPU)


def is_trial(snapshot: Snapshot, worker: Worker) -> bool:
    """Whether it runs more workers than Policy says, or than have yet worked on its GPU model."""
    return worker.workers_per_gpu > _trusted(snapshot, worker.host)


def proven(snapshot: Snapshot, gpu_name: str) -> int:
    """Another version of the worker may need more memory, so it has to show that anew."""
    record = snapshot.trend.slots
    if record.version == snapshot.policy.worker_version:
        return record.proven.get(gpu_name, 1)
    return 1


def _trusted(snapshot: Snapshot, host: Host) -> int:
    return max(proven(snapshot, host.gpu_name), snapshot.policy.workers_per_gpu)


def _may_try(snapshot: Snapshot, host: Host) -> bool:
    """The breaker doesn't count a trial's failure, so trials must not be what tests a new image."""
    version = snapshot.policy.worker_version
    if snapshot.health.halted_at or snapshot.trend.outcomes.failing:
        return False
    fleet = [worker for worker in snapshot.workers if worker.phase in ACTIVE and worker.version == version]
    trials = [worker.host.gpu_name for worker in fleet if is_trial(snapshot, worker)]
    if snapshot.health.proven_version == version:
        return len(trials) < MOST_TRIALS and host.gpu_name not in trials
    return bool(fleet) and not (trials or _setbacks(snapshot) or snapshot.rollout)


def _setbacks(snapshot: Snapshot) -> list[Setback]:
    now = snapshot.notes.watched_at
    return [each for each in snapshot.notes.setbacks if now and each.holds(snapshot.policy.worker_version, now)]


def _below(snapshot: Snapshot, setback: Setback, host: Host) -> int:
    """The most that this host may run after it. A card of any model fails too if each worker gets no more memory."""
    fewer = setback.workers_per_gpu - 1
    if host.machine_id == setback.machine_id:
        return fewer
    if setback.hosts_own:
        return MOST_WORKERS_PER_GPU
    roomier = (workers for workers in range(2, MOST_WORKERS_PER_GPU + 1) if setback.has_less_than(host, workers))
    most = max(roomier, default=1)
    if setback.lacked_memory or host.gpu_name == setback.gpu_name:
        return most
    return max(most, proven(snapshot, host.gpu_name))  # or one bad host of a new model would undo all that has worked


def curve(snapshot: Snapshot, gpu_name: str) -> Curve:
    curves = snapshot.trend.slots.curves
    return curves.get(gpu_name) or curves.get(ANY_GPU, GUESS)


def gain(snapshot: Snapshot, gpu_name: str, workers_per_gpu: int) -> float:
    """A GPU's speed with that many workers, over its speed with one."""
    if workers_per_gpu == 1:
        return 1.0
    return curve(snapshot, gpu_name).gains[workers_per_gpu - 1]


def gain_is_guessed(snapshot: Snapshot, gpu_name: str, workers_per_gpu: int) -> bool:
    """Whether a speed at that number would rest on what the GPU model did at one other number."""
    measurements = snapshot.trend.slots.measurements
    numbers = {each.workers_per_gpu for each in measurements if each.hardware.gpu_name == gpu_name} or {1}
    return workers_per_gpu not in numbers and gpu_name not in snapshot.trend.slots.curves


def one_worker_hours(snapshot: Snapshot, gpu_name: str, record: TrackRecord) -> float:
    """The GPU hours that its measured jobs would have taken with one worker on each GPU."""
    hours = record.busy_gpu_hours
    for workers_per_gpu, shared in record.shared_hours:
        hours += shared * (gain(snapshot, gpu_name, workers_per_gpu) - 1)
    return hours
