from django.db import models


class Lease(models.Model):
    """The right to be the one watch, or the one run, across processes and hosts."""

    name = models.CharField(max_length=20, primary_key=True)
    token = models.CharField(max_length=32, blank=True)
    holder = models.TextField(blank=True)
    expires_at = models.DateTimeField(null=True, blank=True)

    def __str__(self) -> str:
        return self.name


class Pace(models.Model):
    """When any process may next call one of vast.ai's endpoints."""

    endpoint = models.CharField(max_length=40, primary_key=True)
    next_at = models.DateTimeField()

    def __str__(self) -> str:
        return self.endpoint
