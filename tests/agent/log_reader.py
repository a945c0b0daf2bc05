"""A scripted model that accepts every plan, and finds a worker sick if its log shows a broken GPU."""

import re

from tests.agent.scripts import accepting

BROKEN_GPU = re.compile(r"no CUDA-capable device|Xid \d+|uncorrectable ECC")


def log_reader(body):
    system, opening, *_ = (message["content"] for message in body["messages"])
    if "diagnose one GPU worker" not in system:
        return accepting(body)
    return "Verdict: sick. Its GPU is broken." if BROKEN_GPU.search(opening) else "Verdict: healthy."
