"""What a restored database needs before anything acts on it. It has forgotten all that happened since its backup."""

import logging

from django.conf import settings
from django.contrib.auth.models import User
from django.contrib.sessions.models import Session

from agent.triggers import wakeups
from fleet import clock
from fleet.controls import policy, restore
from fleet.ledger import changes
from fleet.ledger.actors import person
from fleet.models import Change, Policy, Rule
from fleet.models.policy import LIMIT_FIELDS
from fleetwarden.access import tokens, users
from fleetwarden.models import ApiToken

logger = logging.getLogger(__name__)

ACTOR = person("restore")
OPERATION = "restore"


def recover() -> None:
    """Call in a transaction. The report goes into the log of changes, since a backup can be put in place by hand."""
    restore.after_restore()
    # Any of these may have been revoked or logged out since.
    valid = list(ApiToken.objects.filter(revoked_at=None).order_by("name"))
    for token in valid:
        tokens.revoke(token, ACTOR)
    Session.objects.all().delete()
    dropped = wakeups.skip_past()

    current = policy.describe(Policy.current())
    rules = Rule.objects.standing(clock.now()).order_by("id")
    active = User.objects.filter(is_active=True).order_by("username")
    lists = {
        "These limits are back, and are enforced": [f"{name}={current[name] or 'none'}" for name in LIMIT_FIELDS],
        "These rules are back": [f"{rule.id}: {rule}" for rule in rules],
        "These users can log in, with the passwords they had": [f"{user} ({users.role_of(user)})" for user in active],
        "These tokens are revoked, so make new ones": [token.name for token in valid],
        "These wake-ups were due since the backup, and won't be sent again": [wakeups.line(each) for each in dropped],
    }
    lines = ["The backup is restored, and the fleet is paused."]
    for title, items in lists.items():
        if items:
            lines += [f"{title}:", *(f"  {item}" for item in items)]
    lines.append(
        "The next watch finds the instances that were rented since the backup, and rebuilds the spend. "
        f"Check the limits, and `{settings.PROGRAM} status` after that watch. Then set the mode again."
    )
    changes.record(ACTOR, OPERATION, "database", "\n".join(lines))
    logger.warning("The database comes from a backup, so the fleet is paused and its tokens are revoked.")


def last_report() -> str:
    return Change.objects.filter(operation=OPERATION).latest("id").text
