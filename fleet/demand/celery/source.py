import re
from collections import Counter
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from importlib import import_module
from typing import Annotated

from pydantic import AwareDatetime, BaseModel, Field, TypeAdapter, ValidationError

from fleet import clock
from fleet.core.values.demand import Demand, QueueWorker
from fleet.demand import schemes, urls
from fleet.demand.celery import control
from fleet.demand.report import UPCOMING_SECONDS, WorkerReport, by_name, worker_of
from fleet.demand.source import Advice, DemandError, never_seen
from fleet.text import untrusted

# In the order in which a task passes through them, so that one that moves on meanwhile is never missed.
INSPECTION: tuple[control.Command, ...] = (
    ("active_queues", {}),
    ("scheduled", {}),
    ("reserved", {}),
    ("active", {"safe": True}),
    ("stats", {}),
)
# A drained plain worker still starts a timed task that it holds, and must not be destroyed just before.
ABOUT_TO_START = timedelta(minutes=10)  # a retry comes after three
# Our start script says in each name how many processes the instance has, so that a silent one is noticed.
ONE_OF_SEVERAL = re.compile(r"gpu\d+of(\d{1,3})@")


class Queue(BaseModel):
    name: str


class Timed(BaseModel):
    eta: AwareDatetime | None = None


class Route(BaseModel):
    routing_key: str | None = None


class Task(BaseModel):
    delivery_info: Route | None = None


class Own(BaseModel):
    """What the preset's worker adds to its statistics."""

    running: untrusted.Jobs
    completed: Annotated[untrusted.Counter, Field(le=10**12)]
    failed: Annotated[untrusted.Counter, Field(le=10**12)]
    cordoned: bool


class Stats(BaseModel):
    total: dict[str, untrusted.Counter]  # tasks started, by name
    fleetwarden: Own | None = None


QUEUES = TypeAdapter(list[Queue])
LOAD = TypeAdapter(tuple[list[Timed], list[Task], list[Task], Stats])


@dataclass(frozen=True, kw_only=True)
class Node:
    name: str
    queues: frozenset[str]
    answered: bool = False  # all that follows
    timed: tuple[datetime, ...] = ()
    reserved: tuple[str, ...] = ()  # the routing key of each task
    active: tuple[str, ...] = ()
    started: int = 0
    own: Own | None = None

    def count(self, routes: tuple[str, ...], queues: tuple[str, ...]) -> int:
        """A plain worker may serve other queues too."""
        others = self.queues.difference(queues)
        return sum(route not in others for route in routes)

    def due_within(self, time: timedelta) -> int:
        return sum(eta <= clock.now() + time for eta in self.timed)

    def report(self) -> WorkerReport:
        if self.own:
            figures = self.own.model_dump() | {"cordoned": self.own.cordoned or not self.queues}
            return WorkerReport(name=worker_of(self.name), **figures)
        in_hand = len(self.active + self.reserved) + (0 if self.queues else self.due_within(ABOUT_TO_START))
        return WorkerReport(
            name=worker_of(self.name),
            running=in_hand if self.answered else None,
            completed=min(max(self.started - len(self.active), 0), 10**12) if self.answered else None,
            cordoned=not self.queues,
        )


