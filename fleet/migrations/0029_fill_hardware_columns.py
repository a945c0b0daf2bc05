"""Earlier releases stored only names, such as "RTX 4090 / 256+ GB" and "Texas, US". They are taken apart once, here."""

import re
from typing import Any

from django.db import migrations


def parts(name: str) -> tuple[str, int]:
    gpu_name, _, tier = name.removesuffix("+ GB").rpartition(" / ")
    if tier.isdecimal():
        return gpu_name, int(tier)
    return name, 0


def fill(apps: Any, schema_editor: Any) -> None:
    for kind in apps.get_model("fleet", "HardwareClass").objects.all():
        kind.gpu_name, kind.ram_tier_gb = parts(kind.name)
        kind.save()
    machines = apps.get_model("fleet", "Machine").objects.order_by()
    for name in set(machines.values_list("hardware_class", flat=True)):
        machines.filter(hardware_class=name).update(gpu_name=parts(name)[0])
    for location in set(machines.values_list("location", flat=True)):
        machines.filter(location=location).update(country="".join(re.findall(r"\b[A-Z]{2}$", location)))


class Migration(migrations.Migration):
    dependencies = [("fleet", "0028_hardware_columns")]

    operations = [migrations.RunPython(fill, migrations.RunPython.noop)]
