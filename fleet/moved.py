"""Keeps the import paths of earlier releases working. Our own code uses the new ones."""

import sys
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType

# The old package and the new one, and the modules that went from one to the other. "old>new" is also renamed.
MOVES = {
    (
        "fleet.core",
        "fleet.core.values",
    ): "alert_kinds average demand lifecycle>timeouts market notes policy records snapshot spend steps worker",
    (
        "fleet.core",
        "fleet.core.forecast",
    ): "backlog capacity deadlines>due_jobs estimates need saturation sizing spells trend>learning unlisted",
    ("fleet.core", "fleet.core.money"): "accrual budget limits",
    ("fleet.core", "fleet.core.guard"): "eligibility health>breaker rollout transitions",
    (
        "fleet.core",
        "fleet.core.watch",
    ): "blame concerns enforce faults findings observe output phases reconcile shedding sight",
    ("fleet.core", "fleet.core.planner"): "draft growing ranking replacing shrinking",
    ("fleet", "fleet.text"): "countries redaction untrusted",
    ("fleet", "fleet.alerts"): "notify>delivery",
    ("fleet", "fleet.store"): "costs leases machines retention timeline",
    ("fleet", "fleet.account"): "adoption charges connections offers pacing",
    ("fleet", "fleet.ledger"): "actions actors executors planning proposals settlement",
    ("fleet", "fleet.controls"): "operations policy restore rules validation",
    ("fleet", "fleet.watch"): "readings troubles",
    ("fleet", "fleet.reports"): "performance>machine_report status status_text",
    ("agent", "agent.llm"): "loop text",
    ("agent", "agent.triggers"): "feedback news queueing",
    ("agent", "agent.memory"): "knowledge prompt recall",
    ("agent", "agent.diagnosis"): "examination",
    ("agent", "agent.run"): "consulting observation plans rehearsal service turn",
    ("fleetwarden.api", "fleetwarden.access"): "access>bearer admin tokens",
    ("fleetwarden", "fleetwarden.access"): "users",
    ("fleetwarden", "fleetwarden.middleware"): "viewer",
    ("fleetwarden", "fleetwarden.site"): "navigation",
    ("fleetwarden", "fleetwarden.monitoring"): "liveness",
    ("fleetwarden", "fleetwarden.serving"): "first_day",
}
MODULES = {
    f"{old}.{name.partition('>')[0]}": f"{new}.{name.rpartition('>')[2]}"
    for (old, new), names in MOVES.items()
    for name in names.split()
}
# Names that have left their module, by its old path.
NAMES: dict[str, dict[str, object]] = {
    "agent.plans": {
        "current": "fleet.ledger.planning:make_plan",
        "REJECTION_STANDS": "fleet.core.values.timeouts:REJECTION_STANDS",
        "within": "fleet.ledger.planning:within",
        "rejected_lately": "fleet.store.snapshots:rejected_lately",
    },
    "fleet.core.draft": {"launch_allowance": "fleet.core.guard.allowance:launch_allowance"},
    "fleet.core.enforce": {
        "is_blind": lambda snapshot, now: snapshot.is_blind(now),
        "watched_in_every_mode": lambda worker: worker.watched_in_every_mode,
    },
    "fleet.core.growing": {
        name: f"fleet.core.planner.selling:{name}"
        for name in ("market_pause", "market_wants_more", "market_usd_per_job", "step_into_market")
    },
    "fleet.core.shrinking": {"step_out_of_market": "fleet.core.planner.selling:step_out_of_market"},
    "fleet.core.health": {"Rollout": "fleet.core.values.launches:Rollout"},
}


class _Finder(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in MODULES else None

    def exec_module(self, module: ModuleType) -> None:
        """The old path names the very same module, so that there is one of each class and each setting."""
        moved = sys.modules[module.__name__] = import_module(MODULES[module.__name__])
        for name, home in NAMES.get(module.__name__, {}).items():
            setattr(moved, name, resolve_name(home) if isinstance(home, str) else home)


def install() -> None:
    # First, so that a compiled file that an upgrade left at an old path is never loaded.
    sys.meta_path.insert(0, _Finder())
