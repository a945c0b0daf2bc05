from django.conf import settings
from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponseBase
from django.shortcuts import redirect
from django.urls import reverse

from fleet import pools
from fleet.admin import pages
from fleet.controls import policy
from fleet.errors import FleetError
from fleet.links import in_pool
from fleet.models import Instance, Policy, Pool
from fleet.workers import tunnel
from fleetwarden.going_live import checklist, outlook
from fleetwarden.going_live.checklist import STEPS, STEPS_BY_KEY
from fleetwarden.going_live.forms import LimitsForm, TunnelForm
from fleetwarden.going_live.worker_form import WorkerForm


def page(request: HttpRequest) -> HttpResponseBase:
    """A POST runs one step's checks, or all of them."""
    if request.method != "POST":
        items = checklist.items()
        unfinished = [item for item in items if not item.done and not item.step.is_optional]
        return pages.render(
            request,
            "admin/going_live/page.html",
            title="Going live",
            checklist=items,
            unfinished=unfinished,
            program=settings.PROGRAM,
            awaited_pools=_awaited_pools(),
        )
    if "step" not in request.GET:
        checklist.run(*STEPS)
        return redirect("admin:going_live")
    step = STEPS_BY_KEY.get(request.GET["step"])
    if step is None:
        raise Http404
    checklist.run(step)
    return redirect(step.url)


def _awaited_pools() -> list[str]:
    """Those that .env names a queue for, and that nobody has added."""
    known = {pools.variable("DEMAND_URL", name) for name in Pool.all_names()}
    unread = (name for name in settings.POOL_QUEUES if name.startswith("DEMAND_URL_") and name not in known)
    return sorted(name.removeprefix("DEMAND_URL_").lower() for name in unread)


def limits(request: HttpRequest) -> HttpResponseBase:
    with pools.use(pools.DEFAULT):
        form = LimitsForm(pages.posted(request))
        outcome = form.save(pages.actor_of(request))
    if not outcome:
        return pages.render(request, "admin/going_live/limits.html", title="Set your limits", form=form)
    pages.report(request, outcome)
    return _checked("limits")


def worker(request: HttpRequest) -> HttpResponseBase:
    form = WorkerForm(pages.posted(request))
    outcome = form.save(pages.actor_of(request))
    if outcome:
        pages.report(request, outcome)
        return _checked("worker")
    sentences = []
    if form.asks and not form.preset_notes:
        tried = Policy.current()
        policy.assign(tried, form.edits())
        sentences = outlook.of(tried)
        if form.dropped():
            sentences.append(f"The old preset's variables are removed: {', '.join(form.dropped())}.")
    return pages.render(
        request,
        "admin/going_live/worker.html",
        title=Pool.naming("Describe the worker"),
        form=form,
        outlook=sentences,
    )


def tunnel_page(request: HttpRequest) -> HttpResponseBase:
    form = TunnelForm(pages.posted(request))
    if form.save(pages.actor_of(request)):
        messages.success(request, "The key is saved for new workers. It opens nothing until you add its line.")
        if Instance.objects.live().managed().in_pool().exists():
            messages.warning(request, "Running workers keep their old settings until you start a rollout.")
        return redirect("admin:going_live_tunnel")
    return pages.render(
        request,
        "admin/going_live/tunnel.html",
        title=Pool.naming("Tunnel"),
        form=form,
        all_pools=in_pool(reverse("admin:going_live"), None),
        **_in_use(),
    )


def _in_use() -> dict[str, object]:
    variables = Policy.current().variables
    if "TUNNEL_KEY" not in variables:
        return {}
    try:
        stored = tunnel.Tunnel.of(variables)
        return {"tunnel": stored, "line": stored.authorized_key}
    except FleetError as error:
        return {"unreadable": str(error)}


def _checked(key: str) -> HttpResponseBase:
    """Runs the checks of what was just saved, and leads back to them among all pools."""
    step = STEPS_BY_KEY[key]
    with pools.use(pools.current()):
        checklist.run(step)
    url = in_pool(step.url, None)
    if step.for_each_pool and Pool.several():
        url += f"-{pools.current()}"
    return redirect(url)
