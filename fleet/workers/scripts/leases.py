"""How a job in Redis outlives its host. The server runs the same script, and reads the same keys.

A worker moves a job from the queue into a hold in one step, and renews the hold's lease while it lives. A sweep marks
a lease that has run out, and a later sweep gives the job back if the mark is still there. So after an outage of Redis
itself, every worker has time to renew before any job is started again.

Keys, after the queue's own prefix and `fleetwarden:`:
    hold:ID         a hash: the job, where it came from, and whether this is its last run
    taken:ID        tells a worker that comes back that its job was given away
    reruns:SHA      how often a job was given back
    drain:WORKER    the instance must take no job
    QUEUE:leases    the holds, by when they fall silent
    QUEUE:used      one of our workers has taken a job
    QUEUE:most      how often a job may run again, by the server's latest word
    QUEUE:counts    completed, failed, lost and run_again
    QUEUE:errors    the latest errors, each after its time
    QUEUE:timed     Celery tasks that aren't due, by when they are
    QUEUE:lost      lost Celery tasks whose result is still to be written
"""

import json

HELPERS = """
local a, call = cjson.decode(ARGV[1]), redis.call
local time = call('TIME')
local now, week = time[1] + time[2] / 1e6, 604800
local base = a.prefix .. 'fleetwarden:'
local function list(queue, suffix) return a.prefix .. (a.rq and 'queue:' or '') .. queue .. suffix end
local function reruns(item) return base .. 'reruns:' .. redis.sha1hex(item) end
local function count(queue, outcome) call('HINCRBY', base .. queue .. ':counts', outcome, 1) end
local function held(id) return unpack(call('HMGET', base .. 'hold:' .. id, 'queue', 'suffix', 'item', 'last')) end
local function note(key, text, most)
 call('LPUSH', key, text)
 call('LTRIM', key, 0, most)
 call('EXPIRE', key, week)
end
"""

# RQ's own clean-up fails a job whose entry has expired, and calls its callbacks. So a lost job is left to that.
RQ_JOBS = """
local function unstart(queue, item, lost)
 local job, wip = a.prefix .. 'job:' .. item, a.prefix .. 'wip:' .. queue
 for _, entry in ipairs(call('ZRANGE', wip, 0, -1)) do
  if entry == item or entry:sub(1, #item + 1) == item .. ':' then
   call('ZREM', wip, entry)
   call('DEL', a.prefix .. 'execution:' .. entry, a.prefix .. 'executions:' .. item)
  end
 end
 local status = call('HGET', job, 'status')
 if status ~= 'started' and status ~= 'queued' then return end
 if lost then
  call('HSET', job, 'status', 'started', 'retries_left', 0)
  call('ZADD', wip, 1, item)
 else
  call('HSET', job, 'status', 'queued')
  call('LPUSH', list(queue, ''), item)
 end
 return true
end
"""

CELERY_TASKS = """
local function unstart(queue, item, lost, suffix)
 if lost then note(base .. queue .. ':lost', item, 9999) else call('RPUSH', list(queue, suffix), item) end
 return true
end
"""

