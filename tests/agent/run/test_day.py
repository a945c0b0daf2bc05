from agent.models import Run
from agent.run.service import run_agent
from fleet.backtest.traces.csv_file import read_csv
from fleet.models import Instance
from tests.agent.scripts import accepting

TICK_MINUTES = 15  # the schedule's five would take three times as long; benchmarks/model_calls.py uses that


def test_over_a_day_of_the_taxi_trace_the_fleet_grows_works_and_shrinks(db, shared, make_world, model, clock):
    trace = read_csv(shared / "data/traces/nyc_taxi_diurnal.csv").first(28 / 24).scaled(300)
    world, gpus = make_world(trace.series), []
    model.script = accepting
    for _ in range(28 * 60 // TICK_MINUTES):
        run_agent()
        gpus.append(sum(rental.host.num_gpus for rental in world.rentals()))
        clock.advance(minutes=TICK_MINUTES)

    peak = gpus.index(max(gpus))
    assert gpus[0] < gpus[peak] and min(gpus[peak:]) <= gpus[peak] * 0.7
    assert world.books.jobs_done > 0.85 * trace.jobs and world.books.on_time_share(120) > 0.95
    assert not world.books.jobs_lost
    assert set(Instance.objects.live().values_list("instance_id", flat=True)) == set(world.instances)
    assert set(Run.objects.values_list("ending", flat=True)) <= {"quiet", "applied", "answered"}
