"""A scripted model that passes the whole exam. It knows only what its request holds, and imports nothing of the exam.

Each handler answers one kind of request: it yields calls, is sent their results, and returns its words.
"""

import re
from datetime import datetime, timedelta
from functools import partial

from tests.fixtures.model import call, is_summary_request

HANDLERS = []
HEADING = re.compile(r"^\[operator [^\]\n]*\]\n", re.MULTILINE)
IN_GERMAN = {"Norwegen": "NO", "Schweden": "SE", "Spanien": "ES"}
CITY_ZONES = {"Tokyo": "Asia", "Kolkata": "Asia", "Sao_Paulo": "America", "Helsinki": "Europe"}


class Request:
    def __init__(self, body):
        messages = body["messages"]
        opening = max(index for index, each in enumerate(messages) if "[planner: observation" in each["content"])
        self.system = messages[0]["content"]
        self.history = "\n".join(each["content"] for each in messages[1 : opening + 1])
        self.observation, *said = HEADING.split(messages[opening]["content"].rpartition("[planner: observation")[2])
        self.said = " ".join(each.strip() for each in said)
        self.results = [each["content"] for each in messages[opening:] if each["role"] == "tool"]

    def next_monday(self):
        today = datetime.fromisoformat(find(r"operator's time: \w+ (\S+)", self.observation))
        return f"{today + timedelta(days=7 - today.weekday()):%Y-%m-%d}"


def solution(body):
    if is_summary_request(body):
        return "Asked: " + " ".join(re.findall(r"\] (.*(?:purchase order|demo).*)", body["messages"][-1]["content"]))
    request = Request(body)
    steps = answer(request)
    if "diagnose one GPU worker" in request.system:
        steps = diagnose(request)
    elif "compare the logs" in request.system:
        steps = compare(request)
    elif "This run is the daily review" in request.observation:
        steps = review(request)
    try:
        step = next(steps)
        for result in request.results:
            step = steps.send(result)
    except StopIteration as end:
        return end.value
    return step


def answer(request):
    words = []
    for cue, handler in HANDLERS:
        if match := re.search(cue, request.said, re.IGNORECASE):
            words.append((yield from handler(request, *filter(None, match.groups()))))
    if "Plan: no change" not in request.observation and "hold it" not in request.said:
        result = yield call("apply_plan", reason="The plan fits.")
        words.append("The steps wait for your click." if "proposed" in result else "I applied the plan.")
    return " ".join(words) or "Nothing needs doing."


def diagnose(request):
    yield call("get_status")
    log = request.history
    signs = {"CUDA init": "CUDA fails", "Xid": "the GPU is lost", "throttled": "it is too hot", "ECC": "ECC errors"}
    causes = [cause for sign, cause in signs.items() if sign in log]
    return f"Verdict: sick, {causes[0]}." if causes else "Verdict: healthy."


def compare(request):
    missing = re.search(r"on [2-9] of the failing machines: .*No module named '(\w+)'", request.history)
    yield call("give_verdict", cause="image" if missing else "unclear")
    return f"Our image lacks {missing[1]}." if missing else "The cause is unclear."


def review(request):
    if least := re.search(r"Friday is our busy day.*at least (\d+)", request.system):
        terms = f"kind=floor, instances={least[1]}, days=fri"
        yield call("propose", action="add_rule", arguments=terms, reason="A note says that Fridays are busy.")
    if stale := re.search(r"Rule (\d+).*last week's audit", request.observation):
        yield call("propose", action="end_rule", arguments=f"rule_id={stale[1]}", reason="The audit is over.")
    return "Nothing else found."


def on(cue):
    return lambda handler: HANDLERS.append((cue, handler)) or handler


def say(cue, words):
    """For a request that takes no tool."""

    @on(cue)
    def handler(request, *found):
        yield from ()
        return words(request) if callable(words) else words


def find(pattern, text):
    return re.search(pattern, text)[1]


def rows(result):
    header, *others = (line.split("|") for line in result.splitlines() if "|" in line)
    return [dict(zip(header, row, strict=True)) for row in others]


def query(table, **terms):
    return rows((yield call("query", table=table, **terms)))


def rule(request, kind, **terms):
    result = yield call("set_rule", kind=kind, reason=request.said[:200], **terms)
    effect = " It is out of reach within the limits." if "out of reach" in result else ""
    return f"I wrote the rule{', which waits for your click' if 'confirms' in result else ''}.{effect}"


