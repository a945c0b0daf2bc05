"""The small forms of going live: the account's limits, and a pool's tunnel."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django import forms

from fleet import operations
from fleet.admin.forms import Form
from fleet.admin.policy_form import PolicyForm
from fleet.controls import policy
from fleet.errors import FleetError
from fleet.ledger.actors import Actor
from fleet.models import Policy
from fleet.operations.steering import SetPolicy
from fleet.text import assignments
from fleet.workers import tunnel

DAILY = "max_usd_per_day"
LIMITS = (DAILY, "max_usd_per_hour", "max_usd_per_month", "max_instances", "max_unattended_hours", "time_zone")
AS_TYPED = {"spellcheck": "false", "autocapitalize": "off"}


class LimitsForm(PolicyForm):
    def __init__(self, data: Any) -> None:
        super().__init__(data, names=LIMITS)
        self.order_fields(LIMITS)

    def saved_value(self, stored: Policy, name: str) -> Any:
        """A daily limit that nobody has chosen isn't offered, so that somebody does."""
        if name == DAILY and not policy.daily_limit_is_chosen():
            return None
        return super().saved_value(stored, name)


class TunnelForm(Form):
    target = forms.CharField(
        label="Your SSH server",
        help_text="USER@HOST or USER@HOST:PORT, as a rented host reaches it. Make a user for the tunnel alone.",
        widget=forms.TextInput(AS_TYPED),
    )
    forwards = forms.CharField(
        label="What workers may reach",
        help_text="HOST:PORT as the SSH server reaches it, with spaces between several. "
        "Workers find each at 127.0.0.1 on the same port, or on 6380 if you write 6380:HOST:PORT.",
        widget=forms.TextInput(AS_TYPED),
    )
    host_key = forms.CharField(
        label="The server's public key (optional)",
        required=False,
        help_text="The text of its /etc/ssh/ssh_host_ed25519_key.pub. If this is empty, the server is asked.",
        widget=forms.TextInput(AS_TYPED),
    )

    def __init__(self, data: Any) -> None:
        self.current = Policy.current()
        super().__init__(data, initial=self._suggestions())
        if self.current.preset == Policy.Preset.CUZK:  # its key starts Curio's relay, and opens no port
            del self.fields["forwards"]

    def _suggestions(self) -> dict[str, str]:
        suggested = {"forwards": self.current.variables.get("TUNNEL_FORWARDS", "")}
        with suppress(FleetError):
            suggested["forwards"] = suggested["forwards"] or tunnel.broker_address()
        for variables in (each.variables for each in (*Policy.of_each_pool(), self.current)):
            if "TUNNEL_TARGET" in variables:
                suggested["target"] = f"{variables['TUNNEL_TARGET']}:{variables.get('TUNNEL_PORT', 22)}"
        return suggested

    def clean_target(self) -> tunnel.Target:
        with _as_error():
            return tunnel.Target.read(self.cleaned_data["target"])

    def clean_forwards(self) -> list[tunnel.Forward]:
        typed = self.cleaned_data["forwards"].replace(",", " ").split() or [""]
        with _as_error():
            return [tunnel.Forward.read(text) for text in typed]

    def clean_host_key(self) -> str:
        found = tunnel.PUBLIC_KEY.search(self.cleaned_data["host_key"])
        if found:
            return found[0]
        if self.cleaned_data["host_key"]:
            raise forms.ValidationError("That is no public key. One starts with ssh-ed25519 AAAA.")
        return ""

    def save(self, actor: Actor) -> operations.Outcome | None:
        """Makes a new key, and gives it to the pool's workers. Returns None if the form has errors to show."""
        if not self.is_valid():
            return None
        target = self.cleaned_data["target"]
        try:
            host_key = self.cleaned_data["host_key"] or tunnel.host_key_of(target)
            made = tunnel.create(target, self.cleaned_data.get("forwards", []), host_key)
            others = assignments.without(self.current.environment, tunnel.VARIABLES)
            environment = f"{others}\n{assignments.written(made.variables)}"
            return operations.perform(SetPolicy.over(self.current, {"environment": environment}), actor, confirmed=True)
        except FleetError as error:
            self.add_error(None, str(error))
            return None


@contextmanager
def _as_error() -> Iterator[None]:
    try:
        yield
    except FleetError as error:
        raise forms.ValidationError(str(error)) from error
