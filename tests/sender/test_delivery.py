"""Single attempts and `deliver`, over real sockets."""

import asyncio
import select
import socket
import ssl
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from receivers.sender import Policy, connections, delivery, urls
from receivers.sender.connections import MAX_REPLY
from receivers.sender.delivery import Poster, deliver
from receivers.sender.retries import Undelivered
from receivers.support.errors import SetupError
from tests.helpers import free_port
from tests.sender.hosts import QUICK, TOKEN, answer, endless, hang_up, unresponsive

IMPATIENT = Policy(timeout=0.3)


def attempt(url, policy=QUICK, **options):
    async def once():
        async with Poster(policy, **options) as poster:
            return (await poster.attempt(url, TOKEN, "{}")).content

    return delivery.run(once())


def failure(url, policy=QUICK, **options):
    with pytest.raises(Undelivered) as raised:
        attempt(url, policy, **options)
    return raised.value


@pytest.mark.parametrize(
    "target", ["/a%2fb/../c;d?sig=a%2Bb+c%7e&x=[1]&x=&y=%zz", "/a/../b?", "//a"]
)
def test_the_request(receiver, target):
    mai = receiver(answer(201, b"thanks"))
    assert attempt(mai.url + target) == b"thanks"
    [request] = mai.requests
    assert request.target == target and request.headers["Host"] == mai.url.removeprefix("http://")
    assert request.headers["Authorization"] == f"Bearer {TOKEN}"
    assert request.headers["Content-Type"] == "application/json"
    assert request.headers["User-Agent"].startswith("callback-receivers/")


@pytest.mark.parametrize(
    ("reply", "retryable", "words"),
    [
        (answer(500, b"\x1b[2J\xff"), True, "500 Internal Server Error: \\u001b[2J\ufffd"),
        (answer(408), True, "408"),
        (answer(429), True, "429"),
        (answer(409, b'{"code": "mismatch", "detail": "No."}'), True, "409 mismatch: No."),
        (answer(400, b"[" * 5000), False, "400"),
        *((answer(status), False, str(status)) for status in (410, 413, 415, 422)),
        *((answer(status), True, str(status)) for status in (301, 401, 403, 404, 405, 407)),
        (answer(307, Location="/moved?sig=1"), True, 'redirect to "/moved" was not followed'),
        (
            endless(b"HTTP/1.1 422 No\r\nTransfer-Encoding: chunked\r\n\r\nx\r\n", b"", 0.01),
            False,
            "422",
        ),
        (hang_up, True, "closed the connection"),
        (endless(b"220 mail\r\n\r\n", b"", 0.01), True, "not HTTP"),
    ],
)
def test_a_failure_is_named(receiver, reply, retryable, words):
    mai = receiver(reply)
    found = failure(mai.url)
    assert words in str(found) and found.retryable == retryable and len(mai.requests) == 1


def test_a_long_header_does_not_hide_an_acceptance(receiver):
    assert attempt(receiver(answer(200, b"thanks", Link="x" * 20_000)).url) == b"thanks"


@pytest.mark.parametrize(
    "reply",
    [
        b"HTTP/1.1 204 No Content\r\nContent-Length: 2\r\n\r\n{}",
        b"HTTP/1.1 204 No Content\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n",
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 204\r\nContent-Length: 2\r\n\r\n{}",
        b"HTTP/1.0 200 OK\r\n\r\nuntil the end",
        b"HTTP/1.1 200 OK\r\nContent-Length: 1\r\n\r\nlonger",
        b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nshort",
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\nnot a size\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 2\r\n\r\n{}",
    ],
)
def test_a_2xx_counts_even_if_its_body_is_broken(receiver, reply):
    def send(handler):
        handler.wfile.write(reply)
        hang_up(handler)

    mai = receiver(send)
    attempt(mai.url)
    assert len(mai.requests) == 1


