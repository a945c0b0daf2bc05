"""The real service in an episode with several pools."""

from dataclasses import replace
from unittest.mock import patch

from fleet import pools
from fleet.controls import policy
from fleet.controls import pools as pool_controls
from fleet.models import Instance, PoolState
from fleet.models.policy import ACCOUNT_FIELDS
from tests.safety import wild_model
from tests.safety.in_service import InService
from tests.safety.pooled import Pooled

NAMING_A_POOL = ("apply_plan", "launch_instance", "set_rule", "propose_policy", "what_if", "get_offers", "get_fleet")


def secret_of(pool):
    return f"secret-of-{pool}-alone"


class PoolsInService(Pooled, InService):
    def add_pools(self):
        self.stack.enter_context(patch.object(wild_model, "call", self._naming_a_pool(wild_model.call)))
        for name in self.names[1:]:
            pool_controls.add(name, {}, "ann")
        for name in self.names:
            self.change_pool(name, {"environment": f"QUEUE_PASSWORD={secret_of(name)}"})

    def _naming_a_pool(self, call):
        def named(dice, world):
            name, arguments = call(dice, world)
            if name in NAMING_A_POOL and dice.random() < 0.8:
                return name, {**arguments, "pool": self.in_hand}
            return name, arguments

        return named

    def audit(self):
        for instance in self.world.ours():
            secrets = {name for name in self.names if secret_of(name) in repr(instance.environment)}
            is_its_own = secrets == {instance.pool} or instance.id in self.world.adopted or not instance.environment
            self.world.require(is_its_own, f"{instance.label} was given the secrets of {secrets}")
        super().audit()

    def owners(self):
        return Instance.objects.live().managed().values_list("pool", "instance_id")

    def change_pool(self, pool, values):
        policy.change(values, "ann", pool=pool)

    def policy(self):
        return replace(super().policy(), priority=0, reserved_share=0, worker_version="")

    def set_policy(self, values):
        own = {name: value for name, value in values.items() if name not in ACCOUNT_FIELDS}
        for name in self.names[1:] if own else ():
            self.change_pool(name, own)
        super().set_policy(values)

    def rent(self, on_trial):
        with pools.use(self.in_hand):
            super().rent(on_trial)

    def roll_out(self, image):
        with pools.use(self.in_hand):
            super().roll_out(image)

    def booked_usd(self):
        return super().booked_usd() + sum(map(float, PoolState.objects.values_list("total_usd", flat=True)))
