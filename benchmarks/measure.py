"""Start a server on loopback, and put load on it or time it."""

import os
import re
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import urllib3

from benchmarks.contenders import ADMIN_TOKEN, stored_events
from receivers.support.processes import process_group

# The machine's speed drifts, so many short rounds of load agree better than a few long ones.
MORE_ROUNDS = 3
HTTP = urllib3.PoolManager(retries=False, timeout=60)
# Servers run as an installed copy does: from compiled bytecode, with buffered output.
ENVIRONMENT = {
    name: value
    for name, value in os.environ.items()
    if name not in ("PYTHONDONTWRITEBYTECODE", "PYTHONUNBUFFERED")
    and not name.startswith("RECEIVERS_")
}


class Round(NamedTuple):
    requests: int
    rate: float
    p99_ms: float


class Running:
    def __init__(self, contender, process, url):
        self.contender, self.process, self.url = contender, process, url
        self.answered = 0

    def post(self, token):
        path = f"/mai/runs/r{self.contender.stride}/delivery_update"
        headers = {"Authorization": f"Bearer {token}"}
        return HTTP.request("POST", self.url + path, json={}, headers=headers).status

    def load(self, seconds, connections=32):
        script = Path(__file__).with_name("load.lua")
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "30s"]
        command += ["-s", script, self.url]
        command += ["--", str(self.contender.runs), str(self.contender.stride)]
        last_line = subprocess.check_output(command, text=True).splitlines()[-1]
        requests, microseconds, p99, errors = map(float, last_line.split())
        if errors:
            raise SystemExit(f"{errors:.0f} requests failed on {self.contender.command}")
        self.answered += int(requests)
        return Round(int(requests), requests / microseconds * 1e6, p99 / 1000)

    def page_ms(self, path):
        started = time.perf_counter()
        reply = HTTP.request(
            "GET", self.url + path, headers={"Authorization": f"Bearer {ADMIN_TOKEN}"}
        )
        assert reply.status == 200, reply.data
        return (time.perf_counter() - started) * 1000

    def peak_megabytes(self):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) * 1024 / 1e6


@contextmanager
def started(contender, first_200=None):
    """The server once it has answered 200: to a callback, or to a GET of `first_200`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    command = [port if word == "PORT" else word for word in contender.command]
    env = ENVIRONMENT | {
        "RECEIVERS_DATABASE": contender.database or "",
        "RECEIVERS_ADMIN_TOKEN": ADMIN_TOKEN,
    }
    began = time.perf_counter()
    with process_group(
        command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        running, status = Running(contender, process, f"http://127.0.0.1:{port}"), None
        while status != 200:
            if process.poll() is not None or time.perf_counter() - began > 900:
                raise SystemExit(f"No 200 (last: {status}) from {command}")
            time.sleep(0.01)
            with suppress(urllib3.exceptions.HTTPError):
                if first_200:
                    status = HTTP.request("GET", running.url + first_200).status
                else:
                    status = running.post(f"token-{contender.stride}")
        running.start_seconds = time.perf_counter() - began
        if contender.checks_tokens and not first_200 and running.post("wrong") == 200:
            raise SystemExit(f"A wrong token was accepted by {command}")
        yield running


def take_turns(servers, rounds, seconds, connections=32):
    """Each server's rounds, by name. The order alternates, so that drift favours none of them."""
    results = {name: [] for name in servers}
    for number in range(rounds * MORE_ROUNDS):
        for name in reversed(servers) if number % 2 else servers:
            results[name].append(servers[name].load(seconds, connections))
            time.sleep(seconds / 10)  # Let it finish the requests that wrk left in flight.
    return results


def check_journal(server):
    contender = server.contender
    if stored_events(contender.database) - contender.events < server.answered:
        raise SystemExit(f"There are fewer events than replies from {contender.command}")
