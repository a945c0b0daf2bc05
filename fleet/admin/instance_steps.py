"""What a person does to instances. Each view takes `?ids=1,2`, so that one instance and many go the same way."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponseBase
from django.template.defaultfilters import pluralize

from fleet import store
from fleet.account import adoption
from fleet.admin import pages
from fleet.admin.forms import Form
from fleet.controls import operations
from fleet.core.values.steps import StepKind
from fleet.core.values.timeouts import STOPPED_MINUTES
from fleet.core.values.worker import ACTIVE, HALTED, Phase
from fleet.errors import FleetError
from fleet.models import Instance, Policy
from fleet.models.instance import InstanceQuerySet
from fleet.store import costs
from fleet.templatetags.display import usd


@dataclass(frozen=True)
class StepButton:
    kind: StepKind
    phases: Collection[Phase]
    consequence: str
    danger: bool = False

    def fits(self, instance: Instance) -> bool:
        return instance.phase in self.phases and (self.kind is not StepKind.RESUME or instance.worker.resumable)

    @property
    def url_name(self) -> str:
        return f"admin:fleet_instance_{self.kind}"


STEPS = (
    StepButton(
        StepKind.RESUME,
        {Phase.DRAINING},
        "A resumed instance takes work again, and goes on billing, within Policy's limits.",
    ),
    StepButton(
        StepKind.START,
        {Phase.STOPPED},
        "A started instance bills in full again, and has to warm up. That fails if somebody else has rented its GPU.",
    ),
    StepButton(
        StepKind.STOP,
        ACTIVE,
        "A stopped instance loses the jobs in hand. Its disk goes on billing, and somebody else may rent its GPU, so "
        f"it may never start again. Except in observe mode, it is destroyed after {STOPPED_MINUTES // 60} hours.",
        danger=True,
    ),
    StepButton(
        StepKind.RELEASE,
        ACTIVE | HALTED,
        "A released instance gets no new work, has up to {policy.max_drain_minutes} minutes for the jobs in hand, and "
        "is then destroyed with its disk. If the work needs it, the planner may resume it or rent another.",
        danger=True,
    ),
    StepButton(
        StepKind.DESTROY,
        {Phase.DRAINING},
        "The drain is cut short, and the disk is deleted at once. Jobs in hand are lost.",
        danger=True,
    ),
)


def take_step(step: StepButton, request: HttpRequest) -> HttpResponseBase:
    chosen = list(_chosen(request).managed().filter(phase__in=step.phases))
    if not chosen:
        phases = " or ".join(phase for phase in Phase if phase in step.phases)
        return _none_fits(request, f"Nothing to {step.kind}: choose an instance of ours that is {phases}.")
    form, verb = pages.ReasonForm(pages.posted(request)), step.kind.capitalize()
    if not form.is_valid():
        return pages.confirmation(
            request,
            title=f"{verb} {_subject(chosen)}",
            consequence=step.consequence.format(policy=Policy.current()),
            items=map(_described, chosen),
            form=form,
            button=verb,
            danger=step.danger,
        )
    actor, reason = pages.actor_of(request), form.cleaned_data["reason"]
    for instance in chosen:
        with pages.refusals_shown(request):
            pages.report(request, operations.act_on(instance, step.kind, actor, reason))
    return pages.back(request)


def ban(request: HttpRequest) -> HttpResponseBase:
    chosen = list(_chosen(request).exclude(machine_id=0))
    if not chosen:
        return _none_fits(request, "Nothing to ban here. The machine of a past instance is banned from its own page.")
    form = pages.ReasonForm(pages.posted(request))
    if not form.is_valid():
        return pages.confirmation(
            request,
            title=f"Ban the machine{pluralize(len(chosen))} of {_subject(chosen)}",
            consequence="A banned machine isn't rented until somebody lifts the ban. Instances on it go on running.",
            items=[f"Machine {instance.machine_id}, with {_described(instance)}" for instance in chosen],
            form=form,
            button="Ban",
            danger=True,
        )
    for machine_id in {instance.machine_id for instance in chosen}:
        machine = operations.ban(machine_id, pages.name_of(request), form.cleaned_data["reason"])
        messages.success(request, f"{machine} is banned.")
    return pages.back(request)


class AdoptionForm(Form):
    """A worker's name for each instance."""

    def __init__(self, request: HttpRequest, instances: list[Instance]) -> None:
        super().__init__(pages.posted(request))
        snapshot = store.load()
        self.suggestions = adoption.free_names(snapshot)
        for instance in instances:
            self.fields[f"name_{instance.pk}"] = forms.CharField(
                label=f"Worker name of {instance.instance_id}",
                help_text=_described(instance),
                initial=instance.name or adoption.suggested_name(instance, snapshot),
                widget=forms.TextInput({"list": "suggestions"}),
                max_length=adoption.MAX_NAME_CHARS,
                required=False,
            )


def adopt(request: HttpRequest) -> HttpResponseBase:
    chosen = list(_chosen(request).exclude(owner=Instance.Owner.OURS))
    if not chosen:
        return _none_fits(request, "Nothing to adopt: choose a live instance that wasn't rented here.")
    form = AdoptionForm(request, chosen)
    if form.is_valid():
        for instance in chosen:
            _adopt(request, instance, form)
    if form.is_valid():
        return pages.back(request)
    return pages.confirmation(
        request,
        title=f"Adopt {_subject(chosen)}",
        consequence=(
            "An adopted instance counts against the limits, and is released and destroyed like any other. Give the "
            "name that it has in the queue. If no worker has that name, you get an alert, and only a person can "
            "release the instance."
        ),
        form=form,
        button="Adopt",
    )


VIEWS: dict[str, Callable[[HttpRequest], HttpResponseBase]] = {
    **{step.kind.value: partial(take_step, step) for step in STEPS},
    "ban": ban,
    "adopt": adopt,
}


def _adopt(request: HttpRequest, instance: Instance, form: AdoptionForm) -> None:
    field = f"name_{instance.pk}"
    try:
        adoption.adopt(instance, form.cleaned_data[field])
    except FleetError as error:
        form.add_error(field, str(error))
    else:
        messages.success(request, f"{instance} is adopted, as {instance.name or 'no worker in the queue'}.")


def _chosen(request: HttpRequest) -> InstanceQuerySet:
    ids = [pk for pk in request.GET.get("ids", "").split(",") if re.fullmatch("[0-9]{1,18}", pk)]
    return Instance.objects.live().filter(pk__in=ids)


def _none_fits(request: HttpRequest, text: str) -> HttpResponseBase:
    messages.error(request, text)
    return pages.back(request)


def _subject(chosen: list[Instance]) -> str:
    return str(chosen[0]).lower() if len(chosen) == 1 else f"{len(chosen)} instances"


def _described(instance: Instance) -> str:
    gpus = instance.gpu_name and f"{instance.num_gpus} \N{MULTIPLICATION SIGN} {instance.gpu_name}"
    parts = [gpus, f"{usd(costs.hourly_usd(instance), 3)}/h", instance.phase]
    if costs.is_stopped(instance):
        parts.append(f"{usd(instance.price.per_hour, 3)}/h when it runs")
    if instance.is_bid:
        parts.append("a bid")
    if instance.running:
        parts.append(f"{instance.running} job{pluralize(instance.running)} in hand")
    if instance.owner != Instance.Owner.OURS and instance.vast_label:
        parts.append(f"labelled {instance.vast_label}")
    return f"{instance}: {', '.join(filter(None, parts))}"
