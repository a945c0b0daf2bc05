import threading
from contextlib import suppress

import pytest

from fleet.core.values.demand import Demand, QueueWorker
from fleet.demand import open_source
from fleet.demand.source import DemandError
from tests.fixtures.installation import eventually
from tests.fixtures.loopback import Loopback, reply
from tests.fixtures.postgres import free_port
from tests.fixtures.queue_servers import await_port, program, running

NAME = "fw-3fa9c1-0badf00d"
METRICS = f"""
waiting{{queue="a;b"}} 50
waiting{{queue="mail"}} 9
active{{worker="{NAME}.gpu0"}} 1
active{{worker="{NAME}.gpu1"}} 0
done_total{{worker="{NAME}.gpu0"}} 300
done_total{{worker="{NAME}.gpu1"}} 11
errors_total{{kind="OutOfMemory"}} 7
errors_total{{kind="Timeout"}} 2
"""


@pytest.fixture(scope="module")
def shard():
    """A second exporter."""
    with Loopback() as exporter:
        threading.Thread(target=exporter.serve_forever, daemon=True).start()
        exporter.answers(reply("sharded 5\n", headers={"Content-Type": "text/plain; version=0.0.4"}))
        yield exporter
        exporter.shutdown()


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory, shard):
    """The URL of a server that has scraped METRICS."""
    folder, port = tmp_path_factory.mktemp("prometheus"), free_port()
    url = f"prometheus+http://127.0.0.1:{port}"

    def scraped():
        with suppress(DemandError):
            return open_source(url, query="sum(waiting) + sum(sharded)").read()

    with Loopback() as exporter:
        threading.Thread(target=exporter.serve_forever, daemon=True).start()
        exporter.answers(reply(METRICS, headers={"Content-Type": "text/plain; version=0.0.4"}))
        target = f"static_configs: [{{targets: ['127.0.0.1:{exporter.server_port}', '127.0.0.1:{shard.server_port}']}}]"
        (folder / "config.yml").write_text(f"scrape_configs: [{{job_name: app, scrape_interval: 1s, {target}}}]")
        options = ["--config.file=config.yml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]
        with running(program("prometheus"), *options, folder=folder) as process:
            await_port(port, process, folder)
            eventually(scraped)
            yield url
        exporter.shutdown()


@pytest.mark.parametrize("path", ["", "/", "/graph", "/api/v1/query"])
def test_the_address_may_be_copied_from_the_browser_or_the_api(prometheus, path):
    assert open_source(prometheus + path, query="sum(waiting)").read() == Demand(pending=59)


@pytest.mark.parametrize(
    ("query", "pending"),
    [
        ('waiting{queue="a;b"}', 50),
        ("scalar(sum(waiting)) / 100", 1),
        ("waiting == 9", 9),
        (" pending = 0; ", 0),
        ('sum without (queue) (max_over_time({__name__="waiting"}[1m])) or on() vector(0)', 59),
        ("sum by(job) (waiting > bool 1e1) and on (job) up", 1),
    ],
)
def test_one_expression_is_the_waiting_jobs(prometheus, query, pending):
    assert open_source(prometheus, query=query).read() == Demand(pending=pending)


def test_named_expressions_fill_the_other_figures_and_an_empty_one_is_unknown(prometheus):
    query = """pending=sum(waiting); running=sum(active); completed=sum(absent_total); oldest_pending_seconds=0/0;
        worker_running=sum by (worker) (active); worker_completed=sum by (worker) (done_total)"""

    workers = (QueueWorker(name=NAME, running=1, completed=311, summed=True),)
    assert open_source(prometheus, query=query).read() == Demand(pending=59, running=1, workers=workers)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("", "needs an expression"),
        ("sum(wating)", "no value for pending"),
        ("0/0", "no value for pending"),
        ("waiting", r"2 series for pending\. Write sum"),
        ("sum(waiting", "refused DEMAND_QUERY's pending: .*parse error"),
        ("waiting[5m]", "range"),
        ("-1", "pending"),
        ("pending=1; runing=2", "each of these names once"),
        ("pending=1; worker_running=active", "must keep one label"),
    ],
)
def test_a_query_that_gives_no_clear_count_is_an_error(prometheus, query, cause):
    with pytest.raises(DemandError, match=cause):
        open_source(prometheus, query=query).read()


def test_outcomes_are_read(prometheus):
    demand = open_source(
        prometheus, query="0; failed=sum(errors_total); commonest_error=sum by (kind) (errors_total)"
    ).read()

    assert (demand.failed, demand.lost, demand.commonest_error) == (9, None, "OutOfMemory")


def test_a_sum_that_lacks_an_exporter_is_unknown(prometheus, shard):
    shard.answers(reply("", 503))
    eventually(lambda: open_source(prometheus, query="min(up)").read().pending == 0)

    for query in ("sum(sharded) or vector(0)", 'sum({__name__=~"waiting|sharded"})'):
        with pytest.raises(DemandError, match="can't reach 1 of the exporters"):
            open_source(prometheus, query=query).read()
    assert open_source(prometheus, query="sum(waiting)").read().pending == 59


def test_a_partial_answer_is_unknown(loopback):
    loopback.answers({"data": {"result": [1, "0"]}, "warnings": ["store 2 is unreachable"]})

    with pytest.raises(DemandError, match=r"only a part.*store 2"):
        open_source(f"prometheus+{loopback.url}", query="waiting").read()
