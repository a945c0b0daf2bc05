import gzip
import shutil
import ssl
import subprocess
import traceback

import pytest

from fleet.fetch import FetchError, NotSent, TooLarge, fetch, new_session
from tests.fixtures.loopback import reply, silence, trickle


def get(url, seconds=5, **options):
    with new_session() as session:
        return fetch(session, "GET", url, seconds=seconds, max_bytes=100_000, **options)


@pytest.mark.parametrize(
    "answer",
    [
        silence,
        trickle(b"HTTP/1.1 200 OK\r\nX-Slow: a"),
        trickle(b"HTTP/1.1 200 OK\r\nContent-Length: 99999\r\n\r\n"),
        trickle(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nffff\r\n"),
        trickle(b"HTTP/1.0 302 Found\r\nLocation: /login\r\n\r\n"),
    ],
)
def test_the_time_limit_covers_the_whole_reply(loopback, answer):
    loopback.answers(answer)

    with pytest.raises(FetchError, match=r"no complete answer came within 0\.05 s") as raised:
        get(loopback.url, seconds=0.05)

    assert not isinstance(raised.value, NotSent)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_tls_is_verified_and_has_the_same_time_limit(loopback, tmp_path, monkeypatch):
    command = "openssl req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=test"
    subprocess.run([*command.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    monkeypatch.setattr(loopback, "get_request", lambda: secured(*loopback.socket.accept()))
    url = loopback.url.replace("http:", "https:")
    loopback.answers(reply(b"x" * 90_000), trickle(b"HTTP/1.1 200 OK\r\nX-Slow: a"))

    def secured(connection, address):
        return context.wrap_socket(connection, server_side=True), address

    with pytest.raises(NotSent, match="certificate"):
        get(url)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(tmp_path / "cert"))
    assert len(get(url).body) == 90_000
    with pytest.raises(FetchError, match="no complete answer"):
        get(url, seconds=0.05)


def test_the_size_limit_counts_unpacked_bytes(loopback):
    loopback.answers(*(reply(gzip.compress(b"0" * n), headers={"Content-Encoding": "gzip"}) for n in (10**5, 10**6)))

    assert len(get(loopback.url).body) == 100_000
    with pytest.raises(TooLarge):
        get(loopback.url)


@pytest.mark.parametrize("location", ["/elsewhere", "http://[broken"])
def test_a_redirect_is_returned_not_followed(loopback, location):
    loopback.answers(reply("", 307, {"Location": location}))

    assert get(loopback.url).status == 307
    assert len(loopback.asked) == 1


def test_a_netrc_file_neither_replaces_nor_adds_a_login(loopback, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password mine\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))

    get(loopback.url, authorization="Bearer key")
    get(loopback.url)

    assert [asked.headers["Authorization"] for asked in loopback.asked] == ["Bearer key", None]


@pytest.mark.parametrize("template", ["http://127.0.0.1:{}", "http://127.0.0.1:{}x", "127.0.0.1:{}"])
def test_not_even_a_traceback_quotes_the_url(closed_port, template):
    url = template.format(closed_port) + "/?t=canary"

    with pytest.raises(NotSent) as raised:
        get(url)

    assert "canary" not in "".join(traceback.format_exception(raised.value))
