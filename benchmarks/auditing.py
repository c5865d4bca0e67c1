"""`receivers audit` on 3 million tasks and 3 million runs.

From files, it is compared with a script on the csv module. From PostgreSQL, it is compared with
exporting both tables by psql's COPY and auditing those files.

`python -m benchmarks.auditing` audits ten times as many, once. It needs about 13 GB of disk.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import duckdb

from tests.postgres import Cluster

ROWS = 3_000_000
MAX_ROUNDS = 3  # A round takes about half a minute.

# One task in ten fails. Of each 1,000 runs, one is left open and one is wrongly failed.
TASKS = """
    SELECT md5(n::VARCHAR)::UUID AS task_id, if(n % 10 = 0, 'failed', 'done') AS state,
        strftime(TIMESTAMP '2025-01-01' + to_seconds(n), '%Y-%m-%dT%H:%M:%SZ') AS ended_at,
        if(n % 10 = 0, 'internal_error: the script raised', 'wrote the report') AS summary
    FROM range($size) AS numbers(n)"""
# Multiplying by a prime puts the runs in another order than their tasks.
RUNS = """
    SELECT 'gwr_' || md5('run' || n)[:20] AS id, md5(n::VARCHAR)::UUID AS task_id,
        CASE WHEN n % 1000 = 0 THEN 'running' WHEN n % 10 = 0 OR n % 1000 = 1 THEN 'failed'
            ELSE 'done' END AS status
    FROM (SELECT range * 7919 % $size AS n FROM range($size))"""

TABLES = {
    "tasks": "task_id uuid, state text, ended_at timestamptz, summary text",
    "runs": "id text, task_id uuid, status text",
}

# A quick plain script, on csv.reader, a dict and local variables. It lists the same findings,
# but it checks no value, reads no time and looks for no repeated id.
PLAIN_SCRIPT = """
import csv, json, sys

def findings(tasks, runs):
    next(tasks), next(runs)
    states = {row[0]: row[1] for row in tasks}
    for run_id, task_id, status in runs:
        state = states.get(task_id)
        if status in ("done", "failed"):
            if state in ("queued", "running"):
                yield "closed_early", run_id, task_id
            elif state == "done" and status == "failed":
                yield "wrongly_failed", run_id, task_id
        elif state in ("failed", "cancelled"):
            yield "left_open", run_id, task_id
        elif state in ("done", None):
            yield "result_missing" if state else "unknown_task", run_id, task_id

found = findings(*(csv.reader(open(path, newline="")) for path in sys.argv[1:]))
keys = "finding", "run_id", "task_id"
print(json.dumps({"findings": [dict(zip(keys, each)) for each in found]}))
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float


def rows(folder, rounds):
    files, rounds = exports(folder, ROWS), min(rounds, MAX_ROUNDS)
    yield from from_files(*files, rounds)
    yield from from_postgresql(*files, rounds)


def from_files(tasks, runs, rounds):
    script = [sys.executable, "-c", PLAIN_SCRIPT, tasks, runs]
    pairs = [(cost(audit(tasks, runs), ROWS), cost(script, ROWS)) for _ in range(rounds)]
    name = "audit, 3 million tasks and runs"
    yield f"{name}: csv script / ours", ">= 3", [b.seconds / a.seconds for a, b in pairs]
    yield f"{name}: peak memory, MB", "< 1200", [ours.megabytes for ours, _ in pairs]
    yield f"{name}: s", "", [ours.seconds for ours, _ in pairs]
    yield f"{name}: s of the csv script", "", [plain.seconds for _, plain in pairs]
    yield f"{name}: CPU s", "", [ours.cpu_seconds for ours, _ in pairs]
    yield f"{name}: CPU s of the csv script", "", [plain.cpu_seconds for _, plain in pairs]


def from_postgresql(tasks, runs, rounds):
    with Cluster() as cluster:
        url, files = f"{cluster.url}/postgres", {"tasks": tasks, "runs": runs}

        def psql(sql, **streams):
            subprocess.run(["psql", "-X", "-q", "-c", sql, url], check=True, **streams)

        def by_hand():
            began = time.perf_counter()
            for name, file in files.items():
                with file.open("wb") as export:
                    psql(
                        f"COPY (SELECT * FROM {name}) TO STDOUT (FORMAT csv, HEADER)", stdout=export
                    )
            return time.perf_counter() - began + cost(audit(tasks, runs), ROWS).seconds

        live = audit(url, url)
        for name, file in files.items():
            # FREEZE spares the first reader the work of marking each row as visible.
            create = f"CREATE UNLOGGED TABLE {name} ({TABLES[name]})"
            with file.open("rb") as export:
                psql(f"{create}; COPY {name} FROM STDIN (FORMAT csv, HEADER, FREEZE)", stdin=export)
            live += [f"--{name}-query", f"SELECT * FROM {name}"]
        pairs = [(cost(live, ROWS), by_hand()) for _ in range(rounds)]
    name = "audit, 3 million a side from PostgreSQL"
    yield f"{name}: ours / psql and files", "<= 2", [a.seconds / b for a, b in pairs]
    yield f"{name}: peak memory, MB", "< 1200", [ours.megabytes for ours, _ in pairs]
    yield f"{name}: s", "", [ours.seconds for ours, _ in pairs]
    yield f"{name}: s of psql and files", "", [seconds for _, seconds in pairs]


def exports(folder, size):
    files = folder / "tasks.csv", folder / "runs.csv"
    # A child's peak memory is never reported as less than its parent's, so ours must stay low.
    with duckdb.connect(config={"memory_limit": "300MB"}) as connection:
        connection.execute("SET enable_progress_bar = false")
        for query, file in zip((TASKS, RUNS), files, strict=True):
            connection.execute(f"COPY ({query}) TO $file", {"size": size, "file": str(file)})
    return files


def audit(tasks, runs):
    return [sys.executable, "-m", "receivers", "audit", "--tasks", tasks, "--runs", runs, "--json"]


def cost(command, size):
    """Run the command, and check that it found exactly what the exports hold."""
    began = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, _, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - began
    counts = Counter(each["finding"] for each in json.loads(output)["findings"])
    if counts != {"left_open": size // 1000, "wrongly_failed": size // 1000}:
        raise SystemExit(f"The counts are wrong: {counts}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="receivers-bench-") as temporary:
        taken = cost(audit(*exports(Path(temporary), 10 * ROWS)), 10 * ROWS)
    print("30 million tasks and runs: {:.0f} s, {:.0f} CPU s, {:.0f} MB at the peak".format(*taken))
