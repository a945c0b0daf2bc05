"""What a verdict of "sick" leaves behind. The host wrote the evidence, so it touches only that host's machine."""

import re

from django.db.models import F

from agent.models import LogReading
from fleet import clock, pools, store
from fleet.core.rules import keeping
from fleet.core.values.records import Ban
from fleet.core.values.worker import ACTIVE, Launch
from fleet.core.watch.blame import SHORT_BAN
from fleet.models import Instance, Machine
from fleet.store import machines

VERDICT = re.compile(
    r"^[\W\d]{0,40}verdict\W*(?:(?:it|the \w+) is )?(\w+)(?!\w|\?| or\b)", re.IGNORECASE | re.MULTILINE
)


def is_sick(verdict: str) -> bool:
    said = VERDICT.search(verdict)
    return said is not None and said[1].lower() == "sick"


def record_sickness(instance: Instance) -> None:
    """One failure and a day's ban, once for each instance. Launches elsewhere and the hardware class are spared."""
    with store.locked(), pools.use(instance.pool):
        snapshot = store.load()
        now = clock.now()
        worker = snapshot.worker(instance.label)
        # The rules record the faults that they find, and a kept worker's errors may be a person's experiments.
        if worker is None or worker.fault or worker.phase not in ACTIVE or keeping(snapshot, worker, now):
            return
        reading = LogReading.objects.get_or_create(instance=instance)[0]
        if not LogReading.objects.filter(pk=reading.pk, found_sick=False).update(found_sick=True):
            return
        machine_id = worker.host.machine_id
        uncounted = worker.tally.launch is not Launch.WORKED
        Machine.objects.get_or_create(id=machine_id, defaults=Machine.description(worker.host))
        Machine.objects.filter(id=machine_id).update(
            failures=F("failures") + 1, launches=F("launches") + int(uncounted)
        )
        if machine_id not in snapshot.bans:
            machines.set_ban(
                machine_id, Ban(reason=f"{worker.title.lower()} was diagnosed as sick", until=now + SHORT_BAN)
            )
