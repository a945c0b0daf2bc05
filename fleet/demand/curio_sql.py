"""The queries on Curio's tables. Ages are by the database's clock, which also stamps the heartbeats.

History is never pruned and is indexed by `work_end`, so each query on it is bounded by that column.
"""

# Three missed heartbeats. Curio itself takes 10 to 15 minutes to free a dead node's tasks.
_ALIVE = "machine.last_contact > now() - interval '3 minutes'"
_NAME = "coalesce(nullif(btrim(details.machine_name), ''), machine.host_and_port)"
_NODES = "harmony_machines machine LEFT JOIN harmony_machine_details details ON details.machine_id = machine.id"
# Counters restart at midnight UTC, which keeps the cost of a read from growing with the cluster's age.
_MIDNIGHT = "(date_trunc('day', now() AT TIME ZONE 'UTC') AT TIME ZONE 'UTC')"

_FETCH = "bg:PShareRequest"
_LISTED_TASKS = "string_to_array(replace(details.tasks, ' ', ''), ',')"
# A node that buys its proofs lists PoRep and UpdateProve too. It refuses both, but for PoRep if it also proves locally.
_TASKS_OF_NODE = f"""CASE
    WHEN NOT {_LISTED_TASKS} && ARRAY['PSPutVanilla', 'PSClientPoll', 'bg:PSClientSend'] THEN {_LISTED_TASKS}
    WHEN EXISTS (SELECT 1 FROM harmony_task WHERE owner_id = machine.id AND name = 'PoRep') OR EXISTS (
        SELECT 1 FROM harmony_task_history WHERE work_end > now() - interval '1 day' AND name = 'PoRep' AND result
            AND completed_by_host_and_port = machine.host_and_port
    ) THEN array_remove({_LISTED_TASKS}, 'UpdateProve')
    ELSE array_remove(array_remove({_LISTED_TASKS}, 'UpdateProve'), 'PoRep')
END"""

# Without USAGE, a schema's tables look missing.
HIDDEN_SCHEMA = """
SELECT nspname FROM pg_namespace
WHERE to_regclass('harmony_task') IS NULL AND NOT has_schema_privilege(oid, 'USAGE')
  AND nspname = ANY(string_to_array(replace(current_setting('search_path'), ' ', ''), ','))
"""

FEATURES = """
SELECT to_regclass('sectors_sdr_pipeline') IS NOT NULL AS sealing,
       to_regclass('sectors_snap_pipeline') IS NOT NULL AS snap,
       to_regclass('proofshare_queue') IS NOT NULL AS market,
       now()
"""

# Of the tables that demand can be read without.
UNREADABLE = """
SELECT name FROM unnest(%(tables)s::text[]) name WHERE NOT has_table_privilege(to_regclass(name), 'SELECT')
"""

# Each start of Curio sends CREATE SCHEMA and CREATE TABLE, which need their grants even though both exist.
LOGIN = """
SELECT has_database_privilege(login.oid, current_database(), 'CREATE')
       AND has_schema_privilege(login.oid, current_schema, 'CREATE')
       AND has_table_privilege(login.oid, 'harmony_machines', 'INSERT') AS starts_curio,
       EXISTS (SELECT 1 FROM pg_roles WHERE rolsuper AND pg_has_role(login.oid, oid, 'MEMBER')) AS superuser
FROM pg_roles login WHERE rolname = %(role)s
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

LAST_HOUR = """
SELECT name, count(*) AS jobs FROM harmony_task_history
WHERE work_end >= now() - interval '1 hour' AND name = ANY(%(types)s) AND result GROUP BY name
"""

NODES = f"""
SELECT {_NAME} AS name, coalesce({_TASKS_OF_NODE}, '{{}}') AS tasks,
       coalesce(string_to_array(to_jsonb(details) ->> 'layers', ','), '{{}}') AS layers,
       EXISTS (SELECT 1 FROM harmony_task WHERE owner_id = machine.id AND name = '{_FETCH}') AS fetches
FROM {_NODES} WHERE {_ALIVE}
"""

# Nodes that share a name are one worker. It counts from its latest start, so that it inherits nothing from an
# earlier node at its address, and loses nothing when Curio deletes the row of a node that it replaced.
WORKERS = f"""
WITH node AS (
    SELECT machine.id, machine.host_and_port, {_NAME} AS name, {_ALIVE} AS alive,
           (to_jsonb(machine) ->> 'unschedulable')::boolean AS cordoned,  -- older clusters lack the column
           {_TASKS_OF_NODE} && %(types)s::text[] AS able,
           max(details.startup_time) OVER (PARTITION BY {_NAME}) AS started
    FROM {_NODES}
), held AS (
    SELECT owner_id AS id, count(*) AS running, bool_or(name = ANY(%(types)s)) AS able
    FROM harmony_task WHERE owner_id IS NOT NULL AND name NOT LIKE 'bg:%%' GROUP BY owner_id
), done AS (
    SELECT node.id, count(*) FILTER (WHERE attempt.result) AS completed,
           count(*) FILTER (WHERE attempt.result AND attempt.name = 'PSProve') AS sold,
           count(*) FILTER (WHERE NOT attempt.result AND attempt.err IS DISTINCT FROM 'preempted') AS failed
    FROM harmony_task_history attempt JOIN node ON node.host_and_port = attempt.completed_by_host_and_port
    WHERE attempt.work_end >= {_MIDNIGHT} AND attempt.name = ANY(%(types)s)
      AND (node.started IS NULL OR attempt.work_end >= node.started)
    GROUP BY node.id
)
SELECT node.name,
       coalesce(sum(held.running) FILTER (WHERE node.alive), 0)::bigint AS running,
       coalesce(sum(done.completed), 0)::bigint AS completed,
       coalesce(sum(done.sold), 0)::bigint AS sold,
       coalesce(sum(done.failed), 0)::bigint AS failed,
       bool_and(coalesce(node.cordoned, false)) FILTER (WHERE node.alive) AS cordoned
