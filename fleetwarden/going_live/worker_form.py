"""The form that describes a pool's worker: the few things that its preset needs, and the rest folded."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from django import forms
from django.utils.crypto import salted_hmac

from fleet import pools
from fleet.admin.policy_form import PolicyForm
from fleet.controls import presets
from fleet.demand import urls
from fleet.errors import FleetError
from fleet.models import Instance, Policy
from fleet.models.policy import CURIO_SIZES, GROUPS, POOL_FIELDS, SHARING_FIELDS, Group
from fleet.text import assignments
from fleet.workers import flaws, tunnel


@dataclass(frozen=True)
class Variable:
    """One of the worker's variables that gets a box of its own."""

    label: str
    help_text: str
    presets: tuple[str, ...]


AS_HOSTS_REACH_IT = "As a rented host reaches it: a public address with TLS, or 127.0.0.1 through a tunnel."
VARIABLES = {
    "RQ_REDIS_URL": Variable("Redis address", AS_HOSTS_REACH_IT, ("rq",)),
    "RQ_SERIALIZER": Variable(
        "Serializer",
        "json or pickle, as you enqueue. RQ's default is pickle, with which a host can run code on your machines.",
        ("rq",),
    ),
    "CELERY_APP": Variable("Celery app", "What you give to celery --app, like speech.tasks.", ("celery",)),
    "CELERY_BROKER_URL": Variable("Broker address", AS_HOSTS_REACH_IT, ("celery",)),
    "WORKER_COMMAND": Variable(
        "Worker's command",
        "It takes one job after another. On SIGTERM it must finish its job and exit.",
        ("redis", "sql", "prometheus", "http"),
    ),
    "JOB_COMMAND": Variable(
        "Job's command",
        "It does one job, and exits with 75 if there was none. Empty leaves it to the image to start the worker.",
        ("generic",),
    ),
    "CURIO_LAYERS": Variable("Curio layers", "The prover's configuration, like rented-prover.", ("curio",)),
    "CURIO_DB_USER": Variable("Database role", "The provers' own role, in a cluster without sectors.", ("curio",)),
    "CURIO_DB_PASSWORD": Variable("Database password", "Hosts can read it.", ("curio",)),
    "FULLNODE_API_INFO": Variable("Chain node", "Like TOKEN:/ip4/127.0.0.1/tcp/1234/http.", ("curio",)),
}
FIRST = ("preset", "image", *VARIABLES, *presets.CURIO_FIELDS)
WORK = ("expected_jobs_per_hour", "max_wait_minutes", "min_vram_gb", "vram_per_worker_gb")
NOT_FOR_CURIO = ("workers_per_gpu", "vram_per_worker_gb")
FOLDS = {
    "Private image, further variables, disk and start": GROUPS[Group.WORKER],
    "Which hosts, and at what price": (*GROUPS[Group.FILTER], *GROUPS[Group.MONEY], *GROUPS[Group.BIDS]),
    "Fleet size, drains and lost jobs": (*GROUPS[Group.SIZE], *GROUPS[Group.WORK], *GROUPS[Group.EARNINGS]),
}
NAMES = (POOL_FIELDS - set(SHARING_FIELDS)) | set(presets.CURIO_FIELDS)


@dataclass(frozen=True)
class Section:
    title: str
    fields: list[forms.BoundField]
    is_open: bool = True


