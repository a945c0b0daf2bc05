"""Model validation for callers that have no form."""

from collections.abc import Collection, Mapping

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.db import models

from fleet.errors import FleetError
from fleet.text.redaction import UNSTORABLE


class InvalidValues(FleetError):
    """All that is wrong, by field, so that a form can show each problem in its place."""

    def __init__(self, problems: Mapping[str, str]) -> None:
        sentences = (text if name == NON_FIELD_ERRORS else f"{name}: {text}" for name, text in problems.items())
        super().__init__(" ".join(sentences))
        self.problems = problems


def validate(row: models.Model, *, excused: Collection[str] = ()) -> None:
    """Converts the row's values and checks them as the admin does. Raises InvalidValues."""
    found = problems(row, excused=excused)
    if found:
        raise InvalidValues(found)


def problems(row: models.Model, *, excused: Collection[str] = ()) -> dict[str, str]:
    for field in row._meta.fields:
        if isinstance(value := getattr(row, field.attname), str) and UNSTORABLE.search(value):
            return {field.name: "It holds a character that isn't text."}
    try:
        # Not full_clean: it goes on to compare values that it has just found to be of the wrong type.
        row.clean_fields()
        row.clean()
    except ValidationError as error:
        found = ValidationError(error.update_error_dict({})).message_dict
        return {name: " ".join(messages) for name, messages in found.items() if name not in excused}
    return {}