FROM node LEFT JOIN held USING (id) LEFT JOIN done USING (id)
GROUP BY node.name
HAVING bool_or(node.alive) AND bool_or(node.able OR held.able OR done.id IS NOT NULL)
ORDER BY node.name
"""

AWAITING_SEED = """
SELECT seed_epoch, count(*) AS sectors FROM sectors_sdr_pipeline
WHERE after_precommit_msg_success AND task_id_porep IS NULL AND NOT after_porep AND NOT failed
GROUP BY seed_epoch
"""

# A sector that no node has begun to encode after six hours is stuck, and no proof is to be expected from it.
SNAP = f"""
SELECT count(*) FILTER (WHERE after_encode AND task_id_prove IS NULL) AS ready,
       count(*) FILTER (WHERE data_assigned AND NOT after_encode AND (
           start_time > localtimestamp - interval '6 hours' OR task_id_encode IN (
               SELECT task.id FROM harmony_task task JOIN harmony_machines machine ON machine.id = task.owner_id
               WHERE {_ALIVE}
           )
       )) AS encoding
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

CHALLENGES = f"""
SELECT count(*) AS proofs, (SELECT max(pprice::numeric) / 1e18 FROM proofshare_meta) AS ask_fil
FROM proofshare_queue WHERE was_pow AND obtained_at >= {_MIDNIGHT}
"""

# Each payment holds its wallet's running total in attoFIL. Only the key is indexed, so these queries skip from wallet
# to wallet, and walk back from each one's latest payment.
_PAYMENTS = "proofshare_provider_payments"
_WALLETS = f"""RECURSIVE wallet (id) AS (
    SELECT min(provider_id) FROM {_PAYMENTS}
    UNION ALL
    SELECT (SELECT min(provider_id) FROM {_PAYMENTS} WHERE provider_id > wallet.id) FROM wallet WHERE id IS NOT NULL
)"""
_TOTAL_AT = f"SELECT payment_cumulative_amount::numeric FROM {_PAYMENTS} WHERE provider_id = span.id AND payment_nonce"

# A day's pay is the step from the last total of the day before. A wallet may bring a total from another cluster.
PAYMENTS = f"""
WITH {_WALLETS}, span AS (
    SELECT wallet.id, nonces.* FROM wallet, LATERAL (
        SELECT (created_at AT TIME ZONE 'UTC')::date AS day, min(payment_nonce) AS first, max(payment_nonce) AS last
        FROM {_PAYMENTS}
        WHERE provider_id = wallet.id AND payment_nonce >= coalesce((
            SELECT payment_nonce FROM {_PAYMENTS}
            WHERE provider_id = wallet.id AND created_at < %(since)s ORDER BY payment_nonce DESC LIMIT 1
        ), 0)
        GROUP BY 1
    ) nonces
), step AS (
    SELECT day, last - coalesce(lag(last) OVER by_day, first - 1) AS paid,
           ({_TOTAL_AT} = last)
           - coalesce(lag(({_TOTAL_AT} = last)) OVER by_day, ({_TOTAL_AT} = first AND first > 1), 0) AS atto_fil
    FROM span WINDOW by_day AS (PARTITION BY id ORDER BY day)
)
SELECT day, sum(paid)::bigint AS paid, sum(atto_fil) / 1e18 AS fil FROM step
WHERE day >= (%(since)s AT TIME ZONE 'UTC')::date GROUP BY day ORDER BY day
"""

LATEST_PRICE = f"""
WITH {_WALLETS}, step AS (
    SELECT created_at, max(created_at) OVER () AS latest,
           (total - coalesce(lag(total) OVER by_nonce, CASE WHEN nonce <= 1 THEN 0 END))
           / coalesce(nonce - lag(nonce) OVER by_nonce, 1) AS atto_fil
    FROM wallet, LATERAL (
        SELECT created_at, payment_nonce AS nonce, payment_cumulative_amount::numeric AS total FROM {_PAYMENTS}
        WHERE provider_id = wallet.id ORDER BY payment_nonce DESC LIMIT 30
    ) payment WINDOW by_nonce AS (PARTITION BY wallet.id ORDER BY nonce)
)
SELECT avg(atto_fil) / 1e18 AS fil, now() - max(created_at) AS age FROM step
WHERE created_at > latest - interval '15 minutes' HAVING avg(atto_fil) > 0
"""

# A node reports on its paths every 10 seconds. `last_dead` is the first failure since the last success.
STORAGE = """
SELECT (SELECT count(*) FROM storage_path) AS paths,
       (SELECT count(*) FROM storage_path WHERE last_heartbeat < now() - interval '5 minutes') AS silent,
       count(DISTINCT storage_id) AS unreached, now() - min(last_dead) AS unreached_for
FROM sector_path_url_liveness WHERE last_dead > coalesce(last_live, '-infinity')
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