class CelerySource:
    def __init__(self, url: str, most_reruns: int | None = None) -> None:
        self._most_reruns = most_reruns
        self._broker = urls.broker(url)
        self._queues = schemes.queues(url)

    def read(self) -> Demand:
        with self._visit() as broker:
            if self._most_reruns is not None:
                broker.limit_reruns(self._most_reruns)
            backlog, outcomes = broker.read()
            answers = control.call(broker, INSPECTION)
            stranded = 0 if answers.listeners else broker.stranded()
        everyone = _nodes(answers)
        # A drained worker takes from no queue, so nothing says whose it was.
        nodes = [node for node in everyone if not node.queues or node.queues.intersection(self._queues)]
        all_answered = len(everyone) >= answers.listeners and all(node.answered for node in nodes)
        short = _short_of_a_process(nodes)
        workers = by_name((node.report() for node in nodes), summed=True)
        plain = [node for node in nodes if node.answered and not node.own]
        reserved = sum(node.count(node.reserved, self._queues) for node in plain)
        active = sum(node.count(node.active, self._queues) for node in plain)
        ours = sum(node.own.running for node in nodes if node.own and node.queues)
        timed = sum(node.due_within(timedelta(seconds=UPCOMING_SECONDS)) for node in plain)
        # A plain worker doesn't say which of its tasks failed.
        all_counted = not plain and not answers.unreadable
        losses_known = outcomes.recorded or all_counted
        return Demand(
            pending=backlog.due + outcomes.waiting + stranded + reserved,
            running=max(outcomes.running, ours) + active if all_answered else None,
            completed=outcomes.completed if all_counted else None,
            failed=outcomes.failed if all_counted else None,
            lost=outcomes.lost if losses_known else None,
            run_again=outcomes.run_again if losses_known else None,
            commonest_error=outcomes.commonest_error,
            upcoming=backlog.upcoming + outcomes.upcoming + timed,
            workers=tuple(_unknown_load(worker) if worker.name in short else worker for worker in workers),
            drops_silent=True,
            hides_failures=not all_counted,
        )

    def drain(self, name: str) -> bool:
        return self._order(name, drained=True)

    def resume(self, name: str) -> bool:
        return self._order(name, drained=False)

    def advice(self) -> list[Advice]:
        with self._visit() as broker:
            unknown = [queue for queue in self._queues if not broker.knows(queue)]
            answers = control.call(broker, [("ping", {})])
        advice = [never_seen(self._broker.title, f"the Celery queue {queue!r}") for queue in unknown]
        if answers.unreadable:
            text = "Some Celery workers don't answer in JSON. Fleetwarden reads only JSON, so it can't list them."
            advice.append(
                Advice(text, "Set task_serializer to json. Workers of the celery preset always answer in it.")
            )
        elif (silent := answers.listeners - len(answers.by_node)) > 0:
            text = f"{silent} of {answers.listeners} Celery workers didn't answer, so their load is unknown."
            advice.append(Advice(text, "A busy solo pool can't answer: use --pool threads --concurrency 1."))
        return advice

    def _order(self, name: str, *, drained: bool) -> bool:
        """Both orders are safe to repeat, so one that some process may have missed is an error, and is sent again."""
        with self._visit() as broker:
            broker.mark(name, drained=drained)
            roll_call = control.call(broker, INSPECTION[:1])
            nodes = [node for node in _nodes(roll_call) if worker_of(node.name) == name]
            if not nodes and len(roll_call.by_node) < roll_call.listeners:
                raise DemandError("The worker wasn't found, but some Celery workers didn't answer.")
            if not nodes:
                return False
            queues = sorted(set(self._queues).union(*(node.queues for node in nodes)))[: 2 * urls.MAX_QUEUES]
            method = "cancel_consumer" if drained else "add_consumer"
            orders = [(method, {"queue": queue}) for queue in queues]
            answers = control.call(broker, orders, [node.name for node in nodes]).by_node
        if _short_of_a_process(nodes) or any(len(answers.get(node.name, ())) < len(orders) for node in nodes):
            raise DemandError("Some of the instance's Celery workers didn't answer.")
        return True

    def _visit(self) -> AbstractContextManager[control.Broker]:
        driver = import_module(f"{__package__}.{'on_redis' if self._broker.is_redis else 'on_rabbitmq'}")
        visit: AbstractContextManager[control.Broker] = driver.visit(self._broker)
        return visit


def _nodes(answers: control.Answers) -> list[Node]:
    nodes = (_node(name, given) for name, given in sorted(answers.by_node.items()))
    return [node for node in nodes if node]


def _node(name: str, given: dict[int, object]) -> Node | None:
    """Takes the answers to INSPECTION. A bad one counts as none, so one host can't hide the others."""
    node = None
    try:
        node = Node(name=name, queues=frozenset(queue.name for queue in QUEUES.validate_python(given.get(0))))
        timed, reserved, active, stats = LOAD.validate_python([given.get(place) for place in range(1, 5)])
    except ValidationError:
        return node
    return replace(
        node,
        answered=True,
        timed=tuple(task.eta for task in timed if task.eta),
        reserved=_routes(reserved),
        active=_routes(active),
        started=sum(stats.total.values()),
        own=stats.fleetwarden,
    )


def _routes(tasks: list[Task]) -> tuple[str, ...]:
    return tuple((task.delivery_info or Route()).routing_key or "" for task in tasks)


def _short_of_a_process(nodes: list[Node]) -> set[str]:
    heard = Counter(worker_of(node.name) for node in nodes)
    sizes = ((worker_of(node.name), ONE_OF_SEVERAL.match(node.name)) for node in nodes)
    return {name for name, size in sizes if size and heard[name] < int(size[1])}


def _unknown_load(worker: QueueWorker) -> QueueWorker:
    """The silent process may hold a job, and may not have heard of a drain."""
    return replace(worker, running=None, completed=None, failed=None, cordoned=False)
