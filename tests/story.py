"""A few hours in the life of a live installation, which leave rows of every model. All of it is on loopback."""

from django.contrib.auth.models import Group, User
from django.test import Client

from agent import diagnosis, tasks
from agent.memory import knowledge
from agent.run import service
from agent.triggers import feedback, wakeups
from fleet import checkin, roles
from fleet.controls import operations, policy, rules
from fleet.core.values.steps import ActorKind, StepKind
from fleet.ledger.actors import Actor, person
from fleet.models import Instance, Rule
from fleet.operations import decisions, read
from fleet.sandbox.instance import State
from fleet.watch import watch
from fleetwarden.access import tokens
from fleetwarden.models import Installation
from tests.fixtures.model import call, calls

EXAMINATION = calls(*((name, {}) for name in ("get_status", "get_logs", "get_pushed_logs", "get_history")))
SURVEY = calls(*((name, {}) for name in ("get_demand", "get_fleet", "get_offers", "get_history")))


def live_settings(server, key="a-key-for-the-sandbox"):
    urls = {"VAST_URL": server.url, "DEMAND_URL": server.queue_url, "PUBLIC_URL": "http://localhost"}
    return {"SANDBOX": False, "VAST_API_KEY": key, **urls}


class Story:
    """`echo` is text that hosts, people and the model all repeat. `worker` holds Policy's fields for the worker."""

    def __init__(self, world, clock, model, echo="", **worker):
        self.world, self.clock, self.model, self.echo, self.worker = world, clock, model, echo, worker

    def tell(self):
        self._install()
        sick, spare, *_ = self._rent()
        self._fall_sick(sick)
        self._talk(sick)
        operations.act_on(spare, StepKind.RELEASE, person("operator"), f"Too dear. {self.echo}")
        operations.ban(spare.machine_id, "operator", self.echo)
        self.wait(10)
        feedback.reset_conversation("operator")
        self._propose()
        return self

    def wait(self, minutes):
        for _ in range(0, minutes, 10):
            self.clock.advance(minutes=10)
            watch()

    def run(self, *script):
        self.model.script = list(script)
        return service.run_agent(force=True)

    def _install(self):
        roles.create_groups()
        for role in roles.ROLES:
            User.objects.create_user(role).groups.add(Group.objects.get(name=role))
        self.token = tokens.create("dashboard", "viewer", "admin")
        Installation.current()
        tasks.install_schedules()
        limits = {"max_instances": 3, "max_usd_per_hour": 20, "max_usd_per_day": 400}
        policy.change({"mode": "auto", "image": "example/prover:1", **limits, **self.worker}, "admin")
        rules.add(Rule(kind="cap", usd_per_hour=19, reason=self.echo), person("operator"))
        knowledge.add("The queue is busiest on Fridays.", "operator", pinned=True)
        knowledge.propose(knowledge.add("Invoices go to Lisbon.", "operator"), text="Invoices go to Porto.")
        decisions.propose(
            read("set_policy", {"max_usd_per_day": 450, "reason": self.echo}), Actor(kind=ActorKind.MODEL)
        )
        wakeups.add("in 100 days", f"Renew the key. {self.echo}"[:150], "operator")

    def _rent(self):
        self.world.add_jobs(900, waited_minutes=30)
        self.world.rent_by_hand(f"by hand {self.echo}"[:1000])
        self.run(call("apply_plan", reason="Work is late."), "I rented what the plan asked for.")
        rented = list(Instance.objects.managed().order_by("id"))
        for instance in rented:
            self.world.force(instance.instance_id, State.WORKING)
        self.wait(30)
        return rented

    def _fall_sick(self, instance):
        rental = self.world.instances[instance.instance_id]
        rental.status_message, rental.planted_log = f"Error: {self.echo}", [f"FATAL {self.echo}"]
        token = checkin.environment(instance.label)["FLEET_CHECKIN_TOKEN"]
        report = {"phase": "working", "running": 1, "log": f"Started. {self.echo}"}
        headers = {"Authorization": f"Bearer {token}", "Host": "localhost"}
        assert Client(headers=headers).post("/checkin/", report, "application/json").status_code == 200
        self.world.force(instance.instance_id, State.OFFLINE, minutes=1)
        self.wait(10)

    def _talk(self, instance):
        feedback.send(f"Avoid Norway, and look at {instance.instance_id}. {self.echo}", "operator")
        self.run(
            SURVEY,
            call("set_rule", kind="avoid", country="NO", reason="Avoid Norway"),
            call("diagnose_instance", instance_id=instance.instance_id),
            EXAMINATION,
            "Verdict: healthy.",
            call("raise_alert", text=f"Somebody should look. {self.echo}"),
            f"Done. {self.echo}",
        )
        self.model.script = [EXAMINATION, f"Verdict: healthy. {self.echo}"]
        diagnosis.answer(diagnosis.request(Instance.objects.get(id=instance.id), "operator"))

    def _propose(self):
        policy.change({"mode": "approve", "max_instances": 5}, "admin")
        self.world.add_jobs(900, waited_minutes=30)
        feedback.send("Do we need more?", "operator")
        self.run(
            call("recall", query="Norway"),
            call("show", what="table", table="instances"),
            call("apply_plan", reason="Work is late."),
            "Yes. Please approve.",
        )
