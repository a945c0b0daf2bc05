"""Thinning what grows by the minute. Actions, costs, instances and machine records are kept."""

from datetime import datetime, timedelta

from fleet import clock
from fleet.models import LogLine, Offer, Sample

EVERY_SAMPLE_FOR = timedelta(days=14)
LASTING_SAMPLES_FOR = timedelta(days=400)
OFFERS_FOR = timedelta(days=2)
LOG_LINES_FOR = timedelta(days=14)


def thin(now: datetime | None = None) -> None:
    now = now or clock.now()
    Sample.objects.filter(lasting=False, at__lt=now - EVERY_SAMPLE_FOR).delete()
    Sample.objects.filter(at__lt=now - LASTING_SAMPLES_FOR).delete()
    Offer.objects.filter(seen_at__lt=now - OFFERS_FOR).delete()
    LogLine.objects.filter(at__lt=now - LOG_LINES_FOR).delete()
