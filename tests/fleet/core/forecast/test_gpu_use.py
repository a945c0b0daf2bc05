from dataclasses import replace

import pytest

from fleet.core.forecast.speeds import one_gpu_version
from fleet.core.values.worker import Output
from tests.fleet.core.desk import Desk


@pytest.mark.parametrize(("ram_gb", "noticed"), [(512, True), (256, False)])
def test_a_second_gpu_counts_as_unused_only_if_the_ram_had_room_for_its_job(ram_gb, noticed):
    desk = Desk()
    label = desk.working(rate=60, num_gpus=2, cpu_ram_gb=ram_gb)
    desk.put(label, tally=replace(desk.snapshot.worker(label).tally, output=Output(most_running=1)))
    assert (one_gpu_version(desk.snapshot) is not None) == noticed
