"""What `help` prints: our commands, by what they are for."""

from django.conf import settings

GROUPS = {
    "Run": {
        "serve": "Serve the site, and run the watch and the agent",
        "run_agent": "Make one watch and one run, with no server",
        "doctor": "Check the settings, vast.ai, the queue, the model and alerts",
        "drain_all": "Pause, release every instance, and wait until nothing bills",
    },
    "Look": {
        "status": "Show the fleet, the queue, the spend and open alerts",
        "changes": "Show who did what, when and why",
        "backtest": "Replay demand, and compare the cost with other autoscalers",
    },
    "Steer": {
        "policy": "Show or set the limits and the worker's settings",
        "rule": "List or add standing rules",
        "pool": "List, add or archive pools",
        "approvals": "List, accept or reject what waits for a click",
        "do": "List the operations, or do one, like release or pause",
        "adopt": "Take over instances that were rented elsewhere",
        "apply": "Make Policy, pools, rules and wake-ups match a YAML file",
        "export": "Print them as that YAML file",
    },
    "Talk to the agent": {
        "feedback": "Send it a message",
        "wake": "List, set or cancel wake-ups and the daily digest",
        "reset_conversation": "Archive the conversation, and start a new one",
        "evaluate": "Test whether your model is fit for the job",
    },
    "Look after the installation": {
        "createsuperuser": "Add an admin",
        "changepassword": "Set a user's password",
        "axes_reset": "Let in whoever is locked out after failed logins",
        "token": "List, make or revoke tokens for programs and assistants",
        "tunnel": "Make a key for the workers' SSH tunnel",
        "backup": "Copy the database, also while it is being served",
        "restore": "Put a backup in its place",
        "migrate": "Bring the database up to this version",
        "sandbox": "Serve the simulated market, or stage work and faults in it",
        "policy_reference": "Print every field of Policy, as Markdown",
    },
}
OF_A_CLONE = {"test": "Run the tests", "bench": "Run a benchmark"}


def text() -> str:
    groups = dict(GROUPS)
    if settings.IN_CHECKOUT:
        groups["Develop (with ./run only)"] = OF_A_CLONE
    width = max(len(name) for commands in groups.values() for name in commands)
    lines = [f"Usage: {settings.PROGRAM} COMMAND [ARGUMENTS]"]
    for title, commands in groups.items():
        lines += ["", title, *(f"  {name:{width}} {purpose}" for name, purpose in commands.items())]
    lines += [
        "",
        f"`{settings.PROGRAM} help COMMAND` explains one.",
        f"`{settings.PROGRAM} help --all` lists Django's own commands too.",
    ]
    return "\n".join(lines)
