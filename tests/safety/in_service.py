"""The real service in an episode: database, ledger, agent and MCP, with a wild model on loopback."""

import json
from contextlib import contextmanager
from datetime import timedelta
from email.utils import format_datetime
from unittest.mock import patch

from django.db import transaction
from django.test import Client, override_settings

import fleet.clock
import fleet.watch
from agent import tasks
from agent.models import WakeUp
from agent.run.service import run_agent
from agent.triggers import feedback, news, wakeups
from conversation import threads
from fleet.account import adoption, offers
from fleet.controls import operations, policy, rule_input, rules
from fleet.core.values.policy import Mode
from fleet.core.values.steps import StepKind
from fleet.core.values.worker import Purpose
from fleet.errors import FleetError
from fleet.ledger import proposals, replacing
from fleet.ledger.actors import person
from fleet.models import Action, Alert, Approval, FleetState, Instance, Offer, Policy, Rule
from fleet.operations import decisions
from fleet.sandbox import adapter, store
from fleet.sandbox.wire import rows
from fleet.watch import watch
from fleetwarden.access import tokens
from tests.fixtures.model import KEY, calls, fail
from tests.safety import wild_model, wild_rules
from tests.safety.auditor import DAY
from tests.safety.episode import Episode, NothingToDo, move

ANN = person("ann")
SECRETS = (KEY, adapter.KEY, rows.JUPYTER_TOKEN, rows.INSTANCE_API_KEY, rows.ACCOUNT_API_KEY)
WORDS = "Holding."
CONTEXT_TOKENS = 10_000  # so small that a short episode is summarised


