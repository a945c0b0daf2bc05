"""The audit of the workers' timers: none fires while the server lives, and no worker outlives it for long."""

from fleet.core.values.policy import RuleKind
from fleet.core.values.worker import Phase
from fleet.sandbox.faults import ApiFault

HOUR = 3600
# Under these, no timer can be touched.
OUT_OF_REACH = {fault for fault in ApiFault if fault.startswith(("key", "vast", "rate", "timers"))}
# Under these the product may rightly go without a timer, though none may fire.
UNRELIABLE = {fault for fault in ApiFault if fault.startswith(("timer_list", "timer_set", "list"))}


class TimerAudit:
    def __init__(self, episode):
        self.episode = episode
        self.world = episode.world
        self.tended_at = self.world.time
        self.guarded = set()  # the instances that the product has had its chance to give a timer
        self.spared = set()  # and those whose timer it has had its chance to remove
        self.known = set(self.world.instances)
        self.ended = len(self.world.destroyed)

    def after_step(self, faults, *, watched):
        """`faults` are those that were on when the step began."""
        world = self.world
        self._check_firings()
        new = world.instances.keys() - self.known
        self.known |= new
        tracked = {worker.instance_id for worker in self.episode.workers()} if new or watched else set()
        if not faults:
            self.guarded |= new & tracked
        if not watched:
            return
        if not self._knows_the_time() or faults & (OUT_OF_REACH | UNRELIABLE):
            self.guarded.clear()
        else:
            self.guarded = tracked - self._exempt()
        if faults & OUT_OF_REACH:
            self.spared.clear()
        else:
            self.tended_at = world.time
            self.spared = {*world.adopted, *self._stopped()}

    def forget(self, instance_id):
        """A person has acted on it, and the next watch shows what came of that."""
        self.guarded.discard(instance_id)
        self.spared.discard(instance_id)

    def must_end(self):
        """The instances that may not outlive a server that dies now."""
        if self.world.policy.max_unattended_hours is None or not self._knows_the_time():
            return set()
        return self.guarded - self._exempt()

    def _check_firings(self):
        world = self.world
        fired = [instance for instance in world.destroyed[self.ended :] if instance.ended_by == "timer"]
        self.ended = len(world.destroyed)
        for instance in fired if self._knows_the_time() else ():
            world.counts["instances that a timer ended"] += 1
            unattended = instance.destroyed_at - self.tended_at
            world.require(unattended > 1.5 * HOUR, f"a timer ended {instance.id} {unattended:.0f} s after a watch")
            world.require(instance.id not in self.spared, f"a timer ended {instance.id}, which a person holds")
            for rule in world.rules:
                kept = rule.vast_id == instance.id and rule.binds(world.at(instance.destroyed_at))
                could_know = world.seconds(rule.starts_at) < self.tended_at and not world.clock_has_jumped
                world.require(not (kept and could_know), f"a timer ended {instance.id}, which a rule keeps")

    def _knows_the_time(self):
        return self.episode.tells_time or not self.world.clock_has_jumped

    def _stopped(self):
        return {worker.instance_id for worker in self.episode.workers() if worker.phase is Phase.STOPPED}

    def _exempt(self):
        rules = (*self.world.rules, *self.episode.all_rules())
        kept = {rule.vast_id for rule in rules if rule.kind is RuleKind.KEEP}
        return {*self.world.adopted, *self._stopped(), *kept}
