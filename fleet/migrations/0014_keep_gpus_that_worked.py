"""The new filters on a GPU's generation and architecture start wide enough for every card that is in use."""

import re
from typing import Any

from django.db import migrations

# Earlier releases stored only a card's name. The first pattern that matches gives its compute capability.
OLD_CARDS = {
    r"\b(V100S?|GV100|TITAN V)\b": 7.0,
    r"\b(P100|GP100)\b": 6.0,
    r"\b(GTX? 10[0-9]0|P[0-9]{1,4}|TITAN XP)(?![0-9])": 6.1,
    r"\b(GTX 9[0-9]0|M[0-9]{1,4}|TITAN X)(?![0-9])": 5.0,
    r"\b(GTX? [67][0-9]0|K[0-9]{1,4}|GTX TITAN)(?![0-9])": 3.0,
}
ON_ARM = r"\b(GH200|GB10|GB[23]00|GRACE)\b"
FROM_AMD = r"\b(AMD|RADEON|INSTINCT|RX|MI[0-9]{2,3}[A-Z]?|PRO [VW][0-9]{3,4})\b"


def cards_in_use(apps: Any, policy: Any) -> set[str]:
    """Those that have worked, and those that a person has asked for by name."""
    names = set(re.split(r"[,;\n]", policy.gpu_names))
    for kind in apps.get_model("fleet", "HardwareClass").objects.all():
        if kind.jobs or kind.launches > kind.failures:
            names.add(kind.name.rpartition(" / ")[0])
    for rule in apps.get_model("fleet", "Rule").objects.filter(kind="only", status="active"):
        names.update([rule.gpu_name, *rule.gpu_names])
    return {name.replace("_", " ").upper() for name in names}


def widen_the_filter(apps: Any, schema_editor: Any) -> None:
    for policy in apps.get_model("fleet", "Policy").objects.all():
        for name in cards_in_use(apps, policy):
            generation = next((number for card, number in OLD_CARDS.items() if re.search(card, name)), None)
            if generation:
                policy.min_compute_capability = min(policy.min_compute_capability, generation)
            if re.search(ON_ARM, name):
                policy.cpu_arch = ""
            if re.search(FROM_AMD, name):
                policy.gpu_arch = ""
                policy.min_compute_capability = 0
        policy.save()


class Migration(migrations.Migration):
    dependencies = [("fleet", "0013_traffic_and_gpu_generations")]

    operations = [migrations.RunPython(widen_the_filter, migrations.RunPython.noop)]