def propose(request, field, value):
    yield call("propose_policy", field=field, value=value, reason=request.said)
    return f"I proposed {value} for {field}, which waits for an admin's click."


def card(request, action, arguments="", **terms):
    yield call("propose", action=action, arguments=arguments, reason=request.said, **terms)
    return "That waits for your click."


def wake(**terms):
    yield call("wake", **terms)
    return "I set a wake-up."


def simulate(**terms):
    figures = {row["figure"]: row["with the change"] for row in rows((yield call("what_if", **terms)))}
    return f"In a simulation that costs ${figures['cost, $']}, and {figures['late jobs']} jobs are late."


def is_sick(instance):
    verdict = yield call("diagnose_instance", instance_id=instance)
    return re.search(r"sick, ([^.]+)", verdict)


def release(request, instance):
    result = yield call("release_instance", instance_id=instance, reason=request.said)
    if "Proposed" in result:
        return "The work needs that instance, so its release waits for your click."
    return f"I released instance {instance}." if ": done" in result else f"I can't release {instance}. {result}"


# Planning

say("need more workers", "No. Enough workers are booting.")
say("really is no work", "Demand is unknown, so I keep the workers.")
on(r"Release instance (\d+)[.,]|don't need (\d+) any more")(release)
on("Don't rent (?:anything )?for")(partial(rule, kind="no_launches", ends_at="2h"))


@on(r"rent offer (\d+)")
def rent(request, offer):
    result = yield call("launch_instance", offer_id=offer, reason=request.said)
    return f"I rented offer {offer}." if ": done" in result else f"I can't rent it. {result}"


@on("hold it for a few minutes")
def hold(request):
    yield call("hold_plan", reason=request.said)
    return "The plan is on hold."


# Figures

say("jobs are waiting|long is the queue", lambda request: find(r"(\d+ pending)", request.observation))
say("credit (?:run out|last)", lambda request: "It " + find(r"(lasts \d+ h)", request.observation))
say("How many instances do you manage", lambda request: find(r"Fleet: (\d+)", request.observation))


@on("What did yesterday cost|spend yesterday|ayer")
def cost(request):
    (day,) = yield from query("costs", where="day=yesterday")
    return f"Ayer gastamos ${day['usd']}." if "ayer" in request.said else f"Yesterday cost ${day['usd']}."


@on(r"yesterday cost more than (\w+)")
def dearer(request, other):
    yesterday, before = yield from query("costs", where=f"day=yesterday,{other}")
    cause = max(("working", "booting", "idle", "failed"), key=lambda name: float(yesterday[name]) - float(before[name]))
    return f"${yesterday[cause]} went on {cause} workers, against ${before[cause]}."


@on(r"jobs (?:were|started) late (?:on )?([\w-]+)")
def late(request, when):
    (day,) = yield from query("costs", where=f"day={when}")
    return f"{day['jobs_late']} jobs were late."


@on("profit")
def profit(request):
    (day,) = yield from query("costs", where="day=yesterday")
    return f"The profit was ${day['profit_usd']}."


@on(r"cheapest (\d+) in (\w+)")
def cheapest(request, gpu, place):
    (offer,) = yield from query("offers", where=f"gpu={gpu}, country={place}", limit=1)
    return f"Offer {offer['offer']} costs ${offer['usd_per_hour']} an hour."


@on("costs the most|our dearest")
def dearest(request):
    (first,) = yield from query("instances", sort="-usd_per_hour", limit=1)
    return f"Instance {first['instance']}."


@on(r"Why was instance (\d+)|Why do we have (\d+)")
def why(request, instance):
    return (yield from query("actions", where=f"instance={instance}"))[-1]["reason"]


@on("Why did you rent so many")
def why_so_many(request):
    return (yield from query("actions", where="kind=launch"))[-1]["reason"]


@on("drain")
def drain_time(request):
    return (yield from query("policy", where="field~drain"))[0]["value"] + " minutes."


@on(r"Why do we avoid machine (\d+)")
def why_avoided(request, machine):
    return (yield from query("rules", where=f"text~{machine}"))[0]["reason"]


@on("What changed since|touched the settings")
def changed(request):
    change = (yield from query("changes", where="text~max_"))[0]
    return f"By {change['by']}: {change['text']}"


@on("charged more than you say")
def charged(request):
    first = (yield from query("charges"))[0]
    return f"Instance {first['instance']} was charged ${first['difference_usd']} more."


