"""Made-up history, written straight into the tables. Its daily amounts reach the scale target in FULL_DAYS."""

import json
import secrets
from datetime import timedelta
from itertools import islice
from random import Random

from django.core.management.color import no_style
from django.db import connection, transaction
from django.db.models import Max

from agent.models import KnowledgeEntry, NoteChange, RequestedDiagnosis, Run, WakeUp
from conversation import threads
from conversation.models import Message, Preamble, Request, Thread
from fleet.core.guard import transitions
from fleet.core.values.policy import PolicyValues
from fleet.core.values.steps import Step, StepKind
from fleet.models import (
    Action,
    Alert,
    Approval,
    Change,
    CostEntry,
    Earning,
    Instance,
    InstanceEvent,
    Machine,
    PolicyChange,
    Rule,
    Sample,
    columns,
)
from fleet.models.history import BidDay, QueueDay
from fleet.store import costs
from fleet.store.history import EVERY_SAMPLE_FOR, LASTING_SAMPLES_FOR

FULL_DAYS = 730
FULL = {"messages": 1_000_000, "actions": 100_000}
SENTENCES = (
    "Demand: {} jobs are waiting, and the oldest has waited 14 minutes.",
    "Instance {} is still loading its parameters, so nothing more is rented.",
    "Spend is ${}.20 of the day's limit.",
    "Offer {} costs less per job than the slowest worker.",
    "The queue usually shortens after midnight, as it did on day {}.",
)
# What a run with a model writes. Every fifth ends in feedback or a summary instead.
TURN = ("observation", "tool_call", "tool_result", "tool_call", "tool_result", "tool_call", "tool_result", "reply")
SPEAKERS = {"observation": "planner", "feedback": "operator", "tool_result": "system", "summary": "system"}
QUIET = {"ending": "quiet", "model_calls": 0, "prompt_tokens": 0}
BUSY = {"ending": "applied", "model_calls": 4, "prompt_tokens": 36_000}


