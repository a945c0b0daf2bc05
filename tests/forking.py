"""Child processes that share the test's database and clock without paying for Django's start-up."""

import os
import traceback

from django.db import connections


def fork(work):
    """The test needs `django_db(transaction=True)`, or the child sees none of its rows."""
    connections.close_all()
    if child := os.fork():
        return child
    try:
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def outcome_of(child):
    """0, or minus the signal that killed it. A child that raised fails the test."""
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code <= 0, "the child raised; see its traceback"
    return code
