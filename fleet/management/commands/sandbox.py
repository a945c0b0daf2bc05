from argparse import ArgumentParser
from contextlib import suppress
from dataclasses import replace
from typing import Any

from django.core.management.base import BaseCommand

from fleet.errors import FleetError
from fleet.management import terminal
from fleet.sandbox import store
from fleet.sandbox.faults import ApiFault
from fleet.sandbox.instance import HALTED
from fleet.sandbox.queue import BadJobs
from fleet.sandbox.server import SandboxServer
from fleet.sandbox.snark_market import SnarkTerms

DEFAULT_PORT = 8100
MOST_JOBS = 20_000
EVICTED_MINUTES = 30
JOB_OPTIONS = {"gpu_share": "gpu_share", "job_vram_gb": "vram_gb", "sharing_loss": "sharing_loss"}
INSTRUCTIONS = """The simulated vast.ai and queue are listening. They take any key. Ctrl-C stops them.

  VAST_URL={server.url}
  DEMAND_URL={server.queue_url}"""


class Command(BaseCommand):
    help = "Serves the sandbox's world on a loopback port, or changes what happens in it."
    needs_database = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--port", type=int, default=DEFAULT_PORT, help="0 takes a free one (default %(default)s)")
        staging = parser.add_argument_group("instead of serving")
        staging.add_argument(
            "--add-jobs",
            type=terminal.number(0, 1e9, name="jobs", whole=True),
            metavar="N",
            help="queue a burst of jobs",
        )
        staging.add_argument(
            "--inject",
            action="append",
            default=[],
            choices=[fault.value for fault in ApiFault],
            metavar="FAULT",
            help="until --clear; one of %(choices)s",
        )
        staging.add_argument("--snark-market", action="store_true", help="turn the queue into a Snark Market, for good")
        staging.add_argument("--evict", type=int, metavar="INSTANCE", help="another renter takes this bid's GPUs")
        staging.add_argument("--fail-jobs", action="store_true", help="every job raises an error, until --clear")
        staging.add_argument(
            "--gpu-share",
            type=terminal.number(0.01, 1),
            metavar="SHARE",
            help="for how much of its time a job holds the GPU",
        )
        staging.add_argument(
            "--job-vram-gb", type=terminal.number(0, 1000), metavar="GB", help="the GPU memory that a job really needs"
        )
        staging.add_argument(
            "--sharing-loss",
            type=terminal.number(0, 1),
            metavar="SHARE",
            help="how much longer a job takes for each other job on its GPU",
        )
        staging.add_argument("--clear", action="store_true", help="end all injected faults")

    def handle(
        self, *args: Any, port: int, add_jobs: int | None, inject: list[str], clear: bool, **options: Any
    ) -> None:
        shape = {field: options[option] for option, field in JOB_OPTIONS.items() if options[option] is not None}
        if shape:
            self.stdout.write(_reshape_jobs(shape))
        if options["snark_market"]:
            with store.opened() as world:
                world.conditions = replace(world.conditions, snark_market=True, snark_terms=SnarkTerms(price_swing=0.5))
                world.queue.jobs.clear()
            self.stdout.write("The queue is now a Snark Market. Set usd_per_fil in Policy to see the profit.")
            return
        if options["evict"] is not None:
            self.stdout.write(_evict(options["evict"]))
            return
        if add_jobs is not None or inject or clear or options["fail_jobs"]:
            self.stdout.write(_stage(add_jobs or 0, inject, clear, options["fail_jobs"]))
            return
        if shape:
            return
        with _listen(port) as server, suppress(KeyboardInterrupt):
            with store.opened():
                pass  # From now on its file exists, and so follows Policy's download_gb.
            self.stdout.write(INSTRUCTIONS.format(server=server))
            self.stdout.flush()
            server.serve_forever()


def _listen(port: int) -> SandboxServer:
    try:
        return SandboxServer(port)
    except (OSError, OverflowError) as error:
        raise FleetError(f"Can't listen on port {port} ({error}). Choose another with --port.") from None


def _reshape_jobs(shape: dict[str, float]) -> str:
    with store.opened() as world:
        world.reshape_jobs(replace(world.conditions.job, **shape))
        return world.conditions.job.description


def _evict(instance_id: int) -> str:
    with store.opened() as world:
        instance = world.instances.get(instance_id)
        if instance is None or not instance.is_bid or instance.state in HALTED:
            raise FleetError(f"Only a bid that holds its GPUs can be evicted, and instance {instance_id} isn't one.")
        world.evict(instance_id, minutes=EVICTED_MINUTES)
    return f"Instance {instance_id} is evicted for {EVICTED_MINUTES} minutes. The list shows that in about a minute."


def _stage(jobs: int, faults: list[str], clear: bool, fail_jobs: bool) -> str:
    if not 0 <= jobs <= MOST_JOBS:
        raise FleetError(f"--add-jobs takes a number from 0 to {MOST_JOBS:,}.")
    with store.opened() as world:
        if clear:
            world.clear()
            world.queue.bad_jobs = None
        if fail_jobs:
            world.queue.bad_jobs = BadJobs()
        world.add_jobs(jobs)
        for fault in faults:
            world.inject(ApiFault(fault))
        failing = " Every job fails." if world.queue.bad_jobs else ""
        return f"{world.queue.pending:,} jobs are waiting. Faults: {', '.join(world.faults) or 'none'}.{failing}"
