"""Each thing that a person can do, declared once. The site, the API, the commands and the model all call these."""

from fleet.operations import images, instances, pooling, steering, undoing, whole_fleet
from fleet.operations.base import DECLARED, Operation, Outcome, find, perform, read

__all__ = [
    "DECLARED",
    "Operation",
    "Outcome",
    "find",
    "images",
    "instances",
    "perform",
    "pooling",
    "read",
    "steering",
    "undoing",
    "whole_fleet",
]