class WorkerForm(PolicyForm):
    """It saves only what has been shown with its offers and its cost."""

    def __init__(self, data: Any) -> None:
        super().__init__(data, names=NAMES)
        self.fields["environment"].label = "Further variables"
        self.fields["image"].help_text = "As for docker pull, with a fixed tag: registry.example.com/speech:1.4."
        for name, variable in VARIABLES.items():
            self.fields[name] = _box(name, variable)
            self.initial[name] = self.saved_value(self.current, name)
        if not self.is_bound and self._is_undescribed():
            self._start_from(presets.of_queue())

    def saved_value(self, stored: Policy, name: str) -> Any:
        if name in VARIABLES:
            return _boxed(stored).get(name, "")
        if name == "environment":
            return assignments.without(stored.environment, _boxed(stored))
        return super().saved_value(stored, name)

    def _is_undescribed(self) -> bool:
        if self.current.preset or self.current.start_script or self.current.template_hash:
            return False
        return not Instance.objects.in_pool().filter(version=self.current.worker_version).exists()

    def _start_from(self, preset: str) -> None:
        if preset:
            values = {name: value for name, value in presets.PRESETS[preset].items() if self._is_default(name)}
            if preset == Policy.Preset.RQ and not flaws.rq_serializer(self.current):
                values["RQ_SERIALIZER"] = "json"
            # The hidden copies keep what is stored, so that the preset's values count as edits.
            self.data = {self[name].html_initial_name: self[name].value() for name in values}
            self.initial = {**self.initial, **values}
            self._bound_fields_cache.clear()  # type: ignore[attr-defined]
            self.preset_notes = [f"Your queue suggests the preset {presets.TITLES[preset]}. Nothing is saved yet."]

    def _is_default(self, name: str) -> bool:
        return getattr(self.current, name) in (getattr(Policy(), name), CURIO_SIZES.get(name))

    def applies(self, name: str) -> bool:
        if name in self.errors:
            return True
        if name in presets.CURIO_FIELDS:
            return self.chosen_preset in presets.FOR_CURIO
        if name in NOT_FOR_CURIO:
            return self.chosen_preset not in presets.FOR_CURIO
        if name not in VARIABLES:
            return True
        owners = VARIABLES[name].presets
        is_set_for_another_use = bool(self.initial[name]) and self.current.preset not in owners
        return self.chosen_preset in owners or is_set_for_another_use

    def sections(self) -> list[Section]:
        return [Section("The worker", self._shown(FIRST)), Section("Its work", self._shown(WORK))]

    def folds(self) -> Iterator[Section]:
        for title, names in FOLDS.items():
            fields = self._shown([name for name in names if name not in (*FIRST, *WORK)])
            yield Section(title, fields, any(field.errors or field.name in self.doubts for field in fields))

    def _shown(self, names: Iterable[str]) -> list[forms.BoundField]:
        return [self[name] for name in names if name in self.fields and self.applies(name)]

    def dropped(self) -> list[str]:
        """The saved preset's variables, which hosts mustn't go on seeing once it is left."""
        return [name for name in VARIABLES if self.initial[name] and not self.applies(name)]

    @property
    def answer(self) -> str:
        if not self.is_bound:
            return ""
        return salted_hmac("worker", repr(sorted(self.edits().items()))).hexdigest()

    def edits(self) -> dict[str, Any]:
        edits = super().edits()
        typed = {name: edits.pop(name) for name in VARIABLES if name in edits}
        if typed or "environment" in edits or self.dropped():
            further = edits.get("environment", self.initial["environment"])
            edits["environment"] = self._environment(typed, further)
        return edits

    def _environment(self, typed: dict[str, str], further: str) -> str:
        """A variable that stands among the further ones counts as it stands there."""
        left_out = {*self.dropped(), *assignments.read(further, skip_bad=True)}
        values = {name: value for name, value in (_boxed(self.current) | typed).items() if value}
        boxed = assignments.written({name: value for name, value in values.items() if name not in left_out})
        # The further ones come first, so that an error's line number is that in their box.
        return f"{further}\n{boxed}".strip()

    def clean(self) -> None:
        further = assignments.read(self.cleaned_data.get("environment", ""), skip_bad=True)
        for name in VARIABLES.keys() & further.keys() & set(self.changed_data):
            if self.applies(name) and self.cleaned_data.get(name, "") not in ("", further[name]):
                self.add_error(name, "The further variables give this another value. Give it once.")
        super().clean()

    def check_not_overtaken(self, name: str, stored: Any, wanted: Any) -> None:
        if self.applies(name):
            super().check_not_overtaken(name, stored, wanted)


def _boxed(stored: Policy) -> dict[str, str]:
    """The variables that have a box, and the tunnel's, which have a page. A box of one line would join several."""
    own = (*VARIABLES, *tunnel.VARIABLES)
    return {name: value for name, value in stored.variables.items() if name in own and "\n" not in value}


def _box(name: str, variable: Variable) -> forms.Field:
    widget = forms.TextInput({"spellcheck": "false", "autocapitalize": "off"})
    help_text = variable.help_text
    if help_text == AS_HOSTS_REACH_IT:
        help_text += f" Like {_broker_example(name)}"
    return forms.CharField(
        label=variable.label, help_text=help_text, required=False, show_hidden_initial=True, widget=widget
    )


def _broker_example(name: str) -> str:
    """From DEMAND_URL, without its login, which never leaves this server."""
    try:
        ours = urls.broker(pools.demand_url())
    except FleetError:
        return "rediss://:PASSWORD@HOST:6379/0"
    login = ":PASSWORD@"
    if not ours.is_redis:
        login = "USER:PASSWORD@"
    elif not ours.password:
        login = ""
    if flaws.is_private(ours.host):
        return f"{ours.protocol}://{login}127.0.0.1:{ours.port}/{ours.path}"
    example = f"{ours.protocol}://{login}{ours.host}:{ours.port}/{ours.path}"
    if name == "CELERY_BROKER_URL" and ours.protocol == "rediss":
        return f"{example}?ssl_cert_reqs=required"
    return example
