"""The queries on Curio's tables. Ages are by the database's clock, which also stamps the heartbeats.

History is never pruned and is indexed by `work_end`, so each query on it is bounded by that column.
"""

# Three missed heartbeats. Curio itself takes 10 to 15 minutes to free a dead node's tasks.
_ALIVE = "machine.last_contact > now() - interval '3 minutes'"
_NAME = "coalesce(nullif(btrim(details.machine_name), ''), machine.host_and_port)"
_NODES = "harmony_machines machine LEFT JOIN harmony_machine_details details ON details.machine_id = machine.id"
# Counters restart at midnight UTC, which keeps the cost of a read from growing with the cluster's age.
_MIDNIGHT = "(date_trunc('day', now() AT TIME ZONE 'UTC') AT TIME ZONE 'UTC')"

# Without USAGE, a schema's tables look missing.
HIDDEN_SCHEMA = """
SELECT nspname FROM pg_namespace
WHERE to_regclass('harmony_task') IS NULL AND NOT has_schema_privilege(oid, 'USAGE')
  AND nspname = ANY(string_to_array(replace(current_setting('search_path'), ' ', ''), ','))
"""

FEATURES = """
SELECT to_regclass('sectors_sdr_pipeline') IS NOT NULL AS sealing,
       to_regclass('sectors_snap_pipeline') IS NOT NULL AS snap,
       to_regclass('proofshare_queue') IS NOT NULL AS market
"""

TASKS = f"""
SELECT task.name,
       count(*) FILTER (WHERE ({_ALIVE}) IS NOT TRUE) AS pending,
       count(*) FILTER (WHERE {_ALIVE}) AS running,
       now() - min(task.posted_time) FILTER (WHERE ({_ALIVE}) IS NOT TRUE) AS oldest
FROM harmony_task task LEFT JOIN harmony_machines machine ON machine.id = task.owner_id
WHERE task.name = ANY(%(types)s)
GROUP BY task.name
"""

COMPLETED = f"""
SELECT count(*) AS jobs FROM harmony_task_history WHERE work_end >= {_MIDNIGHT} AND name = ANY(%(types)s) AND result
"""

# Nodes that share a name are one worker. It counts from its latest start, so that it inherits nothing from an
# earlier node at its address, and loses nothing when Curio deletes the row of a node that it replaced.
WORKERS = f"""
WITH node AS (
    SELECT machine.id, machine.host_and_port, {_NAME} AS name, {_ALIVE} AS alive,
           (to_jsonb(machine) ->> 'unschedulable')::boolean AS cordoned,  -- older clusters lack the column
           string_to_array(replace(details.tasks, ' ', ''), ',') && %(types)s::text[] AS able,
           max(details.startup_time) OVER (PARTITION BY {_NAME}) AS started
    FROM {_NODES}
), held AS (
    SELECT owner_id AS id, count(*) AS running, bool_or(name = ANY(%(types)s)) AS able
    FROM harmony_task WHERE owner_id IS NOT NULL AND name NOT LIKE 'bg:%%' GROUP BY owner_id
), done AS (
    SELECT node.id, count(*) FILTER (WHERE attempt.result) AS completed,
           count(*) FILTER (WHERE NOT attempt.result AND attempt.err IS DISTINCT FROM 'preempted') AS failed
    FROM harmony_task_history attempt JOIN node ON node.host_and_port = attempt.completed_by_host_and_port
    WHERE attempt.work_end >= {_MIDNIGHT} AND attempt.name = ANY(%(types)s)
      AND (node.started IS NULL OR attempt.work_end >= node.started)
    GROUP BY node.id
)
SELECT node.name,
       coalesce(sum(held.running) FILTER (WHERE node.alive), 0)::bigint AS running,
       coalesce(sum(done.completed), 0)::bigint AS completed,
       coalesce(sum(done.failed), 0)::bigint AS failed,
       bool_and(coalesce(node.cordoned, false)) FILTER (WHERE node.alive) AS cordoned
FROM node LEFT JOIN held USING (id) LEFT JOIN done USING (id)
GROUP BY node.name
HAVING bool_or(node.alive) AND bool_or(node.able OR held.able OR done.id IS NOT NULL)
ORDER BY node.name
"""

AWAITING_SEED = """
SELECT count(*) AS sectors FROM sectors_sdr_pipeline
WHERE after_precommit_msg_success AND task_id_porep IS NULL AND NOT after_porep AND NOT failed
"""

SNAP = """
SELECT count(*) FILTER (WHERE after_encode AND task_id_prove IS NULL) AS ready,
       count(*) FILTER (WHERE data_assigned AND NOT after_encode) AS encoding
FROM sectors_snap_pipeline WHERE NOT after_prove AND NOT failed
"""

# No column says when a sector became ready. But of N that wait, one is at least as old as the Nth latest encoding.
SNAP_AGE = """
SELECT now() - min(work_end) AS oldest FROM (
    SELECT work_end FROM harmony_task_history
    WHERE work_end > now() - interval '2 days' AND name = 'UpdateEncode' AND result
    ORDER BY work_end DESC LIMIT %(ready)s
) latest
"""

MARKET = """
SELECT count(*) AS fetched, now() - min(obtained_at) AS oldest,
       EXISTS (SELECT 1 FROM proofshare_meta WHERE enabled AND wallet <> '') AS selling
FROM proofshare_queue WHERE compute_task_id IS NULL AND NOT compute_done
"""

CORDON = f"""
UPDATE harmony_machines SET unschedulable = %(cordoned)s
WHERE id IN (SELECT machine.id FROM {_NODES} WHERE {_NAME} = %(name)s)
"""

ARRIVALS = """
SELECT min(posted) AS posted FROM (
    SELECT task_id, posted FROM harmony_task_history WHERE work_end >= %(start)s AND name = ANY(%(types)s)
    UNION ALL
    SELECT id, posted_time FROM harmony_task WHERE name = ANY(%(types)s)
) attempt
GROUP BY task_id HAVING min(posted) >= %(start)s AND min(posted) < %(end)s
ORDER BY 1 LIMIT %(limit)s
"""
