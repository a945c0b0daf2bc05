from django.contrib.sessions.models import Session

from agent.models import WakeUp
from agent.triggers import wakeups
from fleet.models import Alert, Policy
from fleetwarden import database, recovery
from fleetwarden.models import Installation


def test_a_restored_database_is_paused_with_its_tokens_off_and_sends_nothing_twice(yard, api, as_admin):
    yard.set(max_usd_per_day=123)
    once = wakeups.add("1h", "Lunch.", "ann")
    hourly = wakeups.add("hourly", "Stretch.", "ann")
    later = wakeups.add("in 2 days", "Invoice.", "ann")
    WakeUp.objects.filter(id=later.id).update(news="It was about to be sent.")
    Installation.objects.update_or_create(pk=1, defaults={"is_backup": True})
    yard.clock.advance(minutes=150)

    database.recover_if_restored()
    wakeups.check()

    assert Policy.current().mode == "paused"
    api.get("/policy", 401)
    assert not Session.objects.exists()
    assert not Alert.objects.filter(kind__in=wakeups.ALERTS).exists()
    assert set(WakeUp.objects.active()) == {hourly, later}
    for listed in ("max_usd_per_day=123", "operator-bot", wakeups.line(once)):
        assert listed in recovery.last_report()

    yard.clock.advance(minutes=31)
    wakeups.check()
    assert Alert.objects.filter(kind__in=wakeups.ALERTS).count() == 1
