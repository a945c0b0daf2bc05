from pathlib import PurePath
from typing import Any

from django import forms
from django.http import HttpRequest

from fleet.admin import pages
from fleet.admin.forms import Form
from fleet.backtest.request import DAY_FIRST, DAYS, Request
from fleet.backtest.traces.figures import Meaning
from fleet.backtest.traces.table import MOST_BYTES
from fleet.backtest.traces.trace import MOST_DAYS
from fleet.controls import policy, presets
from fleet.controls.validation import InvalidValues
from fleet.errors import FleetError
from fleet.models import Policy
from fleet.models.policy import SECRET_FIELDS
from fleetwarden.backtests import orders

TOO_LARGE = f"A file may have {MOST_BYTES // 10**6} MB at most. Export fewer days, or a count for each five minutes."
FOUND_OUT = [("", "find it out")]
FIRST = ("days", *orders.POLICY_BOXES)
FOLDS = {
    "How to read the file": ("dates", "time_column", "count_column", "values", "missing_as_zero"),
    "More to try": ("jobs_per_hour", "gpu_share", "peers", "no_rules", "changes"),
}


class BacktestForm(Form):
    """A label names the command's option too, since that is what a message about the file names."""

    source = forms.ChoiceField(label="Demand to replay", widget=forms.RadioSelect, initial="samples")
    file = forms.FileField(
        label="CSV file",
        required=False,
        help_text="A time and a count of arrivals on each row, or one row with a time for each job.",
        widget=forms.FileInput({"data-most-bytes": MOST_BYTES}),
    )
    days = forms.FloatField(
        label="Days (--days)",
        min_value=0.01,
        max_value=MOST_DAYS,
        initial=DAYS,
        help_text="A file's first days, or a history's last.",
    )
    max_wait_minutes = forms.CharField(label="Longest wait (minutes)", required=False)
    expected_jobs_per_hour = forms.CharField(label="Jobs an hour on one GPU", required=False)

    dates = forms.ChoiceField(
        label="Dates like 01/02/2026 (--dates)",
        required=False,
        choices=FOUND_OUT + [(name, name) for name in DAY_FIRST],
    )
    time_column = forms.CharField(label="Column of times (--time-column)", required=False, max_length=1000)
    count_column = forms.CharField(
        label="Column of counts (--count-column)",
        required=False,
        max_length=1000,
        help_text="Its name or number. Write none if each row is one job.",
    )
    values = forms.ChoiceField(
        label="Its figures are (--values)",
        required=False,
        choices=FOUND_OUT + [(meaning.value, meaning.value) for meaning in Meaning],
    )
    missing_as_zero = forms.BooleanField(label="Empty cells are zero (--missing-as-zero)", required=False)

    jobs_per_hour = forms.FloatField(
        label="Scale the demand (--jobs-per-hour)",
        required=False,
        min_value=0.01,
        max_value=1e6,
        help_text="To this many jobs an hour on average.",
    )
    gpu_share = forms.FloatField(
        label="A job's share of GPU time (--gpu-share)",
        required=False,
        min_value=0.01,
        max_value=1,
        help_text="Below 1, several workers on a GPU get more done. Empty means that a job holds it all the time.",
    )
    peers = forms.BooleanField(
        label="Compare with other autoscalers (--peers)", required=False, help_text="This takes several times as long."
    )
    no_rules = forms.BooleanField(label="Leave out your rules (--no-rules)", required=False)
    changes = forms.CharField(
        label="Other fields of Policy (--set)",
        required=False,
        max_length=2000,
        help_text="One NAME=VALUE to a line, like max_usd_per_day=100. They count for this replay only.",
        widget=forms.Textarea({"rows": 3, "spellcheck": "false"}),
    )

    def __init__(self, request: HttpRequest, earlier: orders.Order) -> None:
        """It starts with the values of an earlier backtest, and can use that one's file again."""
        super().__init__(pages.posted(request), request.FILES or None, initial={**earlier, "file": None})
        self.earlier_file = earlier.get("file", "")
        if not (orders.uploads() / self.earlier_file).is_file():
            self.earlier_file = ""
        if self.earlier_file:
            self.fields["file"].help_text = f"{PurePath(self.earlier_file).name} is used unless you choose another."
        self.fields["source"].choices = list(_sources().items())  # type: ignore[attr-defined]
        current = Policy.current()
        for name in orders.POLICY_BOXES:
            self.fields[name].help_text = f"Empty uses Policy's {policy.shown(name, getattr(current, name))}."

    def first(self) -> list[forms.BoundField]:
        return [self[name] for name in FIRST]

    def folds(self) -> list[tuple[str, list[forms.BoundField], bool]]:
        """Each with whether it is open."""
        folds = {title: [self[name] for name in names] for title, names in FOLDS.items()}
        return [(title, boxes, any(box.errors or box.value() for box in boxes)) for title, boxes in folds.items()]

    def clean_file(self) -> Any:
        upload = self.cleaned_data["file"]
        if upload and upload.size > MOST_BYTES:
            raise forms.ValidationError(TOO_LARGE)
        return upload

    def clean(self) -> None:
        given = self.cleaned_data
        wants_file = given.get("source") == "file"
        if wants_file and not given.get("file") and not self.earlier_file and "file" not in self.errors:
            self.add_error("file", "Choose a file.")
        if given.get("file") and not wants_file:
            self.add_error("source", "You chose a file, but other demand. Choose the file again to replay that.")
        try:
            Request(changes=orders.changes_of(given)).tried_policy()
        except InvalidValues as error:
            for name, problem in error.problems.items():
                if name in orders.POLICY_BOXES and given.get(name):
                    self.add_error(name, problem)
                else:
                    self.add_error("changes", f"{name}: {problem}")
        except FleetError as error:
            self.add_error("changes", str(error))
        else:
            if not orders.changes_of(given).keys().isdisjoint(SECRET_FIELDS):
                self.add_error("changes", "A replay doesn't use the worker's secrets, and they would be stored here.")

    @property
    def order(self) -> orders.Order:
        return {**self.cleaned_data, "file": self.earlier_file}


def _sources() -> dict[str, str]:
    sources = {"samples": "This installation's history"}
    if presets.of_queue() in presets.FOR_CURIO:
        sources["curio"] = "The Curio cluster's history"
    return sources | {"file": "A CSV file", "shape": "A made-up daily cycle (--shape)"}
