"""Model validation for callers that have no form."""

from collections.abc import Collection

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.db import models

from fleet.errors import FleetError
from fleet.text.redaction import UNSTORABLE


def validate(row: models.Model, *, excused: Collection[str] = ()) -> None:
    """Converts the row's values and checks them as the admin does. Raises FleetError."""
    for field in row._meta.fields:
        if isinstance(value := getattr(row, field.attname), str) and UNSTORABLE.search(value):
            raise FleetError(f"{field.name}: It holds a character that isn't text.")
    try:
        # Not full_clean: it goes on to compare values that it has just found to be of the wrong type.
        row.clean_fields()
        row.clean()
    except ValidationError as error:
        problems = error.update_error_dict({})
        if sentences := [_sentence(name, errors) for name, errors in problems.items() if name not in excused]:
            raise FleetError(" ".join(sentences)) from error


def _sentence(name: str, errors: list[ValidationError]) -> str:
    text = " ".join(message for error in errors for message in error.messages)
    return text if name == NON_FIELD_ERRORS else f"{name}: {text}"
