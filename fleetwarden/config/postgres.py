"""PostgreSQL URLs as settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from django.core.exceptions import ImproperlyConfigured

from fleet.errors import FleetError
from fleet.text import postgres_url

DEFAULT_OPTIONS = {"connect_timeout": "10", "application_name": "fleetwarden"}


@contextmanager
def as_bad_setting() -> Iterator[None]:
    try:
        yield
    except FleetError as error:
        raise ImproperlyConfigured(str(error)) from None


@as_bad_setting()
def django_database(name: str, value: str) -> dict[str, Any]:
    options = DEFAULT_OPTIONS | postgres_url.parameters(name, value)
    if "dbname" not in options:
        raise ImproperlyConfigured(f"{name} names no database. End it with one, as in /fleetwarden.")
    schema = options.pop("search_path", "").replace(" ", "")
    if schema:
        options["options"] = f"{options.get('options', '')} -csearch_path={schema}".strip()
    return {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": options.pop("dbname"),
        **{part.upper(): options.pop(part, "") for part in ("user", "password", "host", "port")},
        "OPTIONS": options,
        # Without these, django-q2 would reconnect at every poll of its queue.
        "CONN_MAX_AGE": 60,
        "CONN_HEALTH_CHECKS": True,
    }
