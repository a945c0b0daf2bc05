from dataclasses import dataclass, field

from fleet.sandbox.jobs import JobShape
from fleet.sandbox.snark_market import SnarkTerms


@dataclass(frozen=True, slots=True, kw_only=True)
class Conditions:
    """What kind of world it is. Fixed for the world's life."""

    machines: int = 320
    misfit_share: float = 0.05  # further machines, with an old GPU or an ARM processor
    bad_share: float = 0.1  # of machines
    surprises: bool = True  # slow boots, short outages and price rises on good machines

    # Of a bid at the floor, averaged over the machines. Nobody has measured vast.ai's, so these are assumptions.
    evictions_per_hour: float = 0.1
    stormy_evictions_per_hour: float = 2.0
    stormy_from_hour: float | None = None  # None: the market stays as it began
    has_inbox: bool = True  # the key may read the notices of evictions
    redelivery_minutes: float = 10.0  # until the queue hands out again a job whose worker was evicted

    gpu_jobs_per_hour: float = 60.0  # a typical GPU that passes the default offer filter, with one worker
    job: JobShape = field(default_factory=JobShape)
    ram_sets_speed: bool = True  # as it does for a prover
    gpus_used: int | None = None  # by one instance at most
    download_gb: float = 80.0
    job_download_gb: float = 0.0  # what each finished job moves, like the next
    job_upload_gb: float = 0.0
    warmup_minutes: float = 30.0

    own_gpus: int = 0  # the operator's, always up and free of charge
    lists_workers: bool = True
    can_drain: bool = True
    look_ahead: bool = False
    snark_market: bool = False
    snark_terms: SnarkTerms | None = None  # without them it pays nothing, and asks for no challenge proofs
    patience_hours: float | None = None  # a job that has waited this long is withdrawn