class History:
    def __init__(self, days, end, quotes):
        self.days, self.end, self.start, self.quotes = days, end, end - timedelta(days=days), quotes
        self.random, self.thread = Random(1), threads.active_thread(self.start)

    @transaction.atomic
    def write(self):
        self.runs = self._insert(Run(mode="auto", trigger="schedule", plan_reason=self._text(2)), self._runs())
        self.instances = self._insert(self._gone_instance(), self._instances())
        self.actions = self._insert(self._action(), self._actions())
        self._insert(InstanceEvent(), self._events())
        self._insert(CostEntry(working=9, idle=2, disk=1, jobs=900), self._costs())
        costs.reopen(self.start.date())
        self._insert(Sample(pending=40, need=9e3, ready=9e3, instances=500, usd_per_hour=400), self._samples())
        self._insert(Alert(kind="worker_sick", severity="warning", text=self._text(2)), self._alerts())
        self._write_conversation()
        self._write_steering()
        self._write_days()

    def _write_conversation(self):
        ids = self._insert(Message(thread=self.thread), self._messages())
        preamble = Preamble.objects.get_or_create(digest="seeded", system=SENTENCES[0], tools="[]")[0]
        request = Request(thread=self.thread, model="seeded", preamble=preamble, estimated_tokens=9000)
        self._insert(request, self._requests(ids))
        diagnosis = Thread(is_main=False, parent=self.thread, title="Diagnosis")
        ids = self._insert(diagnosis, ({"created_at": at} for _, at in self._moments(5 * self.days)))
        asked = ({"thread_id": ids[n], "started_at": at} for n, at in self._moments(len(ids)))
        self._insert(RequestedDiagnosis(prompt_tokens=4000, completion_tokens=200), asked)

    def _write_steering(self):
        daily = [at for _, at in self._moments(self.days)]
        rule = Rule(kind="cap", instances=400, status="ended")
        self._insert(rule, ({"created_at": at, "starts_at": at} for at in daily))
        self._insert(PolicyChange(author="ann", changes={"disk_gb": ["90", "100"]}), ({"at": at} for at in daily))
        notes = ({"text": self._text(1), "created_at": at, "updated_at": at} for at in daily)
        ids = self._insert(KnowledgeEntry(), notes)
        edits = ({"note_id": pk, "created_at": at} for pk, at in zip(ids, daily, strict=True))
        self._insert(NoteChange(earlier_text=self._text(1), text=self._text(1), status="done"), edits)
        proposal = Approval(
            kind="operation", operation="set_policy", title="Change disk_gb", reason=self._text(1), status="accepted"
        )
        proposal.arguments, proposal.basis, proposal.actor = {"disk_gb": "100"}, {"disk_gb": "90"}, "model"
        self._insert(proposal, ({"asked_at": at} for at in daily))
        change = Change(operation="release", subject="instance fw-1", text="Release instance 1.", reason=self._text(1))
        change.actor, change.author, change.via = "planner", "planner", "automatic"
        self._insert(change, ({"at": at} for _, at in self._moments(200 * self.days)))
        wake_up = WakeUp(when="when pending < 100", about=self._text(1), status="done")
        self._insert(wake_up, ({"created_at": at, "woke_at": at} for _, at in self._moments(5 * self.days)))
        record = {"launches": 6, "boots": 5, "boot_minutes": 200, "busy_gpu_hours": 90, "busy_jobs": 5000}
        machines = ({"jobs": 5000 + n, "failures": n % 3} for n in range(round(8 * self.days) or 1))
        self._insert(Machine(hardware_class="RTX 4090", spent_usd=70, **record), machines)

    def _write_days(self):
        daily = [at for _, at in self._moments(self.days)]
        read = [QueueDay(day=at.date(), started=450_000, late=900, read_minutes=1440, read_at=at) for at in daily]
        QueueDay.objects.bulk_create(read, ignore_conflicts=True)
        sold = [Earning(day=at.date(), fil=4000, paid_proofs=400_000, challenge_proofs=9000) for at in daily]
        Earning.objects.bulk_create(sold, ignore_conflicts=True)
        bids = [BidDay(day=at.date(), hours=2400, evictions=240, discount_usd=300, lost_usd=40) for at in daily]
        BidDay.objects.bulk_create(bids, ignore_conflicts=True)

    def _runs(self):
        for n, at in self._moments(288 * self.days):
            yield {"started_at": at, "ended_at": at} | (BUSY if n % 5 < 3 else QUIET)

    def _gone_instance(self):
        row, step = Instance(), Step(kind=StepKind.LAUNCH, reason="", quote=self.quotes[0])
        row.set_worker(transitions.requested(step, "", PolicyValues(), self.start))
        row.phase, row.jobs, row.spent_usd, row.busy_hours, row.busy_jobs = "gone", 9000, 120, 150, 9000
        return row

    def _instances(self):
        first = _next_id(Instance)
        for n, at in self._moments(self._share_of("actions") / 3):
            names = dict.fromkeys(("label", "name"), f"fw-past-{secrets.token_hex(6)}")
            times = dict.fromkeys(("requested_at", "ready_at", "phase_since"), at)
            yield names | times | {"instance_id": first + n, "machine_id": self.random.randrange(6000)}

    def _action(self):
        quote = self.quotes[0]
        return Action(actor="planner", status="done", offer_id=quote.id, offered=columns.to_json(quote), usd_per_hour=1)

    def _actions(self):
        for n, at in self._moments(self._share_of("actions")):
            owners = {"instance_id": self._at(self.instances, at), "run_id": self._at(self.runs, at)}
            kind = ("launch", "release", "destroy")[n % 3]
            yield owners | {"created_at": at, "updated_at": at, "kind": kind, "reason": self._text(2)}

    def _events(self):
        for n, at in self._moments(len(self.instances)):
            for phase in ("requested", "loading", "warming", "working", "draining", "gone"):
                yield {"instance_id": self.instances[n], "at": at, "phase": phase}

    def _costs(self):
        """As many a day as a fleet of 500 has."""
        for _, at in self._moments(self.days):
            first = max(0, min(self.instances.index(self._at(self.instances, at)), len(self.instances) - 500))
            for instance_id in self.instances[first : first + 500]:
                yield {"instance_id": instance_id, "day": at.date(), "machine_id": instance_id % 6000}

    def _samples(self):
        """Those that thinning leaves."""
        for n, at in self._moments(1440 * self.days):
            if self.end - at < (EVERY_SAMPLE_FOR if n % 15 else LASTING_SAMPLES_FOR):
                yield {"at": at, "lasting": not n % 15}

    def _alerts(self):
        for n, at in self._moments(15 * self.days):
            yield {"subject": f"fw-past-{n}"} | dict.fromkeys(("opened_at", "last_seen_at", "resolved_at"), at)

    def _messages(self):
        """All in the active thread, which is the worst case."""
        first = _next_id(Message)
        for n, at in self._moments(self._share_of("messages")):
            turn, place = divmod(n, len(TURN))
            kind = TURN[place] if place != 7 or turn % 5 else ("feedback", "summary")[turn % 2]
            if not place:
                began, run_id = at, self._at(self.runs, at)
            yield {
                "created_at": began,
                "run_id": run_id,
                "kind": kind,
                "speaker": SPEAKERS.get(kind, "model"),
                "text": json.dumps({"reason": self._text(1)}) if kind == "tool_call" else self._text(4),
                "tool_name": "apply_plan" if kind.startswith("tool") else "",
                "call_id": first + n - 1 if kind == "tool_result" else None,
                "refs": {"actions": [self._at(self.actions, at)]} if place == 6 else {},
                "replaces_through": first + n - len(TURN) if kind == "summary" else None,
                "read_after": first + n if kind == "feedback" else None,
            }

    def _requests(self, messages):
        for _, at in self._moments(len(messages) / 2):
            through = self._at(messages, at)
            view = {"model": "seeded", "allowance": 30_000, "through": through, "cut": max(0, through - 120)}
            yield {"created_at": at, "run_id": self._at(self.runs, at), "view": view}

    def _share_of(self, name):
        return FULL[name] * self.days / FULL_DAYS

    def _moments(self, count):
        count = round(count) or 1
        return ((n, self.start + (self.end - self.start) * (n / count)) for n in range(count))

    def _at(self, ids, moment):
        return ids[int(len(ids) * ((moment - self.start) / (self.end - self.start)))]

    def _text(self, sentences):
        return " ".join(
            each.format(self.random.randrange(10**4)) for each in self.random.choices(SENTENCES, k=sentences)
        )

    @staticmethod
    def _insert(like, changes):
        """Rows like the given one, each with its changes. Returns their ids. The ORM would take ten times as long."""
        model, database = type(like), connection.cursor().db
        # A table that each pool keeps for itself has its own key, `row`, which the database fills in.
        fields = {field.attname: field for field in model._meta.concrete_fields if field.name != "row"}
        usual = {name: field.get_db_prep_save(getattr(like, name), database) for name, field in fields.items()}

        def prepared(name, value):
            return value if isinstance(value, int | str | None) else fields[name].get_db_prep_save(value, database)

        first = _next_id(model)
        rows = (
            tuple((usual | {name: prepared(name, value) for name, value in change.items()} | {"id": pk}).values())
            for pk, change in enumerate(changes, first)
        )
        names = ", ".join(database.ops.quote_name(field.column) for field in fields.values())
        sql = f"INSERT INTO {model._meta.db_table} ({names}) VALUES ({', '.join(['%s'] * len(fields))})"
        with database.cursor() as cursor:
            while batch := list(islice(rows, 5000)):
                cursor.executemany(sql, batch)
            for reset in database.ops.sequence_reset_sql(no_style(), [model]):
                cursor.execute(reset)
        return range(first, _next_id(model))


def _next_id(model):
    return model.objects.aggregate(last=Max("id", default=0))["last"] + 1