# An outcome is completed, failed, abandoned (by a process that died), undone (never started), timed, or empty.
VERBS = """
local function finish(id, outcome)
 local queue, suffix, item, last = held(id)
 if not queue then return end
 call('DEL', base .. 'hold:' .. id)
 call('ZREM', base .. queue .. ':leases', id)
 if outcome == 'undone' then return unstart(queue, item, false, suffix) end
 if outcome == 'abandoned' and unstart(queue, item, last == '1', suffix) then
  if last ~= '1' then
   call('SET', reruns(item), (call('GET', reruns(item)) or 0) + 1, 'EX', week)
   return count(queue, 'run_again')
  end
  count(queue, 'lost')
 end
 call('DEL', reruns(item))
 if outcome == 'timed' then call('ZADD', base .. queue .. ':timed', now + a.detail, suffix .. '\\n' .. item) end
 if outcome == 'failed' then note(base .. queue .. ':errors', time[1] .. ' ' .. a.detail, 49) end
 if outcome == 'failed' or outcome == 'completed' then count(queue, outcome) end
end
if a.verb == 'finish' then return finish(a.id, a.outcome) end
for _, queue in ipairs(a.queues) do
 local timed = base .. queue .. ':timed'
 for _, entry in ipairs(call('ZRANGEBYSCORE', timed, 0, now, 'LIMIT', 0, 1000)) do
  local suffix, item = entry:match('(.-)\\n(.*)')
  call('LPUSH', list(queue, suffix), item)
  call('ZREM', timed, entry)
 end
end
if a.verb == 'take' then
 local queue, _, item = held(a.id)
 if queue then return {'job', item} end
 if call('EXISTS', base .. 'drain:' .. a.worker, base .. 'taken:' .. a.id) > 0 then return {'drained', ''} end
 for _, suffix in ipairs(a.suffixes) do
  for _, queue in ipairs(a.queues) do
   item = suffix == '' and call('RPOP', base .. queue .. ':lost')
   if item then return {'lost', item} end
   item = call(a.rq and 'LPOP' or 'RPOP', list(queue, suffix))
   if item then
    local most = tonumber(call('GET', base .. queue .. ':most')) or a.most
    local last = tonumber(call('GET', reruns(item)) or 0) >= most and 1 or 0
    call('HSET', base .. 'hold:' .. a.id, 'queue', queue, 'suffix', suffix, 'item', item, 'last', last)
    call('HSET', base .. 'hold:' .. a.id, 'grace', a.grace)
    call('ZADD', base .. queue .. ':leases', now + a.quiet, a.id)
    call('SET', base .. queue .. ':used', 1)
    return {'job', item}
   end
  end
 end
 return {'', ''}
end
for _, id in ipairs(a.ids) do
 if call('EXISTS', base .. 'taken:' .. id) > 0 then return 1 end
 local queue = held(id)
 if queue then
  call('ZADD', base .. queue .. ':leases', now + a.quiet, id)
  call('HDEL', base .. 'hold:' .. id, 'marked')
 end
end
for _, queue in ipairs(a.queues) do
 for _, id in ipairs(call('ZRANGEBYSCORE', base .. queue .. ':leases', 0, now, 'LIMIT', 0, 1000)) do
  local marked, grace = unpack(call('HMGET', base .. 'hold:' .. id, 'marked', 'grace'))
  if not grace then
   call('ZREM', base .. queue .. ':leases', id)
  elseif not marked then
   call('HSET', base .. 'hold:' .. id, 'marked', now)
  elseif now > marked + grace then
   finish(id, 'abandoned')
   call('SET', base .. 'taken:' .. id, 1, 'EX', week)
  end
 end
end
"""


def script(rq: bool) -> str:
    return HELPERS + (RQ_JOBS if rq else CELERY_TASKS) + VERBS


class Leases:
    """`terms` are the script's standing arguments: prefix, rq, worker, quiet, grace and most."""

    def __init__(self, redis, **terms):
        self.terms = terms
        self.script = redis.register_script(script(terms["rq"]))

    def call(self, verb, client=None, **arguments):
        return self.script(args=[json.dumps(dict(self.terms, verb=verb, **arguments))], client=client)

    def take(self, hold, queues, suffixes):
        """Gives `job`, `lost`, `drained` or nothing, and the item. It is safe to repeat if the answer went missing."""
        kind, item = self.call("take", id=hold, queues=queues, suffixes=suffixes)
        return kind.decode(), item

    def finish(self, hold, outcome, detail="", client=None):
        self.call("finish", client, id=hold, outcome=outcome, detail=detail)

    def renew(self, holds, queues):
        """Also sweeps those queues. False if one of the jobs was given away."""
        return not self.call("renew", ids=holds, queues=queues)
