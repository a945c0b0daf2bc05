"""Sets Django up on a scratch sandbox database, cut off from any account that the environment names."""

import logging
import os

import django
from django.core.management import call_command


def set_up() -> None:
    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    os.environ.pop("TEST_DATABASE_URL", None)
    django.setup()
    logging.disable(logging.WARNING)
    call_command("migrate", verbosity=0)
