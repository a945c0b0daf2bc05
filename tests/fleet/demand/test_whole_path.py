"""A live account on a loopback market, whose instances are real processes that work for a real broker."""

import json
import os
import signal

import pytest

from agent import tasks
from agent.run.service import run_agent
from fleet import pools
from fleet.controls import policy
from fleet.controls import pools as pool_controls
from fleet.ledger import planning
from fleet.models import Instance
from fleet.sandbox import wire
from fleet.sandbox.instance import State
from fleet.sandbox.wire.http import Request
from tests.fixtures.installation import eventually, only_on_sqlite
from tests.fixtures.jobs import CeleryApplication
from tests.fixtures.loopback import reply

pytestmark = [pytest.mark.django_db, only_on_sqlite]


class Market:
    """Runs what a create asks for, as vast.ai's `args` launch does, and kills it at the destroy."""

    def __init__(self, world, clock, application):
        self.world, self.clock, self.application = world, clock, application
        self.containers, self.creates = {}, []

    def answer(self, handler):
        asked = handler.server.asked[-1]
        request = Request(asked.method, handler.server.url + handler.path, asked.headers["Authorization"], asked.body)
        self.world.advance(self.clock.now())
        outcome = wire.answer(self.world, request)
        if "/asks/" in asked.path:
            self.start(json.loads(outcome.body)["new_contract"], asked.json)
        if asked.method == "DELETE":
            os.killpg(self.containers.pop(int(asked.path.split("/")[-2])).pid, signal.SIGKILL)
        reply(outcome.body, outcome.status, outcome.headers)(handler)

    def start(self, vast_id, create):
        gpus = next(rental.host.num_gpus for rental in self.world.rentals() if rental.id == vast_id)
        command = [create["onstart"], *create["args"]]
        self.containers[vast_id] = self.application.spawn(*command, **create["env"], GPU_COUNT=str(gpus))
        self.creates.append(create)
        self.world.force(vast_id, State.WORKING)

    def tick(self, *, minutes=1, spared=()):
        """A job takes one tick: those in hand end, but for the `spared`, and then the agent runs."""
        application = self.application
        if ending := application.in_hand() - set(spared):
            application.let_go(*ending)
            eventually(lambda: ending <= set(application.jobs("ended")))
            # Or a quick machine reads the queue between two jobs, every time.
            working = Instance.objects.filter(phase="working").count()
            eventually(lambda: len(application.in_hand()) >= working)
        self.clock.advance(minutes=minutes)
        launched = len(self.creates)
        run_agent()
        for create in self.creates[launched:]:
            name = create["env"]["FLEET_WORKER_NAME"]
            eventually(lambda name=name: application.listed(name, cordoned=False))

    def until(self, condition, **options):
        for _ in range(40):
            if condition():
                return
            self.tick(**options)
        pytest.fail(f"It never happened. The plan: {planning.make_plan()[1].reason}")


@pytest.fixture
def market(world, clock, application, loopback, settings):
    market = Market(world, clock, application)
    loopback.answers(market.answer)
    settings.SANDBOX, settings.VAST_API_KEY, settings.VAST_URL = False, "k" * 32, loopback.url
    settings.DEMAND_URL = application.demand_url
    return market


@pytest.mark.parametrize("application", ["rq", "celery", "celery on rabbitmq"], indirect=True)
def test_the_fleet_grows_and_shrinks_and_every_job_ends_exactly_once(application, market, monkeypatch):
    monkeypatch.setattr("fleet.demand.celery.on_rabbitmq.RabbitBroker.quiet_seconds", 0.3)
    worker = {"image": "speech:1", "environment": "\n".join(map("=".join, application.variables.items()))}
    timing = {"max_wait_minutes": 10, "warmup_minutes": 0, "download_gb": 0, "provisioning_minutes": 1}
    limits = {"mode": "auto", "max_usd_per_day": 300, "max_instances": 2, "max_gpus_per_instance": 1}
    policy.change({**policy.PRESETS[application.preset], **worker, **timing, **limits}, "ann")
    jobs = [f"job-{number:02}" for number in range(30)]
    market.tick()
    assert not market.containers

    application.add_held(*jobs)
    market.until(lambda: Instance.objects.filter(phase="working", running__gt=0, jobs__gt=0).count() == 2)

    # A lower limit releases one in the middle of its job.
    eventually(lambda: len(application.in_hand()) == 2)
    in_hand = application.jobs("began")
    policy.change({"max_instances": 1}, "ann")
    for _ in range(4):
        market.tick(spared=in_hand)
    assert sorted(Instance.objects.values_list("phase", flat=True)) == ["draining", "working"]
    assert len(market.containers) == 2

    drain_ends_by = market.clock.now().timestamp() + 6 * 60
    market.until(lambda: len(market.containers) == 1)
    assert market.clock.now().timestamp() <= drain_ends_by
    assert len(application.jobs("ended")) < len(jobs)

    application.let_go(*set(jobs) - set(application.jobs("ended")))
    eventually(lambda: application.jobs("ended") == jobs)
    policy.change({"max_wait_minutes": 120}, "ann")  # for a short wait, a worker is kept in reserve for hours
    market.until(lambda: not market.containers, minutes=10)

    assert application.jobs("began") == application.jobs("ended") == jobs
    assert len({process for _, process, _ in application.journal("ended")}) == len(market.creates) == 2
    assert set(Instance.objects.values_list("phase", "fault")) == {("gone", "")}
    assert sum(Instance.objects.values_list("jobs", flat=True)) == len(jobs)


