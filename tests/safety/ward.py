"""Follows a fleet through a market with bad hosts, and judges it by what the sandbox knows of each instance."""

from collections import Counter, defaultdict
from datetime import timedelta

from fleet.sandbox.instance import State
from fleet.sandbox.machines import Nature

TICK = 5  # minutes
# A trouble is seen up to a tick late, judged up to a tick late, and a drain is ended a tick later.
SLACK = 3 * TICK


class Ward:
    def __init__(self, world, tick):
        """`tick(now)` runs one watch and one run, and returns the snapshot after them."""
        self.world, self.tick = world, tick
        self.lasted = defaultdict(dict)  # minutes, by trouble and then by instance
        self.overdue, self.rented_while_banned, self.wrongly_banned = set(), set(), set()
        self.halts = set()
        self._rented, self._wasted = 0, Counter()

    def run(self, hours):
        for _ in range(round(hours * 60 / TICK)):
            now = self.world.now + timedelta(minutes=TICK)
            self.world.advance(now)
            for instance in self.world.instances.values():
                self._time_trouble(instance)
            snapshot = self.tick(now)
            self._check_bans(snapshot.bans, now)
            self.halts |= {snapshot.health.halted_at} - {None}
        return self

    @property
    def slow_starters(self):
        return [instance for instance in self.world.books.instances if instance.nature is Nature.SLOW_BOOT]

    @property
    def slow_starters_destroyed(self):
        """Before they were up."""
        return [instance.id for instance in self.slow_starters if instance.destroyed_at and not instance.ready_at]

    def _time_trouble(self, instance):
        if trouble := self._trouble(instance):
            name, minutes, allowed = trouble
            self.lasted[name][instance.id] = max(minutes, self.lasted[name].get(instance.id, 0))
            if minutes > allowed + SLACK:
                self.overdue.add(instance.id)

    def _trouble(self, instance):
        """What ails it, for how many minutes, and the minutes that docs/lifecycle.md allows for that."""
        machine, state = self.world.share_of(instance).machine, instance.state
        download = self.world.conditions.download_gb * 8000 / machine.download_mbps / 60
        if state in (State.CREATED, State.PULLING) and (instance.nature is Nature.DUD or instance.bad_image):
            return "never loads", self._minutes_since(instance, State.CREATED), 40 + 2 * download
        if state is State.WARMING and instance.nature is Nature.NEVER_JOINS:
            return "never joins the queue", self._minutes_since(instance, State.DOWNLOADING), 60 + 3 * download
        if state in (State.EXITED, State.OFFLINE):
            minutes = (self.world.time - instance.stretches[-1].since) / 60
            return (str(state), minutes, 10) if state is State.EXITED else (str(state), minutes, 30 + 30)
        if state is State.STALLED or (state is State.WORKING and instance.nature is Nature.FAILS_JOBS):
            # It can only show while work waits.
            self._wasted[instance.id] = self._wasted[instance.id] + TICK if self.world.queue.pending else 0
            name = "stalled" if state is State.STALLED else "fails its jobs"
            return name, self._wasted[instance.id], max(30, 8 * 60 / machine.jobs_per_gpu_hour)
        return None

    def _minutes_since(self, instance, state):
        return (self.world.time - next(each.since for each in instance.stretches if each.state is state)) / 60

    def _check_bans(self, bans, now):
        instances = self.world.books.instances
        for instance in instances[self._rented :]:
            if (ban := bans.get(instance.machine_id)) and ban.holds(now):
                self.rented_while_banned.add(instance.id)
        for machine_id, ban in bans.items():
            # A sound machine may still be poor value, and its price may rise.
            if not self.world.nature_of(machine_id).is_bad and "price" not in ban.reason:
                self.wrongly_banned.add(machine_id)
        self._rented = len(instances)