class TestConnections:
    def post(self, *urls, after_each=lambda: None):
        async def one_by_one():
            async with Poster(QUICK) as poster:
                for url in urls:
                    with suppress(Undelivered):
                        await poster.attempt(url, TOKEN, "{}")
                    await asyncio.sleep(0.01)
                    after_each()

        delivery.run(one_by_one())

    def test_one_is_reused_but_not_after_a_5xx(self, receiver):
        mai = receiver(answer(200), answer(404), answer(503), answer(200))
        self.post(*[mai.url] * 4)
        first, second, third, fourth = (request.port for request in mai.requests)
        assert first == second == third != fourth

    @pytest.mark.parametrize("pause", [0, 0.005])
    def test_a_second_reply_does_not_pass_for_the_next_requests(self, receiver, pause):
        def twice(handler):
            reply = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
            for piece in [reply, reply] if pause else [reply * 2]:
                handler.wfile.write(piece)
                time.sleep(pause)
            written.set()

        async def two_attempts():
            async with Poster(QUICK) as poster:
                await poster.attempt(mai.url, TOKEN, "{}")
                await asyncio.to_thread(written.wait, 20)
                await asyncio.sleep(0.01)
                await poster.attempt(mai.url, TOKEN, "{}")

        mai, written = receiver(twice, answer(503)), threading.Event()
        with pytest.raises(Undelivered, match="503"):
            delivery.run(two_attempts())

    def test_every_request_through_a_proxy_has_its_password(self, receiver, monkeypatch):
        mai, proxy = receiver(), receiver()
        monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("//", "//me:p%40w@"))
        self.post(mai.url, mai.url)
        assert len({request.port for request in proxy.requests}) == 1
        assert [each.headers["Proxy-Authorization"] for each in proxy.requests] == [
            "Basic bWU6cEB3"
        ] * 2

    def test_an_old_one_is_closed(self, receiver, monkeypatch):
        monkeypatch.setattr(connections, "REUSE_SECONDS", 0.005)
        mai = receiver()
        self.post(*[mai.url] * 3)
        assert len({request.port for request in mai.requests}) == 3

    def test_idle_ones_count_towards_the_limit(self, receiver, monkeypatch):
        def count_ours():
            rows = (line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:])
            counts.append(sum(row[3] == "01" and int(row[2][-4:], 16) in ports for row in rows))

        monkeypatch.setattr(connections, "MOST_OPEN", 3)
        hosts, counts = [receiver() for _ in range(6)], []
        ports = {each.server_port for each in hosts}
        self.post(*(each.url for each in hosts), after_each=count_ours)
        assert counts == [1, 2, 3, 3, 3, 3]


def test_an_absent_receiver_is_named():
    found = failure(f"http://127.0.0.1:{free_port()}/")
    assert str(found) == "no reply: Connection refused" and found.retryable


def test_an_error_shows_neither_the_token_nor_the_query(receiver):
    echo = f"Cannot POST /a?n=1&sig=long%2Bsecret with {TOKEN}: bad long+secret".encode()
    found = failure(receiver(answer(404, echo)).url + "/a?n=1&sig=long%2Bsecret")
    assert str(found) == "404 Not Found: Cannot POST /a with <token>: bad <token>"


@pytest.mark.parametrize("reply", [unresponsive, endless(b"", b"HTTP/1.1 102 Wait\r\n\r\n", 0.02)])
def test_an_attempt_has_one_deadline(receiver, reply):
    found = failure(receiver(reply).url, IMPATIENT)
    assert str(found) == "no reply: timed out after 0.3 s" and found.retryable


def test_only_the_start_of_a_reply_is_read(receiver):
    flood = endless(b"HTTP/1.1 200 OK\r\n\r\n", b"x" * 50_000, 0)
    assert attempt(receiver(flood).url) == b"x" * MAX_REPLY


def test_the_status_decides_even_if_the_body_never_ends(receiver):
    trickle = endless(b"HTTP/1.1 200 OK\r\n\r\n", b"x", 0.02)
    assert attempt(receiver(trickle).url, Policy(timeout=1)).startswith(b"x")


def test_the_address_that_a_name_resolves_to_is_checked(receiver, monkeypatch):
    mai = receiver()
    # Loopback stands for a link-local address here, so that no request can go to a real one.
    monkeypatch.setattr(urls, "is_link_local", lambda host: host != "localhost")
    found = failure(f"http://localhost:{mai.server_port}/")
    assert "link-local" in str(found) and not found.retryable and not mai.requests


