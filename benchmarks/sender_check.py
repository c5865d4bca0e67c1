"""How long `check-sender` takes, and whether its busy day finds the mistakes that it is for."""

import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.measure import ENVIRONMENT
from receivers.support.processes import process_group
from tests.postgres import Cluster

ROOT = Path(__file__).parent.parent
RECEIVERS = [sys.executable, "-m", "receivers"]
REFERENCE = [*RECEIVERS, "reference-sender"]
NODE_EXAMPLE = ["node", ROOT / "examples/adapter.mjs"]
SERVICE = [sys.executable, ROOT / "tests/conformance/sender/task_platform.py", "serve"]
SERVICE += ["backoff=1,2,4,8,16", "keeps-alive"]
# Each of these needs two tasks, or a value that only the busy day has.
MISTAKES = [
    "breaker",
    "caller-per-run-id",
    "completion-wins",
    "cuts-bytes",
    "disables-host",
    "leaks-connections",
    "once-per-run-id",
    "one-queue-per-host",
    "only-standard-5xx",
    "quiet-on-user-failure",
    "refuses-nul",
    "retry-budget",
    "short-token-column",
    "short-url-column",
    "stale-summary",
    "token-per-host",
]


def rows(folder, rounds):
    yield "check-sender with the reference sender, s", "<= 45", [seconds(REFERENCE)]
    yield "the same with --strict, s", "<= 45", [seconds(REFERENCE, "--strict")]
    generated = seconds(REFERENCE, "--strict", "--exhaustive", "--only=gen-*", "--settle=0")
    yield "its 600 generated stories, with --settle 0, s", "", [generated]
    if shutil.which("node"):
        example = seconds(NODE_EXAMPLE, "--strict", "--plays=none")
        yield "check-sender with examples/adapter.mjs, s", "", [example]
    if shutil.which("node") and shutil.which("psql"):
        yield "check-sender with examples/trigger, s", "", [with_only_a_trigger()]
    yield "check-sender with a platform that sends nothing, s", "<= 60", [seconds(["true"], code=1)]
    if shutil.which("curl"):
        with ThreadPoolExecutor(6) as pool:  # A day mostly waits.
            right = pool.map(busy_day, ["none"] * rounds, range(rounds))
            wrong = pool.map(busy_day, MISTAKES, range(len(MISTAKES)))
            yield "busy days that a right service does not pass", "<= 0", [sum(map(bool, right))]
            missed = sum(code != 1 for code in wrong)
            yield f"of {len(MISTAKES)} planted mistakes, missed by a busy day", "<= 0", [missed]


def seconds(adapter, *flags, code=0):
    began = time.perf_counter()
    if (actual := exit_code(adapter, *flags)) != code:
        raise RuntimeError(f"check-sender exited {actual} for {adapter}")
    return time.perf_counter() - began


def with_only_a_trigger():
    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with Cluster() as cluster:
        began = time.perf_counter()
        command = [ROOT / "examples/trigger/check.sh", f"{cluster.url}/postgres"]
        subprocess.run(command, env=ENVIRONMENT | path, capture_output=True, check=True)
        return time.perf_counter() - began


def busy_day(mistake, seed):
    with process_group([*SERVICE, mistake], stdout=subprocess.PIPE) as service:
        url = service.stdout.readline().decode().strip()
        adapter = ["curl", "-fsS", "-H", "Expect:", "--data-binary", "@-", url]
        return exit_code(adapter, "--only=busy-day", f"--seed={seed}")


def exit_code(adapter, *flags):
    command = [*RECEIVERS, "check-sender", *flags, "--", *adapter]
    return subprocess.run(command, env=ENVIRONMENT, capture_output=True, check=False).returncode
