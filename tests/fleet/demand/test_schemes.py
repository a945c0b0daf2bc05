import subprocess
import sys

import pytest

from fleet.demand import open_source, schemes
from fleet.demand.source import DemandError


@pytest.mark.parametrize(
    ("typed", "standard", "queues"),
    [
        ("RQ+Redis://h", "rq+redis://h", ("default",)),
        ("rq+rediss://:p@ss/#@h:1/2?queue=a,b", "rq+rediss://:p%40ss%2F%23@h:1/2?queue=a,b", ("a", "b")),
        ("rq+redis://h/0?queue=a, b,&queue=a&queue=c%40d", None, ("a", "b", "c@d")),
        ("celery+amqps://u:p%2F@[::1]//", None, ("celery",)),
        ("redis://h/0?stream=s&group=g", None, ()),
        ("sql+postgres://u:p@s@h/d", "sql+postgresql://u:p%40s@h/d", ()),
        ("sql+postgresql+psycopg2://h/d", "sql+postgresql://h/d", ()),
        ("postgresql+asyncpg://h/d", "postgresql://h/d", ()),
        ("prometheus+https://u:p@h/prom", None, ()),
    ],
)
def test_a_url_is_understood_as_typed(typed, standard, queues):
    assert schemes.standard(typed) == schemes.standard(standard or typed) == (standard or typed)
    assert schemes.queues(typed) == queues
    assert open_source(typed, query="1")


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("amqp://u:canary@h", r"celery\+redis:// \(Celery\)"),
        ("canary", "must start with"),
        ("redis://:canary@h/0", r"For RQ, start it with rq\+redis"),
        ("redis://:canary@h/0?stream=s", "group=NAME"),
        ("redis://:canary@h/0?list=a&stream=b", "can't have the option stream"),
        ("redis://:canary@h/0?list=a&list=b", "twice"),
        ("redis://h:6379/0?list=canary@b", "write @ as %40"),
        ("rq+redis://:canary@h/0?queues=a", "option queues. It takes queue"),
        ("rq+redis://:canary@h/jobs", "database's number"),
        ("rq+redis://:canary@h:99999", "a port from 1"),
        ("rq+redis://:canary@/0", "needs a host"),
        ("celery+amqp://u:canary@h?ssl_cert_reqs=none", "can't have the option"),
    ],
)
def test_a_bad_url_is_refused_with_its_cause_and_without_its_password(url, cause):
    with pytest.raises(DemandError, match=cause) as raised:
        schemes.standard(url)
    assert "canary" not in str(raised.value)


def test_checking_a_url_loads_no_driver_and_no_django():
    check = "from fleet.demand import schemes; schemes.standard('celery+amqp://h'); import sys; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", check], text=True).split()
    assert not {"django", "requests", "pydantic", "psycopg", "redis", "amqp"}.intersection(loaded)
