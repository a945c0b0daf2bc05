"""The numbers that were found by replaying traces. A benchmark changes one to see what it buys."""

from dataclasses import dataclass
from datetime import timedelta


@dataclass(frozen=True, kw_only=True)
class Tuning:
    # Times marked "scaled" suit this wait and this boot, and shrink in proportion where both are shorter.
    full_wait_minutes: float = 120.0
    full_boot_minutes: float = 45.0
    plans_of_launches: float = 3.0  # a gap that takes the launches of this many plans calls for large offers

    # Learning from readings.
    surprise_leeway: float = 4.0  # a figure that moves at this many times its usual pace waits for a second reading
    unconfirmed_gpus: int = 24  # what such a reading may add to a fleet, besides doubling it
    arrival_memory_hours: float = 0.75
    peak_hours: int = 2
    slack_hours: float = 0.1  # scaled; a backlog that is worked off this fast doesn't keep a worker from release
    late_memory_share: float = 0.4  # of the jobs in the history
    late_memory_hours: float = 72.0
    launch_memory: int = 10  # launches
    # An empty queue without counters hides its arrivals. Assuming ever fewer shrinks the fleet until a backlog shows.
    hidden_arrivals_share: float = 0.6
    negligible_share: float = 0.2  # of the capacity
    slowest_share: float = 0.25  # of the guessed speed, where the queue lists no workers
    fastest_share: float = 2.0
    prior_jobs: float = 10.0  # the evidence that the guess is worth
    silent_jobs: float = 8.0  # own workers that finish nothing in the time of this many jobs are gone

    # What to expect of a host. A prior is given as the evidence that it is worth.
    prior_gpu_hours: float = 0.25
    prior_launches: float = 4.0
    prior_fleet_launches: float = 20.0
    prior_boots: float = 1.0
    prior_classes: float = 0.33
    class_hours_per_launch: float = 0.75
    plausible_ratio: float = 2.0  # an expected rate further than this from the best measured one was a bad guess
    failure_chance: float = 0.08  # of a perfectly reliable host, on a market of strangers
    # The cheapest offers, which win while all seem equally fast, tend to be the slow ones.
    unmeasured_share: float = 0.75
    untried_class_hope: float = 1.1  # the cheap, slow classes are measured first, so the rest tend to be faster
    unchecked_share: float = 0.55
    scarce_ram_power: float = 1.3  # speed falls faster than RAM does
    least_ram_share: float = 0.1
    least_useful_gpus: float = 0.75
    # Boots spread about their estimate by this share of it. Far beyond that, a boot has probably failed.
    boot_spread: float = 0.25

    # Spells of work, and the lulls between them.
    spell_start_share: float = 0.4  # of the backlog that could be started in time
    least_history_hours: int = 24
    longest_spell_hours: float = 72.0  # nothing is expected to last longer
    usual_spell_hours: float = 2.0  # scaled

    # How much to rent.
    stake_margin: float = 0.045  # of the wait, for a backlog as large as all recent work
    deadline_margin: float = 0.25  # of the time that a deadline leaves after a boot, and at most one more launch's
    burst_share: float = 0.25  # of a burst's busiest half-hour: those next to it that have more are part of it
    lasting_hours: float = 4.0  # launches provide for what a rise in arrivals has tended to last beyond this
    shortest_work_hours: float = 0.45  # scaled; no worker is rented for less
    roomy_hours: float = 0.7  # scaled; of the wait left after a boot; with less, launches are hurried
    haste_margin: float = 0.12  # of the wait
    haste_cut: float = 0.6  # of the shortest work, that haste may give up
    exposure_hours: float = 0.55  # scaled; of the boot beyond the wait, over which the reserve goes from none to all
    exposure_at_boot: float = 0.75  # of the reserve, where the wait is just one boot
    late_for_peak: float = 0.1  # with this share of jobs late, the reserve is for the busiest hour
    silent_hours: int = 26  # after this long without a job, earlier days are no reason for a reserve
    least_reserve: float = 0.5  # or an average that only fades towards zero would keep one worker for ever
    catch_up_share: float = 0.5  # of the wait, added to the work for a backlog that is already late
    tolerance: float = 0.065  # a gap under this share of the need is within the error of the estimates
    worth_a_start_gpus: float = 0.5
    help_lasts: timedelta = timedelta(hours=24)
    floor_lead: float = 1.4  # boots before a floor starts, so that a slow one is ready too
    keep_wait_share: float = 0.96  # capacity is kept for starting the backlog within this share of the wait
    keep_swings: float = 0.7  # scaled; of the arrivals' swing, or each short dip would cost a release and a boot
    most_kept_share: float = 0.15

    # Which offer to rent.
    floor_stay_hours: float = 8.0
    waits_of_stay: float = 1.6  # even for one burst: more work often follows before the last job has started
    least_wanted_gpus: float = 4.0  # a gap seldom stays as small as it opens, where demand has been that large
    crowding_power: int = 3
    quick_boot: float = 1.1  # of the typical boot: no offer that is ready in this time counts as too late
    launches_per_search: int = 15

    # What to release.
    yesterday_share: float = 1.0  # of the same hours' arrivals, which a deadline allows for
    tail_hours: float = 0.25  # scaled; jobs that are due this soon keep the workers that can still start them in time
    tail_share: float = 0.0025  # of all recent work: fewer such jobs aren't worth keeping the dearest workers for
    sliver: float = 0.15  # of a worker: a need for less than this doesn't keep it
    # Smaller workers wait behind a worse one that is too large to spare. After this long, they go first.
    out_of_order_after: timedelta = timedelta(hours=1)
    standing_share: float = 0.8  # of what a standing worker would have saved in the past week
    spells_of_work: float = 2.0  # a launch also works off the backlog from before its spell, and that which follows
    recurring_spells: int = 3
    longest_lull_hours: float = 16.0  # after that, the past week says little about what is to come
    floor_keep_lead: float = 2.5  # boots: a worker released closer than this to a floor would cost more to rent again

    # What to replace.
    payback: float = 1.2  # times its start, since the best-looking offer tends to be the most overrated
    burst_hours: float = 2.0  # a spell younger than this may be a burst, which ends before a replacement has paid
    spells_of_stay: float = 2.0  # a bargain is kept through lulls, and so outlasts the present spell
    backlog_stay: float = 1.0  # of the time for which the jobs of a deadline will keep the fleet busy
    least_discount: float = 0.12  # a smaller difference is within the error of two speeds


TUNING = Tuning()
