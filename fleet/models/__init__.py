from fleet.models.action import Action
from fleet.models.alert import Alert
from fleet.models.approval import Approval
from fleet.models.change import Change
from fleet.models.history import CostEntry, Earning, Sample
from fleet.models.instance import Instance, InstanceEvent, LogLine
from fleet.models.market import HardwareClass, Machine, Offer
from fleet.models.policy import Policy, PolicyChange
from fleet.models.pool import Pool
from fleet.models.rule import Rule
from fleet.models.state import FleetState, Lease, Pace, PoolState

__all__ = [
    "Action",
    "Alert",
    "Approval",
    "Change",
    "CostEntry",
    "Earning",
    "FleetState",
    "HardwareClass",
    "Instance",
    "InstanceEvent",
    "Lease",
    "LogLine",
    "Machine",
    "Offer",
    "Pace",
    "Policy",
    "PolicyChange",
    "Pool",
    "PoolState",
    "Rule",
    "Sample",
]
