from tests.fixtures.installation import eventually, only_on_postgres

TIMES = {
    "fleet_lease": ["expires_at"],
    "fleet_action": ["created_at", "updated_at", "sent_at"],
    "agent_run": ["started_at"],
    "fleet_fleetstate": ["watched_at"],
    "django_q_schedule": ["next_run"],
}
SCHEDULER_TICK = "from django_q.scheduler import scheduler; scheduler()"


@only_on_postgres
def test_the_other_cluster_finishes_a_killed_holders_launches_and_doubles_none(failover):
    """Six minutes are taken off the stored times. `./run bench failover` waits them out."""
    failover.start()
    for table, columns in TIMES.items():
        failover.sql(f"UPDATE {table} SET " + ", ".join(f"{name} = {name} - interval '6 min'" for name in columns))
    failover.installation.output("shell", "--command", SCHEDULER_TICK)
    eventually(failover.has_taken_over)
    failover.check_nothing_is_doubled_or_lost()