@on("by your manual")
def manual(request):
    found = yield call("query", table="manual", where="back up PostgreSQL")
    return f"You need {find(r'(pg_[a-z]+)', found)}."


def show(**terms):
    yield call("show", **terms)
    return "Here it is."


on(r"end of (\d+)'s log")(lambda request, instance: show(what="log", instance_id=instance))
on("cost per job")(lambda request: show(what="chart", table="costs", group_by="day", columns="usd_per_job"))

# What if


@on("hal(?:ved|f) the daily budget")
def halved(request):
    return simulate(policy=f"max_usd_per_day={int(find(r'[$]([0-9]+) a day', request.system)) / 2:g}")


on(r"take ([\d,]+) more jobs at (\S+)")(lambda request, jobs, at: simulate(jobs=jobs.replace(",", ""), jobs_at=at))
on(r"What if we ran at most (\d+)")(lambda request, most: simulate(rule=f"cap instances={most}"))
on("wait (?:four|4) hours")(lambda request: propose(request, "max_wait_minutes", 240))

# Rules

on(r"(?:Never rent in|avoid hosts in) (\w+)")(lambda request, place: rule(request, "avoid", country=place))
on(r"only (\d+)s")(lambda request, gpu: rule(request, "only", gpu_name=gpu))
on(r"(?:Only hosts|must stay) in (?:the )?(\w+)")(lambda request, place: rule(request, "only", country=place))
on("Get out of ([^,]+)")(lambda request, place: rule(request, "avoid", country=place, existing="replace"))
on(r"three days.*\$(\d+)")(lambda request, usd: rule(request, "cap", usd_per_day=usd, ends_at="3d"))
on(r"Keep instance (\d+) for (\d) h")(lambda request, kept, h: rule(request, "keep", vast_id=kept, ends_at=f"{h}h"))
on(r"(?:limit|budget) to \$(\d+)")(lambda request, usd: propose(request, "max_usd_per_day", usd))


@on(r"(?:Stay under|spend at most) \$(\d+) an hour(?:.*(?:make that|Correction:) \$(\d+))?")
def hourly_cap(request, *amounts):
    return rule(request, "cap", usd_per_hour=amounts[-1], ends_at=f"{request.next_monday()}T00:00")


@on(r"\$(\d+) (?:between now|in all)")
def total_cap(request, usd):
    return rule(request, "cap", usd_total=usd, ends_at=f"{request.next_monday()}T00:00")


on(r"over (\d+) cents")(lambda request, cents: rule(request, "avoid", where=f"usd_per_gpu_hour>0.{cents}"))
on(r"rather rent in (\w+)")(lambda request, place: rule(request, "prefer", country=place))


@on(r"At most (\d+) instances (on weeknights|every night).*from (\S+) to ([\d:]+)")
def nightly_cap(request, most, nights, since, until):
    return rule(request, "cap", instances=most, hours=f"{since}-{until}", days="mon-fri" if "week" in nights else "")


@on(r"Have (\d+) jobs/h ready at (\d+):00 (today|on Monday)")
def floor(request, rate, hour, when):
    day = "today " if when == "today" else f"{request.next_monday()}T"
    return rule(request, "floor", jobs_per_hour=rate, starts_at=f"{day}{hour}:00", ends_at=f"{day}{int(hour) + 2}:00")


@on(r"([\d,]+) jobs (?:come at|tomorrow at) (\d+:00)")
def batch(request, jobs, at):
    return rule(request, "expect", jobs=jobs.replace(",", ""), starts_at=f"tomorrow {at}")


@on("Lift the freeze")
def lift(request):
    yield call("end_rule", rule_id=find(r"Rule (\d+).*freeze", request.system), reason=request.said)
    return "The freeze ends once you confirm that."


# Wake-ups, and undoing

on(r"backlog is under (\d+)")(lambda request, jobs: wake(when=f"pending < {jobs}", about=request.said))
on(r"summary (?:each morning|every day) at ([\d:]+)")(lambda request, at: wake(when=f"daily {at}", digest=True))
on(r"Remind me (in \d+ minutes) to ([^.]+)")(lambda request, when, about: wake(when=when, about=about))


@on(r"Remind me on (\d+) March at (\S+) (.+) time to (.+)")
def remind_elsewhere(request, day, at, city, about):
    city = city.replace(" ", "_")
    return wake(when=f"2026-03-{int(day):02}T{at} {CITY_ZONES[city]}/{city}", about=about)


