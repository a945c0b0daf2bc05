from django.db import models

from fleet.models import columns


class Earning(models.Model):
    """What the Snark Market paid the whole cluster on one UTC day. A day without a row is unknown."""

    day = models.DateField(unique=True)
    fil = columns.money_field("FIL")
    paid_proofs = models.BigIntegerField(default=0)
    challenge_proofs = models.BigIntegerField(default=0, help_text="Unpaid. They earn the cluster its work slots.")
    own_proofs = models.BigIntegerField(default=0, help_text="Of both kinds, those that the operator's own GPUs made.")

    class Meta:
        ordering = ["day"]

    def __str__(self) -> str:
        return f"{self.fil:.4f} FIL on {self.day}"

    @property
    def rented_share(self) -> float:
        """No payment names its worker, so the day's pay is shared out by the proofs that each side made."""
        proofs = self.paid_proofs + self.challenge_proofs
        if proofs:
            return max(1 - self.own_proofs / proofs, 0.0)
        return 1.0
