"""What an instance says about itself: its status message and its container's log."""

from collections.abc import Callable, Iterator
from datetime import datetime

from fleet.sandbox.instance import Instance, State
from fleet.sandbox.machines import Nature
from fleet.sandbox.queue import Prover

START_FAILURE = (
    "Error response from daemon: failed to create task for container: OCI runtime create failed: "
    "nvidia-container-cli: device error: unknown device"
)
STATE_LINES = {
    State.DOWNLOADING: "INFO fetching proof parameters",
    State.WARMING: "INFO parameters verified; running the start-up benchmark",
    State.WORKING: "INFO joined the queue; waiting for jobs",
    State.STALLED: "ERROR NVRM: Xid 79, GPU has fallen off the bus",
    State.EXITED: "FATAL prover killed by signal 9: out of memory",
    State.STOPPED: "INFO received SIGTERM; shutting down",
}
SYMPTOMS = {
    (Nature.NEVER_JOINS, State.WARMING): "ERROR CUDA initialisation failed: no CUDA-capable device; retrying",
    (Nature.SLOW, State.WORKING): "WARN GPU clock throttled to 600 MHz: temperature 91 C",
    (Nature.FAILS_JOBS, State.WORKING): "ERROR proof failed verification: uncorrectable ECC error",
}


def status_message(instance: Instance) -> str:
    if instance.status_message is not None:
        return instance.status_message
    image = instance.image or "worker"
    if instance.state is State.CREATED:
        if len(instance.stretches) > 1 and not instance.agenda:
            return START_FAILURE
        return ""
    if instance.state is State.PULLING:
        if instance.bad_image:
            return f"Error response from daemon: manifest for {image} not found"
        return "Pulling fs layer"
    return f"success, running {image}"


def container_log(instance: Instance, prover: Prover | None, at: Callable[[float], datetime]) -> list[str]:
    lines = [f"{at(time):%Y-%m-%dT%H:%M:%SZ} {text}" for time, text in _events(instance)]
    if prover and prover.attempts:
        lines.append(f"INFO {prover.completed} jobs done, {prover.failed} failed, {prover.job_seconds:.0f} s each")
    return lines + instance.planted_log


def _events(instance: Instance) -> Iterator[tuple[float, str]]:
    previous = None
    for stretch in instance.stretches:
        if stretch.state is not previous:
            texts = STATE_LINES.get(stretch.state), SYMPTOMS.get((instance.nature, stretch.state))
            yield from ((stretch.since, text) for text in texts if text)
        previous = stretch.state
