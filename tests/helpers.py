"""Plain HTTP, real processes and factories, for every test."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import click
import factory
import pytest
import urllib3
from click.testing import CliRunner

from receivers import profiles
from receivers.cli import main
from receivers.client import Client
from receivers.testing import FailedFactory, PlatformTerminalFactory, ResultFactory, UpdateFactory

ROOT = Path(__file__).parent.parent
RECEIVERS = [sys.executable, "-m", "receivers"]
PROFILES = profiles.load()
HTTP = urllib3.PoolManager(maxsize=64, retries=False, timeout=30)

BODIES = {
    "delivery_update": UpdateFactory,
    "delivery_result": ResultFactory,
    "result": ResultFactory,
    "failed": FailedFactory,
    "platform_terminal": PlatformTerminalFactory,
}


class RunFactory(factory.DictFactory):
    """The body of POST /_control/runs."""

    profile = "mb"
    task_id = factory.Sequence(lambda number: f"task_Real{number}")
    decoys = factory.Dict(
        {"parent_task_id": "task_parent", "job_id": "job_7", "service_token": "svc-secret-token"}
    )


def request(method, url, body=None, headers=None, **options):
    """A header set to None is not sent. A body that is not bytes or an iterator is sent as JSON."""
    fields = {"Content-Type": "application/json", "User-Agent": "tests/1"} | (headers or {})
    if fields["User-Agent"] is None:
        fields["User-Agent"] = urllib3.util.SKIP_HEADER
    if isinstance(body, dict | list):
        body = json.dumps(body).encode()
    fields = {name: value for name, value in fields.items() if value is not None}
    return HTTP.request(method, url, body=body, headers=fields, redirect=False, **options)


def post(run, callback="platform_terminal", body=None, headers=None, url=None, **fields):
    """A correct callback, except for what the arguments change."""
    if body is None:
        body = BODIES[callback](run=run, **fields)
    headers = {"Authorization": f"Bearer {run.token}"} | (headers or {})
    return request("POST", url or run.callbacks[callback], body, headers)


def problem(reply, status, code):
    assert reply.status == status, reply.data
    assert reply.headers["Content-Type"] == "application/problem+json"
    body = reply.json()
    assert (body["status"], body["code"]) == (status, code)
    assert body["title"] and body["detail"] and body["rule"]
    assert body["mark"] in ("agreed", "assumed")
    assert body["type"].endswith(f"/spec#{code}")
    return body


def connect(url):
    address = urlsplit(url)
    return socket.create_connection((address.hostname, address.port), timeout=20)


def head(run, callback, *lines):
    """The head of a callback request, for a raw socket."""
    path = urlsplit(run.callbacks[callback]).path
    start = [f"POST {path} HTTP/1.1", "Host: x", f"Authorization: Bearer {run.token}"]
    return "\r\n".join([*start, *lines, "", ""]).encode()


def at_once(work, items):
    items = list(items)
    with ThreadPoolExecutor(len(items)) as pool:
        return list(pool.map(work, items))


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(url):
    with suppress(ConnectionError), connect(url):
        return True
    return False


def is_up(url):
    try:
        return request("GET", f"{url}/healthz").status == 200
    except urllib3.exceptions.HTTPError:
        return False


def code_blocks(page):
    return re.findall(r"^```(.+)\n((?s:.*?))^```$", page.read_text(), re.MULTILINE)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def cli(*arguments, env=None, **options):
    done = subprocess.run(
        [*RECEIVERS, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=180,
        env=os.environ | (env or {}),
        **options,
    )
    assert "Traceback" not in done.stderr, done.stderr
    return done


def invoke(name, *arguments, env=None):
    """Like `cli`, but in this process, which saves half a second of imports."""
    command, words = main.get_command(click.Context(main), name), list(map(str, arguments))
    done = CliRunner().invoke(command, words, env=env, catch_exceptions=False)
    return subprocess.CompletedProcess(words, done.exit_code, done.stdout, done.stderr)


@contextmanager
def serving(*arguments, command=RECEIVERS, env=None, stderr=subprocess.DEVNULL, **options):
    """`receivers serve` on a free port. The process gains `url` and `client`."""
    with subprocess.Popen(
        [*command, "serve", "--port", "0", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
        env=os.environ | (env or {}),
        **options,
    ) as process:
        try:
            first_line = process.stdout.readline()
            assert first_line.startswith("Listening on http://"), first_line
            process.url = first_line.split()[-1]
            process.client = Client(process.url)
            yield process
        finally:
            process.send_signal(signal.SIGKILL)


def outside_data(folder, pattern):
    """Third-party samples, which are not ours to ship. Their tests skip without them."""
    root = os.environ.get("RECEIVERS_TEST_DATA")
    paths = sorted(Path(root, folder).glob(pattern)) if root else []
    absent = pytest.param(None, marks=pytest.mark.skip(reason="RECEIVERS_TEST_DATA is not set"))
    return [pytest.param(path, id=path.name) for path in paths] or [absent]
