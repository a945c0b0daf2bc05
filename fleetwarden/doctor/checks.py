"""Each check, with all that its result depends on."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

from django.conf import settings
from django.utils.crypto import salted_hmac

from fleet import clock, pools
from fleet.models import Policy, Rule
from fleet.models.policy import SEARCH_FIELDS, WORKER_FIELDS
from fleetwarden.doctor import curio, local, model, queue, services
from fleetwarden.doctor.finding import Finding

QUEUE = ("DEMAND_URL", "DEMAND_QUERY")
VAST = ("VAST_API_KEY", "VAST_URL")
MODEL = ("LLM_MODEL", "OPENAI_BASE_URL", "OPENAI_API_KEY", "LLM_EXTRA_BODY")
WORKER = (*WORKER_FIELDS, "image_variables")
QUEUE_FIX = "Check DEMAND_URL against docs/demand.md, and that the queue's server is up."
TUNNEL_FIX = "Add the line from the tunnel's page to authorized_keys, and check that what it opens is up."


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[], Finding]
    fix: str = ""  # for a FleetError that doesn't name its own
    needs: str = ""  # an earlier check
    for_each_pool: bool = False
    is_instant: bool = False  # it costs next to nothing, so the checklist runs it at every look
    # A result is outdated once one of these changes.
    variables: tuple[str, ...] = ()
    fields: Collection[str] = ()  # of Policy
    reads_rules: bool = False
    lines: tuple[str, ...] = ()  # examples of what it needs in .env
    test: Callable[[], Finding] | None = None  # sends a real message, without which it hasn't passed

    @property
    def full_name(self) -> str:
        """In the current pool. Its result is kept under this."""
        if self.for_each_pool and pools.current() != pools.DEFAULT:
            return f"{self.name} ({pools.current()})"
        return self.name

    @property
    def reads_database(self) -> bool:
        return bool(self.fields) or self.reads_rules

    def basis(self, policy: Policy) -> str:
        """A digest of all that its result depends on. It is keyed, because some of that is secret."""
        values = [*map(_setting, self.variables), *(getattr(policy, name) for name in sorted(self.fields))]
        if self.reads_rules:
            values += sorted(Rule.objects.standing(clock.now()).values_list("id", flat=True))
        return salted_hmac("doctor", repr(values)).hexdigest()

    def missing_lines(self) -> tuple[str, ...]:
        """Empty once the first of them is set."""
        if self.lines and not _setting(self.lines[0].partition("=")[0]):
            return tuple(map(pools.in_own_terms, self.lines))
        return ()


def _setting(name: str) -> object:
    if name == "DEMAND_URL":
        return pools.demand_url()
    if name == "DEMAND_QUERY":
        return pools.demand_query()
    return getattr(settings, name)


_of_queue = partial(Check, fix=QUEUE_FIX, for_each_pool=True, variables=QUEUE)

CHECKS = (
    Check("Settings", local.settings_and_files, is_instant=True),
    Check("Site", local.site, variables=("PUBLIC_URL",), lines=("PUBLIC_URL=https://fleet.example.com",)),
    Check("Database", local.database_state, "docs/operations.md says how to set up, upgrade and restore it."),
    Check("Runs", local.runs, needs="Database", is_instant=True),
    Check("Worker", local.worker, needs="Database", for_each_pool=True, is_instant=True),
    Check("Limits", local.limits, needs="Database", is_instant=True),
    Check(
        "vast.ai key",
        services.vast_key,
        services.KEY_FIX,
        needs="Database",
        variables=VAST,
        lines=("VAST_API_KEY=YOUR-KEY",),
    ),
    Check(
        "Credit",
        services.credit,
        "Give the key the permission user_read.",
        needs="vast.ai key",
        variables=VAST,
        fields=("max_usd_per_day", "max_usd_per_hour"),
    ),
    Check(
        "Timers",
        services.timers,
        "Try a key with more permissions, but never billing_write.",
        needs="vast.ai key",
        variables=VAST,
        fields=("max_unattended_hours",),
    ),
    Check(
        "Offers",
        services.offer_yield,
        "Give the key the permission misc, or try later.",
        needs="vast.ai key",
        for_each_pool=True,
        variables=VAST,
        fields=(*SEARCH_FIELDS, "use_bids"),
        reads_rules=True,
    ),
    _of_queue(
        "Demand",
        queue.demand,
        needs="Database",
        fields=("task_types",),
        lines=("DEMAND_URL=rq+redis://:PASSWORD@127.0.0.1:6379/0?queue=NAME",),
    ),
    _of_queue("Curio", curio.safety, needs="Demand", fields=("task_types", "preset", "start_script")),
    _of_queue(
        "Prover",
        curio.prover,
        needs="Demand",
        fields=(*WORKER, "download_gb", "usd_per_fil", "usd_earned_per_job", "max_usd_per_job"),
    ),
    _of_queue("Broker", queue.broker, needs="Database", fields=WORKER),
    Check("Tunnel", queue.tunnel, TUNNEL_FIX, needs="Database", for_each_pool=True, fields=("environment",)),
    _of_queue("Start script", queue.start_script, needs="Database", variables=(*QUEUE, "PUBLIC_URL"), fields=WORKER),
    _of_queue("Serializer", queue.serializer, needs="Demand", fields=WORKER),
    _of_queue("Bids", queue.bids, needs="Database", fields=("use_bids", "retry_lost_jobs", "preset", "start_script")),
    Check(
        "Model",
        model.tool_call,
        model.MODEL_FIX,
        variables=MODEL,
        lines=("LLM_MODEL=NAME", "OPENAI_BASE_URL=https://api.openai.com/v1", "OPENAI_API_KEY=YOUR-KEY"),
    ),
    Check(
        "Context",
        model.context_size,
        "Check the model's server and its log.",
        needs="Model",
        variables=MODEL,
        fields=("context_tokens",),
    ),
    Check(
        "Alerts",
        partial(services.alert_urls, send=False),
        variables=("ALERT_URLS",),
        # Pasted as it is, it must reach no public topic.
        lines=("ALERT_URLS=ntfys://NTFY-SERVER/A-LONG-SECRET-TOPIC",),
        test=partial(services.alert_urls, send=True),
    ),
    Check(
        "Heartbeat",
        partial(services.heartbeat, send=False),
        variables=("HEARTBEAT_URL",),
        lines=("HEARTBEAT_URL=https://MONITOR/YOUR-PING",),
        test=partial(services.heartbeat, send=True),
    ),
    Check("Trial", local.trial, needs="Database", for_each_pool=True, is_instant=True),
)
