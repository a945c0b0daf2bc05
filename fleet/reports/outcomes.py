"""How the queue's jobs have ended lately."""

from datetime import datetime

from fleet.core.values.demand import OUTCOMES, OutcomeRecord, Outcomes
from fleet.models import Sample


def since(start: datetime, record: OutcomeRecord) -> Outcomes:
    """Counted from the last watch before `start`. What nothing has counted since then is unknown."""
    earlier = Sample.objects.filter(at__lte=start).last()
    counts = {}
    for name in OUTCOMES:
        counted_at = record.counted_at.get(name)
        if counted_at is not None and counted_at >= start:
            then = getattr(earlier, f"total_{name}", None) or 0
            counts[name] = max(getattr(record.totals, name) - then, 0)
    return Outcomes(**counts)
