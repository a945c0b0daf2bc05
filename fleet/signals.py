"""What the fleet tells the layers above it. `alerts.tell` sends each, so that a receiver can undo nothing."""

from django.dispatch import Signal

alert_raised = Signal()  # alert: opened, or grown more severe
alerts_tested = Signal()  # problems: the addresses that a test message didn't reach, in sentences
proposal_closed = Signal()  # action: approved, rejected or expired
rule_decided = Signal()  # rule, text: what a person or the clock did to it
policy_changed = Signal()  # change
approval_decided = Signal()  # approval, reason: of an operation, or any other that was rejected
change_ended = Signal()  # text: a change was taken back, because its time was up
