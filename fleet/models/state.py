import copy
import secrets
from datetime import timedelta

from django.conf import settings
from django.db import models

from fleet import pools
from fleet.models import columns
from fleet.models.pool import Pool

# Of any installation: its prefix, and what a launch adds to that.
OUR_KIND_OF_LABEL = rf"^fw-[0-9a-f]{{6}}-({pools.NAME}-)?[0-9a-f]{{8}}$"


def configured_kind() -> str:
    if settings.SANDBOX:
        return "sandbox"
    return "live"


def new_label_prefix() -> str:
    return f"fw-{secrets.token_hex(3)}-"


class PoolColumns(models.Model):
    """The running totals and last readings of one pool."""

    # The core's own values, as JSON.
    trend = models.JSONField(default=dict)
    spend = models.JSONField(default=dict)
    health = models.JSONField(default=dict)
    notes = models.JSONField(default=dict)
    rollout = models.JSONField(null=True)
    demand = models.JSONField(null=True)

    first_watched_at = models.DateTimeField(null=True)
    listed_at = models.DateTimeField(null=True)
    demand_at = models.DateTimeField(null=True)
    total_usd = columns.money_field()
    total_jobs = models.BigIntegerField(default=0)
    demand_error = models.TextField(blank=True)
    demand_failing_since = models.DateTimeField(null=True)
    quoted_at = models.DateTimeField(null=True)
    proven_worker = models.JSONField(null=True, help_text="Policy's worker fields, as they were when they last worked.")
    blocked_since = models.DateTimeField(null=True, help_text="Since then, no plan has had the launch that it wanted.")
    blocked_by = models.TextField(blank=True)
    image_trial = models.JSONField(null=True, help_text="A switch of image that is taken back if it proves worse.")

    class Meta:
        abstract = True


POOL_COLUMNS = frozenset(field.name for field in PoolColumns._meta.fields)


class PoolState(PoolColumns):
    """It is apart from Pool, so that saving settings can't overwrite what a watch has learned."""

    pool = models.OneToOneField(Pool, models.PROTECT, primary_key=True)

    def __str__(self) -> str:
        return f"State of pool {self.pool_id}"


class FleetState(PoolColumns):
    """The one row with the state of the account, and of the pool `default`."""

    kind = models.CharField(max_length=7, default=configured_kind)
    label_prefix = models.CharField(max_length=20, default=new_label_prefix)

    clock = models.JSONField(default=dict)

    watched_at = models.DateTimeField(null=True)
    credit = columns.money_field(null=True)

    vast_error = models.TextField(blank=True)
    vast_failing_since = models.DateTimeField(null=True)

    search_day = models.DateField(null=True)
    search_rows = models.IntegerField(default=0)
    search_blocked_until = models.DateTimeField(null=True)
    gpu_names = models.JSONField(default=list)
    held_until = models.DateTimeField(null=True, help_text="The end of the hold on the plan.")
    held_plan = models.JSONField(null=True)

    site_url = models.TextField(blank=True, help_text="Where `serve` last listened, for links in alerts.")
    housekept_at = models.DateTimeField(null=True)
    charges_compared_at = models.DateTimeField(null=True)
    charges_failing_since = models.DateTimeField(null=True)
    restored_at = models.DateTimeField(null=True, help_text="Set until the spend has been rebuilt from charges.")

    class Meta:
        constraints = [models.CheckConstraint(condition=models.Q(id=1), name="one_fleet_state")]

    def __str__(self) -> str:
        return f"State of the {self.kind} fleet"

    @property
    def clock_lead(self) -> timedelta:
        """How far this machine's clock is known to be past vast.ai's, if that is more than a few minutes."""
        lead = columns.from_json(timedelta, self.clock.get("ahead") or 0)
        if lead > timedelta(minutes=5):
            return lead
        return timedelta()

    @classmethod
    def current(cls) -> "FleetState":
        """The account's, with the current pool's own columns. Write to it only through `change`."""
        state = cls.objects.get_or_create(pk=1)[0]
        if pools.current() != pools.DEFAULT:
            vars(state).update(PoolState.objects.values(*POOL_COLUMNS).get(pool_id=pools.current()))
        return state

    @classmethod
    def of_each_pool(cls) -> dict[str, "FleetState"]:
        """What `current` gives in each, the archived ones included."""
        first = cls.objects.get_or_create(pk=1)[0]
        states: dict[str, FleetState] = {pools.DEFAULT: first}
        for own in PoolState.objects.values("pool_id", *POOL_COLUMNS):
            state = copy.copy(first)
            states[own.pop("pool_id")] = state
            vars(state).update(own)
        return states

    @classmethod
    def change(cls, **values: object) -> None:
        """Writes only these columns: watch, run and pages each keep their own."""
        if pools.current() != pools.DEFAULT:
            own = {name: values.pop(name) for name in POOL_COLUMNS.intersection(values)}
            PoolState.objects.filter(pool_id=pools.current()).update(**own)
        if values and not cls.objects.update(**values):
            cls.current()
            cls.objects.update(**values)


class Lease(models.Model):
    """The right to be the one watch, or the one run, across processes and hosts."""

    name = models.CharField(max_length=20, primary_key=True)
    token = models.CharField(max_length=32, blank=True)
    holder = models.TextField(blank=True)
    expires_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return self.name


class Pace(models.Model):
    """When any process may next call one of vast.ai's endpoints."""

    endpoint = models.CharField(max_length=40, primary_key=True)
    next_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.endpoint