@pytest.mark.parametrize("application", ["rq", "celery", "celery on rabbitmq"], indirect=True)
def test_a_released_worker_goes_back_to_work_when_jobs_come_half_a_minute_later(application, market, monkeypatch):
    monkeypatch.setattr("fleet.demand.celery.on_rabbitmq.RabbitBroker.quiet_seconds", 0.3)
    worker = {"image": "speech:1", "environment": "\n".join(map("=".join, application.variables.items()))}
    limits = {"mode": "auto", "max_usd_per_day": 300, "max_gpus_per_instance": 1, "min_instances": 1}
    policy.change({**policy.PRESETS[application.preset], **worker, **limits, "max_wait_minutes": 120}, "ann")
    market.until(Instance.objects.filter(phase="working").exists)
    policy.change({"min_instances": 0}, "ann")
    market.until(Instance.objects.filter(phase="draining").exists, minutes=10)
    eventually(lambda: application.listed(Instance.objects.get().name, cordoned=True))

    market.clock.advance(seconds=30)
    jobs = [f"job-{number:02}" for number in range(10)]
    application.add_held(*jobs)
    for _ in range(2):
        market.clock.advance(seconds=40)
        tasks.watch_scheduled()
    application.let_go(*jobs)

    eventually(lambda: application.jobs("ended") == jobs)
    assert (Instance.objects.get().phase, len(market.creates)) == ("working", 1)


@pytest.mark.parametrize("application", ["rq"], indirect=True)
def test_an_rq_pool_and_a_celery_pool_share_one_limit_and_nothing_else(application, market, settings, tmp_path, spawn):
    speech = CeleryApplication(tmp_path, spawn, application.broker)
    settings.POOL_QUEUES = {"DEMAND_URL_SPEECH": speech.demand_url}
    applications = {"default": application, "speech": speech}

    def worker_of(each):
        environment = "\n".join(map("=".join, each.variables.items()))
        timing = {"max_wait_minutes": 10, "warmup_minutes": 0, "download_gb": 0, "provisioning_minutes": 1}
        worker = {"image": f"{each.preset}:1", "environment": environment, "max_gpus_per_instance": 1}
        return {**policy.PRESETS[each.preset], **timing, **worker}

    def tick(minutes=1):
        market.clock.advance(minutes=minutes)
        run_agent()
        assert len(market.containers) <= 2

    policy.change({**worker_of(application), "mode": "auto", "max_usd_per_day": 300, "max_instances": 2}, "ann")
    pool_controls.add("speech", {**worker_of(speech), "reserved_share": 0.5}, "ann")
    jobs = {name: [f"{name}-{number:02}" for number in range(12)] for name in applications}
    for name, each in applications.items():
        each.add_held(*jobs[name])
    tick()
    eventually(lambda: len(application.in_hand()) == 2)  # the two share one journal
    tick()

    assert sorted(Instance.objects.values_list("pool", "phase")) == [("default", "working"), ("speech", "working")]
    for create in market.creates:
        name = create["env"]["FLEET_WORKER_NAME"]
        own = applications[pools.of_label(name, applications)]
        assert (create["image"], create["env"]["FLEET_QUEUES"]) == (f"{own.preset}:1", own.queue)
        assert create["env"].keys() & {"RQ_REDIS_URL", "CELERY_BROKER_URL"} == {own.broker_variable}
        assert [worker.name for worker in own.source.read().workers] == [name]

    everything = sorted([*jobs["default"], *jobs["speech"]])
    application.let_go(*everything)
    eventually(lambda: application.jobs("ended") == everything)
    for name, each in applications.items():
        eventually(lambda each=each: each.reads(running=0, completed=12))
        policy.change({"max_wait_minutes": 120}, "ann", pool=name)
    for _ in range(40):
        if market.containers:
            tick(minutes=10)
    speech.close()

    assert not market.containers
    assert application.jobs("began") == everything
    assert sorted(Instance.objects.values_list("pool", "phase", "jobs")) == [(name, "gone", 12) for name in jobs]
