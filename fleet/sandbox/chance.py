"""Randomness that depends on what is asked, never on when or how often."""

from hashlib import blake2b
from random import Random


def _digest(keys: tuple[int | str, ...]) -> int:
    return int.from_bytes(blake2b(repr(keys).encode(), digest_size=8).digest())


def draw(*keys: int | str) -> float:
    """One number in [0, 1), always the same for the same keys."""
    return _digest(keys) / 2**64


def dice(*keys: int | str) -> Random:
    return Random(_digest(keys))
