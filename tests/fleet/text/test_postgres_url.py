import pytest

from fleet.errors import FleetError
from fleet.text import postgres_url


@pytest.mark.parametrize(
    ("url", "meant"),
    [
        ("postgres://u:p@s/s#?x@h/d", {"user": "u", "password": "p@s/s#?x"}),
        ("postgres://u:12?a=b@h/d", {"user": "u", "password": "12?a=b"}),
        ("postgres://me@corp:p%2Fw@h/d/", {"user": "me@corp", "password": "p/w"}),
        ("postgres://h:5432/d?user=me@corp", {"user": "me@corp", "port": "5432"}),
        (" YugabyteDB://h/d?load_balance=true&yb_x=1&pool_max_conns=9&sslmode=require\r\n", {"sslmode": "require"}),
        ("postgresql+psycopg://h/d?currentSchema=a,%20b", {"search_path": "a, b"}),
        ("postgresql://h/d?options=-csearch_path=a", {"options": "-csearch_path=a"}),
        ("postgresql://h:1,[::1]:65535/d", {"host": "h,::1", "port": "1,65535"}),
        ("postgresql:///d?host=/run/pg", {"host": "/run/pg"}),
    ],
)
def test_a_url_is_read_as_it_was_meant_however_often_it_is_read(url, meant):
    assert postgres_url.parameters("URL", url) == {"host": "h", "dbname": "d"} | meant
    assert postgres_url.parameters("URL", postgres_url.standard("URL", url)) == postgres_url.parameters("URL", url)


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("mysql://u:hunter2@h/d", "must look like"),
        ("postgres://u:hunter2/d", "a port from 1"),
        ("postgres://u:hunter2@h:65536/d", "a port from 1"),
        ("postgres://h/d?password=hunter2&colour=red", 'option "colour"'),
        ("postgres://u:hunter2%00@h/d", "write % as %25"),
    ],
)
def test_a_refusal_names_the_cause_and_not_the_password(url, cause):
    with pytest.raises(FleetError, match=f"^URL.*{cause}") as error:
        postgres_url.parameters("URL", url)
    assert "hunter2" not in str(error.value)
