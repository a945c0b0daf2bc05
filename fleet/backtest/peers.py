"""Our rewritings of other autoscalers' sizing rules, from their source and manuals, at the backtest's tick."""

import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from functools import partial

from fleet.backtest.rig import Rival, Rule
from fleet.backtest.scenario import TICK
from fleet.core.values.demand import Demand

Settings = Mapping[str, float]


class Fixed:
    benchmarks = spares_busy = False

    def __init__(self, gpus: int) -> None:
        self.gpus = gpus

    def wanted(self, demand: Demand, size: float) -> float:
        return self.gpus


class Keda:
    """A ScaledObject on the horizontal pod autoscaler, one pod per GPU. Its step limit seldom binds."""

    benchmarks = spares_busy = False

    def __init__(self, settings: Settings, tick: timedelta = TICK) -> None:
        self.target = settings["jobs_per_gpu"]
        self.least = settings["min_gpus"]
        self.recent: deque[float] = deque(maxlen=round(settings["scale_down_minutes"] * 60 / tick.seconds) + 1)

    def wanted(self, demand: Demand, size: float) -> float:
        queue = demand.pending + (demand.running or 0)
        within_tolerance = size and abs(queue / (self.target * size) - 1) <= 0.1
        want = size if within_tolerance else math.ceil(queue / self.target)
        self.recent.append(want)
        return max(want if want > size else min(max(self.recent), size), self.least)


class SkyPilot:
    """The queue-length autoscaler of its pools, one replica per GPU."""

    benchmarks, spares_busy = False, True
    OWN_TICK_SECONDS = 20

    def __init__(self, settings: Settings, tick: timedelta = TICK) -> None:
        self.threshold = settings["threshold"]
        self.least = settings["min_gpus"]
        self.most = settings["max_gpus"]
        self.up_ticks = settings["upscale_seconds"] / self.OWN_TICK_SECONDS
        self.down_ticks = settings["downscale_seconds"] / self.OWN_TICK_SECONDS
        self.target = self.least
        self.rising = 0
        self.falling = 0
        self.turns = round(tick.seconds / self.OWN_TICK_SECONDS)

    def wanted(self, demand: Demand, size: float) -> float:
        for _ in range(self.turns):
            proposal = self._proposal(demand.pending)
            self.rising = self.rising + 1 if proposal > self.target else 0
            self.falling = self.falling + 1 if proposal < self.target else 0
            if not self.target or self.rising >= self.up_ticks or self.falling >= self.down_ticks:
                self.target = proposal
                self.rising = 0
                self.falling = 0
        return self.target

    def _proposal(self, queue: int) -> float:
        if queue:
            proposal = max(self.target + (queue > self.threshold) - (queue < self.threshold), 1)
        else:
            proposal = 0
        return min(max(proposal, self.least), self.most)


class VastServerless:
    """An approximation: its forecast, delays and queue term are unpublished. It keeps no stopped workers here."""

    benchmarks, spares_busy = True, False

    def __init__(self, settings: Settings, tick: timedelta = TICK) -> None:
        self.utilisation = settings["target_util"]
        self.least = settings["min_load"]
        self.queue_hours = settings["target_queue_seconds"] / 3600
        self.smoothing = 1 - math.exp(-tick.seconds / 60 / settings["smoothing_minutes"])
        self.recent: deque[float] = deque(maxlen=round(settings["scale_down_minutes"] * 60 / tick.seconds) + 1)
        self.arrived = 0
        self.rate = 0.0
        self.tick_hours = tick / timedelta(hours=1)

    def wanted(self, demand: Demand, size: float) -> float:
        arrived = demand.pending + (demand.running or 0) + (demand.completed or 0)
        self.rate += (max(arrived - self.arrived, 0) / self.tick_hours - self.rate) * self.smoothing
        self.arrived = arrived
        want = (math.floor(self.rate) + demand.pending / self.queue_hours) / self.utilisation
        self.recent.append(want)
        return max(want if want > size else min(max(self.recent), size), self.least)


@dataclass(frozen=True, kw_only=True)
class Peer:
    name: str
    rule: Callable[[Settings, timedelta], Rule]
    defaults: Settings
    ranks_by_value: bool  # at its defaults; tuned, all do
    patience: str = ""  # the setting that makes it rent sooner when it is lowered

    def at_defaults(self, tick: timedelta = TICK) -> Rival:
        return self._rival("defaults", self.defaults, self.ranks_by_value, tick)

    def tuned(self, settings: Settings, tick: timedelta = TICK) -> Rival:
        return self._rival("tuned", settings, True, tick)

    def _rival(self, how: str, settings: Settings, by_value: bool, tick: timedelta) -> Rival:
        text = ", ".join(f"{name}={value:g}" for name, value in settings.items())
        new_rule = partial(self.rule, settings, tick)
        return Rival(name=f"{self.name}, {how}", settings=text, new_rule=new_rule, by_value=by_value)


KEDA = Peer(
    name="KEDA",
    rule=Keda,
    defaults={"jobs_per_gpu": 5, "scale_down_minutes": 5, "min_gpus": 0},
    ranks_by_value=False,
    patience="jobs_per_gpu",
)
SKYPILOT = Peer(
    name="SkyPilot",
    rule=SkyPilot,
    defaults={"threshold": 1, "upscale_seconds": 300, "downscale_seconds": 1200, "min_gpus": 0, "max_gpus": 100},
    ranks_by_value=False,
    patience="threshold",
)
VAST_SERVERLESS = Peer(
    name="vast.ai Serverless",
    rule=VastServerless,
    defaults={
        "target_queue_seconds": 10,
        "target_util": 0.9,
        "smoothing_minutes": 5,
        "scale_down_minutes": 5,
        "min_load": 1,
    },
    ranks_by_value=True,
    patience="target_queue_seconds",
)
PEERS = (KEDA, SKYPILOT, VAST_SERVERLESS)
