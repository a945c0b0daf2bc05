"""The GPU models that vast.ai knows, against which the names that people type are resolved."""

import difflib
from collections.abc import Collection
from contextlib import suppress

from fleet.account import connections
from fleet.core.rules.hosts import meant
from fleet.errors import FleetError
from fleet.models import FleetState
from fleet.vast.errors import VastError


def known(wanted: Collection[str]) -> list[str]:
    """Asks vast.ai only if one of the wanted names is new to us. Empty while it has never answered."""
    names: list[str] = FleetState.current().gpu_names if wanted else []
    if not all(meant(name, names) for name in wanted):
        with suppress(VastError):
            names = connections.vast().gpu_names()
            FleetState.change(gpu_names=names)
    return names


def resolved(typed: Collection[str]) -> list[str]:
    """Each name as vast.ai spells it, where it means one model. Raises FleetError if one means none."""
    names = known(typed)
    if names:
        return list(dict.fromkeys(_resolved(name, names) for name in typed))
    return list(typed)


def check(typed: Collection[str]) -> None:
    """For names that are kept as they were typed. It asks vast.ai nothing, so call `known` first."""
    names = FleetState.current().gpu_names if typed else []
    for name in typed if names else ():
        if not meant(name, names):
            raise FleetError(f"vast.ai has no GPU called {name!r}. Did you mean {_resolved(name, names)}?")


def _resolved(typed: str, names: list[str]) -> str:
    # "4090s" is a plural, unless there is a model of that name, as there is an RTX 4080S.
    for spelling in (typed, typed.removesuffix("s").removesuffix("'")):
        matches = meant(spelling, names)
        if matches:
            if len(matches) == 1:
                return matches[0]
            return spelling
    by_ending = {" ".join(name.upper().split()[start:]): name for name in names for start in (1, 0)}
    close = dict.fromkeys(by_ending[ending] for ending in difflib.get_close_matches(typed.upper(), by_ending))
    if close:
        advice = f"Did you mean {' or '.join(close)}?"
    else:
        advice = "Write a model like RTX 4090."
    raise FleetError(f"vast.ai has no GPU called {typed[:60]!r}. {advice}")
