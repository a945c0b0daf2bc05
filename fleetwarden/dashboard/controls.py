"""The dashboard's buttons."""

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponseBase
from django.views.decorators.http import require_POST

from agent.triggers import queueing
from fleet import clock, store
from fleet.admin import pages
from fleet.controls import operations, policy
from fleet.core.values.policy import Mode
from fleet.ledger import billing
from fleet.models import Action, FleetState, Instance, Policy
from fleet.reports import freshness
from fleet.templatetags.display import usd

MODES: dict[str, str] = {
    Mode.OBSERVE: (
        "Launches and releases are only recorded. Deadlines and limits raise alerts but are not enforced, so "
        "instances go on billing until a person releases them."
    ),
    Mode.APPROVE: "Each launch and release waits up to 30 minutes for a click. Deadlines and limits are enforced.",
    Mode.AUTO: "Instances are rented and released without asking, for up to {hourly} an hour and {daily} a day.",
}


def switch_mode(request: HttpRequest, mode: str) -> HttpResponseBase:
    if mode not in MODES:
        raise Http404
    if request.method != "POST":
        limits = Policy.current()
        consequence = MODES[mode].format(hourly=usd(limits.max_usd_per_hour), daily=usd(limits.max_usd_per_day))
        return pages.confirmation(request, title=f"Switch to {mode}", consequence=consequence, button="Switch")
    with pages.refusals_shown(request):
        policy.change({"mode": mode}, pages.name_of(request))
        messages.success(request, f"The mode is {mode}.")
    return pages.back(request)


@require_POST
def pause(request: HttpRequest) -> HttpResponseBase:
    with pages.refusals_shown(request):
        policy.change({"mode": Mode.PAUSED}, pages.name_of(request))
        messages.success(request, "Paused. Instances go on working and billing, and the limits are still enforced.")
    return pages.back(request)


@require_POST
def run_now(request: HttpRequest) -> HttpResponseBase:
    with pages.refusals_shown(request):
        queueing.run_now()
        if freshness.of(FleetState.current()).watch.stale:
            messages.warning(request, "A run is queued, but nothing has run lately. Check that `serve` is running.")
        else:
            messages.success(request, "A run is queued.")
    return pages.back(request)


def drain_all(request: HttpRequest) -> HttpResponseBase:
    if request.method != "POST":
        consequence = (
            f"Every instance of ours ({Instance.objects.live().managed().count()} now) gets no new work, has up to "
            f"{Policy.current().max_drain_minutes} minutes for the jobs in hand, and is then destroyed. Nothing is "
            "rented until an admin chooses another mode, so work will be late."
        )
        title = "Drain everything and pause"
        return pages.confirmation(request, title=title, consequence=consequence, button=title, danger=True)
    with pages.refusals_shown(request):
        actions = operations.drain_all(pages.name_of(request))
        snapshot = store.load()
        over = not snapshot.workers and snapshot.fleet_is_known(clock.now())
        said = f"Paused at {clock.now():%H:%M} UTC. {billing.still_billing(snapshot)}"
        (messages.success if over else messages.warning)(request, said)
        if earlier := billing.left_earlier(actions):
            messages.info(request, " ".join(earlier))
        if snapshot.workers and freshness.of(FleetState.current()).watch.stale:
            messages.error(request, "The watch isn't running, so nothing is destroyed until you start `serve`.")
        for action in actions:
            if action.status == Action.Status.REFUSED:
                pages.report(request, action)
    return pages.back(request)


def try_one_worker(request: HttpRequest) -> HttpResponseBase:
    if request.method != "POST":
        consequence = (
            f"The best offer is rented in any mode, for at most {usd(Policy.current().max_offer_usd_per_hour)} an "
            "hour. You get an alert when it finishes a job or fails. In observe and paused modes it is then released."
        )
        return pages.confirmation(request, title="Try one worker", consequence=consequence, button="Rent one")
    with pages.refusals_shown(request):
        pages.report(request, operations.try_one_worker(pages.name_of(request)))
    return pages.back(request)


def start_rollout(request: HttpRequest) -> HttpResponseBase:
    if request.method != "POST":
        consequence = (
            "One new worker is rented with the current image and settings. Once it works, the old ones are replaced "
            "one at a time, as the limits and the mode allow. The rollout halts if a new worker fails. "
            "If the limits have no room for the new one, one old worker is released first, but never the last one."
        )
        return pages.confirmation(request, title="Start a rollout", consequence=consequence, button="Start")
    with pages.refusals_shown(request):
        messages.success(request, f"The rollout has started. Workers to replace: {operations.start_rollout()}.")
    return pages.back(request)


@require_POST
def cancel_rollout(request: HttpRequest) -> HttpResponseBase:
    halted = (rollout := store.load().rollout) and rollout.halted
    operations.cancel_rollout()
    if halted:
        text = f"The rollout is cancelled, but the next launch will still use the settings that failed. {halted}"
        messages.warning(request, f"{text} Correct them in Policy, or go back to the last ones that worked.")
    else:
        messages.success(request, "The rollout is cancelled. Workers of both versions go on.")
    return pages.back(request)


def go_back(request: HttpRequest) -> HttpResponseBase:
    if request.method == "POST":
        with pages.refusals_shown(request):
            operations.go_back(pages.name_of(request))
            messages.success(request, "Policy is back on the last settings that worked, and new launches use them.")
        return pages.back(request)
    now, proven = Policy.current(), policy.way_back(store.load().health) or {}
    return pages.confirmation(
        request,
        title="Go back to the last settings that worked",
        consequence="These fields of Policy change back, and any rollout ends. Running workers stay as they are.",
        items=[
            f"{name}: {policy.shown(name, old) or 'empty'}" for name, old in proven.items() if old != getattr(now, name)
        ],
        button="Go back",
    )
