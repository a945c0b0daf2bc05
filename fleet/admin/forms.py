"""The base of the admin's forms, which reads numbers and times as people type them."""

from decimal import Decimal
from typing import Any

from django import forms
from django.utils import timezone

from fleet import clock
from fleet.errors import FleetError
from fleet.text import numbers, times


class Form(forms.Form):
    """Its boxes change nothing that is typed.

    A browser's number box sends 2,50 as 250 and 800 euro as nothing, and its length limit cuts pasted text short.
    """

    def __getitem__(self, name: str) -> forms.BoundField:
        # Here, and not in __init__, so that it also covers the fields that a subclass adds later.
        field = self.fields.get(name)
        if isinstance(field, forms.IntegerField) and isinstance(field.widget, forms.NumberInput):
            self.fields[name] = TypedNumber(field, name)
        elif field:
            field.widget.attrs.pop("maxlength", None)
        return super().__getitem__(name)


class TypedMoment(forms.Field):
    """In the viewer's time zone."""

    def to_python(self, value: Any) -> Any:
        if not (value or "").strip():
            return None
        try:
            return times.moment(value, timezone.get_current_timezone_name(), clock.now())
        except FleetError as error:
            raise forms.ValidationError(str(error)) from error


class TypedNumber(forms.Field):
    """Stands in for an integer, float or decimal field, and keeps its checks. The name tells the unit."""

    def __init__(self, plain: forms.IntegerField, name: str) -> None:
        kept = ("required", "label", "initial", "help_text", "show_hidden_initial", "disabled", "validators")
        super().__init__(widget=forms.TextInput, **{option: getattr(plain, option) for option in kept})
        self.plain, self.name = plain, name

    def prepare_value(self, value: Any) -> Any:
        return numbers.written(value) if isinstance(value, Decimal | float) else value

    def to_python(self, value: Any) -> Any:
        if not isinstance(value, str):
            return self.plain.to_python(value)
        if not value.strip():
            return None
        places = getattr(self.plain, "decimal_places", None)
        if not isinstance(self.plain, forms.DecimalField | forms.FloatField):
            places = 0
        try:
            return self.plain.to_python(numbers.read(value, self.name, places=places))
        except FleetError as error:
            raise forms.ValidationError(str(error)) from error
