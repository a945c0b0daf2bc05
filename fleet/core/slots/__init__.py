"""How many workers share each GPU, and what that is worth. A slot is one worker's place for a job."""

from fleet.core.slots.choice import (
    for_launch,
    gain,
    gain_is_guessed,
    is_searching,
    is_trial,
    may_share,
    one_worker_hours,
    proven,
    room_for,
)
from fleet.core.slots.measuring import is_measured, learned

__all__ = [
    "for_launch",
    "gain",
    "gain_is_guessed",
    "is_measured",
    "is_searching",
    "is_trial",
    "learned",
    "may_share",
    "one_worker_hours",
    "proven",
    "room_for",
]
