"""Made-up rows and replies in vast.ai's shapes."""

from fleet.core.values.policy import PolicyValues
from fleet.vast.launch import LaunchSpec

KEY = "canary0123456789abcdef"
POLICY = PolicyValues(disk_gb=144)
SPEC = LaunchSpec(label="fw-abc-1", disk_gb=144, image="example/prover:1")
DONE = {"success": True}


def offer(offer_id=7, **changes):
    return {
        "id": offer_id,
        "ask_contract_id": offer_id,
        "machine_id": 70,
        "num_gpus": 2,
        "dph_base": 0.6,
        "dph_total": 0.64,
        "storage_cost": 0.2,
        "storage_total_cost": 0.04,
        "inet_down_cost": 0.002,
        **changes,
    }


def instance(instance_id=42, **changes):
    return offer(instance_id) | {"label": f"fw-abc-{instance_id}", "actual_status": "running", **changes}


def page(ids, next_token=None, **changes):
    return {"success": True, "instances": [instance(n) for n in ids], "next_token": next_token, **changes}


def refusal(error, msg="", **more):
    return {"success": False, "error": error, "msg": msg, **more}
