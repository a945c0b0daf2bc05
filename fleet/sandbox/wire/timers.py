"""vast.ai's scheduled jobs."""

import json
from dataclasses import asdict
from typing import Any

from fleet.sandbox.faults import ApiFault
from fleet.sandbox.timers import ScheduledJob
from fleet.sandbox.wire import selecting
from fleet.sandbox.wire.http import BadRequest, Json, Outcome, Reply, Request, Silence, page, refusal, reply, struck
from fleet.sandbox.world import World

SUCCESS = reply({"success": True})
NO_SUCH_JOB = refusal(404, "not_found", "No such scheduled job.")
BROKEN = page(500, "500 Internal Server Error")
FAULTS: dict[ApiFault, Outcome] = {
    ApiFault.TIMERS_FORBIDDEN: refusal(403, "not_authorized", "This key may not schedule jobs."),
    ApiFault.TIMERS_SLOW: Silence.TIMES_OUT,
}
MOVE_FAULTS: dict[ApiFault, Outcome] = {ApiFault.TIMER_MOVE_500: BROKEN, ApiFault.TIMER_MOVE_IGNORED: SUCCESS}


def listing(world: World, request: Request) -> Outcome:
    fault = struck(world, {**FAULTS, ApiFault.TIMER_LIST_500: BROKEN})
    if fault:
        return fault
    jobs: list[Json] = [
        {**asdict(job), "day_of_the_week": None, "request_body": {}} for job in world.scheduled.values()
    ]
    return Reply(200, json.dumps(jobs).encode(), {"Content-Type": "application/json"})


def create(world: World, request: Request) -> Outcome:
    fault = struck(world, FAULTS)
    if fault:
        return fault
    job = ScheduledJob(id=world.jobs_scheduled + 1, **_terms(request.json()))
    for other in world.scheduled.values():
        if (other.api_endpoint, other.request_method) == (job.api_endpoint, job.request_method):
            return reply({"success": False, "error": "job_exists", "scheduled_job_id": other.id}, 422)
    if world.strikes(ApiFault.TIMER_SET_HOURLY):
        job.frequency = "HOURLY"
    world.schedule(job)
    return reply({"success": True, "scheduled_job_id": job.id})


def change(world: World, request: Request, job_id: int) -> Outcome:
    fault = struck(world, FAULTS | MOVE_FAULTS)
    if fault:
        return fault
    if job_id not in world.scheduled:
        return NO_SUCH_JOB
    world.schedule(ScheduledJob(id=job_id, **_terms(request.json())))
    return SUCCESS


def remove(world: World, request: Request, job_id: int) -> Outcome:
    fault = struck(world, FAULTS)
    if fault:
        return fault
    if world.scheduled.pop(job_id, None):
        return SUCCESS
    return NO_SUCH_JOB


def _terms(body: Json) -> dict[str, Any]:
    if body.get("frequency") not in ("HOURLY", "DAILY"):
        raise BadRequest("the sandbox schedules only HOURLY and DAILY jobs", "invalid_args")
    hour = body.get("hour_of_the_day")
    if body["frequency"] == "DAILY" and hour not in range(24):
        raise BadRequest("hour_of_the_day must be from 0 to 23", "invalid_args")
    return {
        "instance_id": int(selecting.number(body.get("instance_id"))),
        "api_endpoint": str(body.get("api_endpoint")),
        "request_method": str(body.get("request_method")),
        "frequency": body["frequency"],
        "hour_of_the_day": hour if body["frequency"] == "DAILY" else None,
        "start_time": selecting.number(body.get("start_time")),
        "end_time": selecting.number(body.get("end_time")),
    }