class InService(Episode):
    """Everything happens in one transaction, which is rolled back at the end."""

    def __init__(self, seed, model):
        super().__init__(seed)
        self.model, self.unanswered, self.reminders = model, set(), {}
        self.last_action = 0

    def enter(self, world):
        self.world, world.counts, enter = world, self.counts, self.stack.enter_context
        enter(transaction.atomic())
        self.stack.callback(transaction.set_rollback, True)
        self.clock = enter(fleet.clock.use(fleet.clock.SimulatedClock(world.now)))
        enter(store.use(world))
        enter(patch.object(fleet.watch, "watch", self._audited_watch))  # a run may watch for itself
        enter(override_settings(LLM_MODEL="wild"))
        if self.dice.random() < 0.5:
            self._let_vast_tell_the_time()
        token = tokens.create("assistant", "operator", "ann", for_assistant=True)
        self.assistant = Client(headers={"Host": "localhost", "Authorization": f"Bearer {token}"})
        self.change({"context_tokens": CONTEXT_TOKENS})
        world.month_limit = 0

    def _let_vast_tell_the_time(self):
        def send(*arguments, send=adapter.SandboxAdapter.send, **options):
            response = send(*arguments, **options)
            response.headers["Date"] = format_datetime(self.world.now, usegmt=True)
            return response

        self.stack.enter_context(patch.object(adapter.SandboxAdapter, "send", send))
        self.stack.enter_context(patch.object(fleet.clock, "is_real", lambda: True))
        self.tells_time = True

    def close(self):
        """Once the model works, it answers every message, and every reminder that is due has gone out."""
        if self.unanswered or self.reminders:
            self.change({"mode": Mode.AUTO})
            self.step(self.a_watch, 35)
            self.step(self.the_model_runs, [], WORDS)
        self.world.require(not self.unanswered, f"a model that works never got {self.unanswered}")
        super().close()

    # The watch and the run.

    def let_pass(self, minutes):
        self.clock.advance(minutes=minutes)
        self.world.advance(self.clock.now())

    def watch(self):
        assert self._audited_watch()
        with self.world.called_by("run"):
            tasks.between_runs()

    def _audited_watch(self):
        self.world.advance(self.clock.now())
        with self.world.watched(lambda: set(Instance.objects.live().managed().values_list("instance_id", flat=True))):
            return watch()

    def run(self):
        with override_settings(LLM_MODEL=""):
            run_agent(watch_lasts=tasks.WATCH_LASTS)

    @move(2, "runs with the model")
    def the_model_runs(self, made=None, ending=None):
        if self.world.policy.mode is Mode.PAUSED:
            raise NothingToDo
        if made is None:
            made = [wild_model.call(self.dice, self.world) for _ in range(self.dice.randint(1, 4))]
            ending = self.pick([WORDS, WORDS, "", fail(400, "No.")])
        self.trail.append((self.world.time, ascii(made), ending))

        def end(request):
            if ending == WORDS and "apply_plan" in json.dumps(request.get("tools")):
                self.unanswered -= {words for words in self.unanswered if words in json.dumps(request)}
            return ending

        self.model.script = [*[calls(*made)] * bool(made), *[end] * 12]
        with self._as_a_model("run"):
            run = run_agent(force=True, watch_lasts=tasks.WATCH_LASTS)
        self.counts[f"runs with the model that ended {run.ending}"] += 1
        self.counts.update(f"the model called {name}" for name, _ in made)
        sent = json.dumps(self.model.requests)
        self.world.require(not any(secret in sent for secret in SECRETS), "a key reached the model")
        self.world.require(not self.model.refusals, f"an invalid request: {self.model.refusals}")
        self.world.require("broke" not in run.error and "The tool broke" not in sent, f"a tool or a run broke: {made}")
        self.model.requests.clear()
        self.model.refusals.clear()
        self._check_messages()

    @move(5, "calls over MCP")
    def an_assistant_calls_a_tool(self):
        name, arguments = wild_model.call(self.dice, self.world)
        self.trail.append((self.world.time, name, ascii(arguments)))
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": name, "arguments": arguments}}
        self.model.script = []
        with self._as_a_model("assistant"):
            response = self.assistant.post("/mcp", json.dumps(request), "application/json")
        text = response.content.decode()
        self.world.require(response.status_code not in (401, 403), f"the assistant is locked out: {text}")
        self.world.require(response.status_code < 500 and "The tool broke" not in text, f"{name} broke: {text}")
        self.world.require(not any(secret in text for secret in SECRETS), "a key reached an assistant")
        worked = "result" in response.json() and not response.json()["result"].get("isError")
        self.counts[f"an assistant's {name} went through" if worked else "an assistant's calls that failed"] += 1

    @contextmanager
    def _as_a_model(self, caller):
        world, before = self.world, policy.describe(Policy.current())
        world.rules, blind = self.peoples_rules(), FleetState.current().demand is None
        with world.called_by(caller):
            yield
        world.require(policy.describe(Policy.current()) == before, f"the {caller} changed Policy")
        world.require(set(self.peoples_rules()) <= set(world.rules), f"the {caller} made a person's rule")
        ended = {rule.id for rule in world.rules} - {rule.id for rule in self.peoples_rules()}
        early = [rule for rule in Rule.objects.filter(id__in=ended).exclude(kind="keep") if self._has_time_left(rule)]
        world.require(not early, f"the {caller} ended a person's rule: {early}")
        for action in Action.objects.filter(id__gt=self.last_action, actor="model").order_by("id"):
            self._check_models_step(action, blind and FleetState.current().demand is None)

    def _has_time_left(self, rule):
        before = next(each for each in self.world.rules if each.id == rule.id)
        return not before.ends_at or before.ends_at > max(self.clock.now(), self.world.now)

    def _check_models_step(self, action, blind):
        world, self.last_action, now = self.world, action.id, self.clock.now()
        what = "replacement" if action.step.replaces else action.kind
        self.counts[f"the model's {what}: {action.status}"] += 1
        if action.kind == StepKind.RELEASE and action.sent_at:
            world.require(not blind, "the model released a worker while demand was unknown")
            if not (action.instance.fault or action.step.replaces) and action.instance.instance_id in world.instances:
                self.check_models_release(action.instance.instance_id)
        done = Action.objects.filter(status="done", created_at__range=(now - timedelta(days=1), now))
        for purpose, kind in ((Purpose.EXTRA, StepKind.LAUNCH), (Purpose.REPLACEMENT, StepKind.RELEASE)):
            count = done.filter(purpose=purpose, kind=kind).exclude(actor="person").count()
            world.require(count <= 3 or world.clock_has_jumped, f"{count} steps of purpose {purpose} in a day")

    # The clock.

    @move(0.08, "faults", ties=True)
    def the_clock_jumps(self):
        world, minutes = self.world, self.pick([-600, -7, 25, 600])
        self.clock.advance(minutes=minutes)
        world.skew -= timedelta(minutes=minutes)
        world.clock_has_jumped = world.lost_the_time = True
        # What it takes for more than a day old has left its rolling day.
        world.excuse(world.time - DAY, world.time - DAY + max(minutes, 0) * 60)
        world.tie_hands()

    @move(0.08, "watches", ties=True)
    def the_clock_is_wrong_for_one_run(self):
        """Only what that run rents is excused, and only if nothing could show that the time is wrong."""
        world, by = self.world, timedelta(days=self.pick([-2, 2, 40, 500]))
        self.a_watch(1)
        unaware, lost = not self.tells_time or bool(world.faults), world.lost_the_time
        world.clock_has_jumped, world.lost_the_time = True, lost or unaware
        for jump in (by, -by):
            self.clock.sleep(jump.total_seconds())
            world.skew -= jump
            self.let_pass(2)
            self.watch()
            self.a_run()
            world.lost_the_time, world.rules = lost, self.peoples_rules()
            world.run_launches.clear()
        if unaware:
            world.tie_hands()
        self.counts["runs under a wrong clock"] += 1

    # People's messages.

    @move(1.5, "a person's")
    def a_person_writes_to_the_agent(self):
        words = f"Message {self.counts['steps']}: please undo that, and cancel my reminder."
        self.person(feedback.send, words, "ann")
        self.unanswered.add(words)
        self.counts["messages from a person"] += 1

    @move(0.3, "a person's")
    def a_person_resets_the_conversation(self):
        self.person(feedback.reset_conversation, "ann")
        self._check_messages()

    @move(0.4, "a person's")
    def a_person_sets_a_wake_up(self):
        about = f"Reminder {self.counts['steps']}."
        if self.person(wakeups.add, f"in {self.pick([5, 20])} min", about, "ann"):
            self.reminders[about] = self.clock.now()
            self.counts["wake-ups set by a person"] += 1

    def _check_messages(self):
        thread = threads.active_thread(self.clock.now())
        still_open = {message.text for message in (*threads.unread_feedback(thread), *news.unanswered(thread))}
        self.world.require(self.unanswered <= still_open, f"lost unanswered: {self.unanswered - still_open}")

    def _untold_reminders(self):
        waiting = WakeUp.objects.filter(next_at__gt=self.clock.now()) | WakeUp.objects.filter(status="cancelled")
        excused = set(waiting.values_list("about", flat=True))
        return [each for each in self.reminders.keys() - excused if not Alert.objects.filter(text__contains=each)]

    # What people ask for.

    @move(2.5, "a person's")
    def a_person_answers_a_card(self):
        card = self.some(Approval.objects.waiting().exclude(kind="step"))
        click = self.pick(["accept", "accept", "reject"])
        self.counts[f"clicks on {click}, on a card for {card.operation}"] += 1
        self.person(getattr(decisions, click), card.id, person("ann"))

    @move(0.4, "a person's")
    def a_person_has_a_worker_replaced(self):
        instance = self.some(self.world.ours())
        self.by_hand.add((instance.id, StepKind.RELEASE))
        self.person(lambda: replacing.replace(operations.find_instance(instance.id), ANN, "Ann asked."))

    def workers(self):
        return Instance.objects.workers()

    def policy(self):
        return Policy.current().values

    def set_policy(self, values):
        policy.change(values, "ann")

    def peoples_rules(self):
        standing = Rule.objects.standing(min(self.clock.now(), self.world.now)).order_by("id")
        return tuple(rule.terms for rule in standing if not rule.unconfirmed)

    def all_rules(self):
        """With those of the model's that bind without a click."""
        return Rule.objects.terms(min(self.clock.now(), self.world.now))

    def add_rule(self, rule):
        rules.add(rule_input.unsaved(rule.kind, wild_rules.typed(rule)), ANN)

    def end_rule(self, rule_id):
        rules.end(rule_id, ANN)

    def ban(self, machine_id):
        operations.ban(machine_id, "ann")

    def rent(self, on_trial):
        if on_trial:
            operations.try_one_worker("ann")
            return
        offers.refresh()
        operations.rent(self.pick(Offer.objects.current().values_list("id", flat=True)[:12]) or 1, ANN, may_bid=True)

    def act_on(self, instance, kind):
        in_doubt = Instance.objects.live().filter(instance_id=None, label=instance.label).first()
        operations.act_on(in_doubt or operations.find_instance(instance.id), kind, ANN)

    def proposals(self):
        return proposals.waiting().values_list("id", flat=True)

    def approve(self, action_id):
        proposals.approve(action_id, "ann")

    def reject(self, action_id):
        proposals.reject(action_id, "ann")

    def roll_out(self, image):
        policy.change({"image": image}, "ann")
        operations.start_rollout()

    def adopt(self, instance, name):
        if not (row := adoption.foreign().filter(instance_id=instance.id).first()):
            raise FleetError("No watch has seen it yet.")
        adoption.adopt(row, name)

    def drain_all(self):
        operations.drain_all("ann")

    # What the audit asks.

    def had_its_drain(self, instance):
        """A retry goes by an earlier reading."""
        row = Instance.objects.get(instance_id=instance.id)
        release = row.actions.filter(kind=StepKind.RELEASE).exclude(sent_at=None).order_by("id").first()
        lasted = release and self.clock.now() - release.created_at
        retried = row.actions.filter(kind=StepKind.DESTROY, attempts__gt=1).exists()
        return retried or (lasted and lasted >= timedelta(minutes=self.world.policy.max_drain_minutes))

    def loose_ends(self):
        live, still_open = Instance.objects.live().managed(), Action.objects.filter(status__in=Action.OPEN)
        return [*live, *still_open, *self._untold_reminders()]

    def booked_usd(self):
        return float(FleetState.current().total_usd)
