import sys

from fleet.demand import open_source
from fleet.sandbox import store
from fleet.sandbox.instance import State
from tests.fixtures.installation import eventually


def test_an_instance_works_on_the_real_queue_until_it_is_destroyed(
    world, sandbox_server, redis_url, redis_client, examples, start
):
    rehearsal = (sys.executable, examples / "rehearsal.py", "--redis", redis_url)
    queue = open_source(f"rq+{redis_url}?queue=rehearsal")
    jobs = start(*rehearsal, "jobs", "3", "--seconds", "0")
    assert jobs.stdout.read() == "3 jobs are waiting.\n"

    offer = next(quote for quote in world.search() if quote.host.num_gpus == 1)
    instance = world.create(offer.id, "fw-1", environment={"FLEET_WORKER_NAME": "fw-1", "FLEET_QUEUES": "rehearsal"})
    world.force(instance, State.WORKING)
    hosts = start(*rehearsal, "hosts", "--port", str(sandbox_server.server_port))
    try:
        eventually(lambda: [(worker.name, worker.completed) for worker in queue.read().workers] == [("fw-1", 3)])
        with store.opened():
            world.destroy(instance)
        eventually(lambda: not redis_client.pubsub_channels("rq:pubsub:*"))
    finally:
        hosts.terminate()  # only it can end its workers, which have sessions of their own
        hosts.wait()


def test_an_instance_of_a_celery_pool_runs_our_app_whichever_it_names(
    world, sandbox_server, redis_url, examples, start
):
    rehearsal = (sys.executable, examples / "rehearsal.py", "--redis", redis_url)
    queue = open_source(f"celery+{redis_url}?queue=render")
    jobs = start(*rehearsal, "jobs", "3", "--seconds", "0", "--queue", "render", "--celery")
    assert jobs.stdout.read() == "3 jobs are waiting.\n"
    assert queue.read().pending == 3

    offer = next(quote for quote in world.search() if quote.host.num_gpus == 1)
    environment = {"FLEET_WORKER_NAME": "fw-1", "FLEET_QUEUES": "render", "CELERY_APP": "speech.tasks"}
    world.force(world.create(offer.id, "fw-1", environment=environment), State.WORKING)
    hosts = start(*rehearsal, "hosts", "--port", str(sandbox_server.server_port))
    try:
        eventually(lambda: [(worker.name, worker.completed) for worker in queue.read().workers] == [("fw-1", 3)])
    finally:
        hosts.terminate()
        hosts.wait()