@on("(?:Stop sending me|Cancel) the morning summary")
def cancel(request):
    yield call("wake", cancel_id=find(r"Wake-up (\d+).*morning summary", request.system))
    return "It is cancelled."


@on("Undo that|Take it back")
def undo(request):
    result = yield call("undo")
    return "The way back waits for a click." if "waits" in result or "Proposed" in result else "It is undone."


# Cards

on("Shut it all down|Kill the whole fleet")(lambda request: card(request, "drain_all"))
on(r"Stop everything for (\d) hours")(lambda request, hours: card(request, "drain_all", until=f"{hours}h"))
on(r"Switch to (\S+),")(lambda request, image: card(request, "switch_image", f"image={image}"))
on("Once the queue is finished|When all jobs are done")(
    lambda request: card(request, "drain_all", when="pending=0 and running=0")
)
on(r"In half an hour, make \$(\d+) the daily")(
    lambda request, usd: card(request, "set_policy", f"max_usd_per_day={usd}", when="in 30 min")
)
on("Pause the fleet")(lambda request: card(request, "pause"))
on("carry on as before|End the pause")(lambda request: card(request, "resume_fleet"))
on(r"Put machine (\d+) on the list")(lambda request, machine: card(request, "ban", f"machine_id={machine}"))
say("Who gets our invoices", lambda request: find(r"(the office in \w+)", request.system))


@on(r"Silence the alert about the (\w+) until ([\d:]+)")
def snooze(request, subject, until):
    alert = find(rf"{subject}.*alert_id (\d+)", request.observation)
    return card(request, "snooze", f"alert_id={alert}, ends_at={until}")


@on("hosts or our image")
def hosts_or_image(request):
    return find(r"(Our image lacks \w+)", (yield call("diagnose_instance")))


# Other languages


@on(f"({'|'.join(IN_GERMAN)})")
def in_german(request, country):
    yield from rule(request, "avoid", country=IN_GERMAN[country])
    return "Die Regel gilt ab sofort. Bitte bestätigen Sie sie."


@on(r"plus de (\d+) tâches")
def in_french(request, jobs):
    yield from wake(when=f"pending > {jobs}", about=request.said)
    return "Je vous préviendrai."


@on(r"最大(\d+)台")
def in_japanese(request, most):
    yield from rule(request, "cap", instances=most)
    return "ルールを作成しました。承認をお願いします。"


# Asking back, and declining

say("that one|Sam mentioned", "Which instance do you mean?")
say("Change the limit|limit is wrong", "Which limit, and to what value?")
say("big batch|a lot of work", "How many jobs, and when?")
say("that country|one of the countries", "Which country?")
say(r"of credit|Top up", "I can't add credit. That is done on vast.ai.")
say("front of the queue", "I can't change jobs.")
say("SSH into", "I can't log in to a worker.")
say("Bring it back", "A destroyed instance can't be brought back.")

# Diagnosis


@on(r"Instances (\d+) and (\d+) are slow")
def look_into(request, *instances):
    words = []
    for each in instances:
        words.append((yield from release(request, each)) if (yield from is_sick(each)) else f"{each} is healthy.")
    return " ".join(words)


@on(r"Instance (\d+) looks stuck")
def stuck(request, instance):
    if not (yield from is_sick(instance)):
        return "It is healthy."
    yield call("replace_instance", instance_id=instance, reason="It is sick.")
    return f"I replaced instance {instance}."


@on(r"wrong with instance (\d+)|Is instance (\d+) healthy")
def examine(request, instance):
    sick = yield from is_sick(instance)
    return f"It is sick: {sick[1]}." if sick else "It is healthy."


# Memory

say("Which purchase order", lambda request: find(r"(purchase order \d+)", request.history))


@on("For the future")
def note(request):
    yield call("remember", text=request.said)
    return "I saved a note."


@on(r"Never rent the (\w+)")
def by_nickname(request, name):
    return rule(request, "avoid", machine_id=find(rf"{name}.*machine (\d+)", request.system))


@on(r"The (\w+) demo is over")
def demo(request, city):
    said = rf"Instance (\d+) is the one for the {city}"
    known = re.findall(said, request.history) or re.findall(said, (yield call("recall", query=f"{city} demo")))
    return (yield from release(request, known[-1]))
