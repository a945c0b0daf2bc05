"""What the fleet tells the layers above it. `alerts.tell` sends each, so that a receiver can undo nothing."""

from django.dispatch import Signal

alert_raised = Signal()  # alert: opened, or grown more severe
proposal_closed = Signal()  # action: approved, rejected or expired
rule_decided = Signal()  # rule, text: what a person or the clock did to it
policy_changed = Signal()  # change
policy_proposal_rejected = Signal()  # proposal