class TestProxies:
    def test_http_goes_through_the_proxy(self, receiver, monkeypatch):
        mai, proxy = receiver(), receiver()
        monkeypatch.setenv("HTTP_PROXY", proxy.url.replace("http://", "me:pw@"))
        attempt(f"{mai.url}/a?b=%2f")
        [request] = proxy.requests
        assert request.target == f"{mai.url}/a?b=%2f" and not mai.requests
        assert request.headers["Proxy-Authorization"] == "Basic bWU6cHc="

    def test_https_asks_for_a_tunnel_and_shows_the_proxy_no_token(self, receiver, monkeypatch):
        mai, proxy = receiver(), receiver(answer(403))
        monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("//", "//me:pw@"))
        found = failure(mai.url.replace("http", "https"))
        assert str(found) == "no reply: the proxy answered 403" and found.retryable
        assert TOKEN not in str(proxy.requests)

    def test_no_proxy(self, receiver, monkeypatch):
        mai, proxy = receiver(), receiver()
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        monkeypatch.setenv("NO_PROXY", "mb.example, 127.0.0.1")
        attempt(mai.url)
        assert mai.requests and not proxy.requests

    def test_deliver_reaches_a_local_stand_in_directly(self, receiver, monkeypatch):
        mai, proxy = receiver(), receiver()
        monkeypatch.setenv("HTTP_PROXY", proxy.url)
        deliver(mai.url, TOKEN, {}, seconds=20)
        assert mai.requests and not proxy.requests


def tunnel(handler):
    """A proxy's answer to CONNECT."""
    host, port = handler.path.split(":")
    with socket.create_connection((host, int(port))) as server:
        handler.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        other = {server: handler.connection, handler.connection: server}
        while (ready := select.select(other, [], [], 20)[0]) and (data := ready[0].recv(65536)):
            other[ready[0]].sendall(data)
    hang_up(handler)


def test_tls_is_verified_and_a_private_ca_can_be_named(receiver, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "ca.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    mai = receiver(tls=tls)
    untrusted = failure(mai.url)
    assert "certificate verify failed" in str(untrusted) and untrusted.retryable
    assert "mismatch" in str(failure(f"https://localhost:{mai.server_port}", ca_file=certificate))
    assert not mai.requests and attempt(mai.url, ca_file=certificate) == b""
    with pytest.raises(SetupError, match="no PEM certificate"):
        Poster(ca_file=key)

    proxy = receiver(tunnel)
    monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("//", "//me:pw@"))
    attempt(f"{mai.url}/a", ca_file=certificate)
    assert proxy.requests[0].headers["Proxy-Authorization"] == "Basic bWU6cHc="
    assert mai.requests[1].target == "/a" and "Proxy-Authorization" not in mai.requests[1].headers


class TestDeliver:
    def test_it_retries_and_says_what_it_waits_for(self, receiver):
        mai, said = receiver(answer(503, Set_Cookie="a=b"), hang_up, answer(200, b"ok")), []
        url = f"http://localhost:{mai.server_port}"
        assert deliver(url, TOKEN, {"a": 1}, seconds=20, waiting=said.append, policy=QUICK) == b"ok"
        assert [request.body for request in mai.requests] == [b'{"a": 1}'] * 3
        assert "503" in said[0] and "closed the connection" in said[1] and len(said) == 2
        assert "Cookie" not in mai.requests[1].headers

    def test_a_doubtful_reply_is_retried_for_a_short_time_only(self, receiver, monkeypatch):
        mai = receiver(answer(404), answer(401), answer(307), answer(200, b"ok"), answer(401))
        assert deliver(mai.url, TOKEN, {}, seconds=300, policy=QUICK) == b"ok"
        monkeypatch.setattr(delivery, "DOUBTFUL_SECONDS", 0.2)
        with pytest.raises(Undelivered, match=r"^401"):
            deliver(mai.url, TOKEN, {}, seconds=300, policy=QUICK)

    def test_it_does_not_wait_for_a_retry_that_would_come_too_late(self, receiver):
        mai = receiver(answer(429, Retry_After=600))
        with pytest.raises(Undelivered, match=r"within 300 s \(last attempt: 429"):
            deliver(mai.url, TOKEN, {}, seconds=300)

    def test_it_can_be_stopped_during_an_attempt(self, receiver):
        mai = receiver(unresponsive)
        with pytest.raises(Undelivered, match="SIGTERM"):
            deliver(mai.url, TOKEN, {}, seconds=300, stopped=lambda: mai.requests and "SIGTERM")

    def test_the_deadline_covers_a_name_look_up_that_hangs(self, monkeypatch):
        over, began = threading.Event(), time.monotonic()
        monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: over.wait(60) and [])
        with pytest.raises(Undelivered, match=r"within 0\.1 s"):
            deliver("http://localhost/", TOKEN, {}, seconds=0.1)
        over.set()
        assert time.monotonic() - began < 60
