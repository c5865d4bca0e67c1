"""`receivers audit` beside a live, busy and healthy system, on PostgreSQL and on SQLite.

Twelve audits in a row must exit 0. Then one notice is withheld, and the next audit must report
exactly that run. The four trials run side by side, and take about three minutes.
"""

import json
import queue
import random
import sched
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from datetime import UTC, datetime
from functools import partial

import psycopg

from tests.postgres import Cluster

AUDITS = 12
TASKS_A_SECOND = 2
EARLIER_TASKS = 20_000
SHORT_GRACE = 5  # With --grace 10m, a withheld notice would rightly be reported after ten minutes.

SCHEMA = (
    "CREATE TABLE tasks (task_id text PRIMARY KEY, state text, ended_at text)",
    "CREATE TABLE runs (id text PRIMARY KEY, task_id text, status text, created_at text)",
    f"""INSERT INTO tasks WITH RECURSIVE numbers(n) AS (
        SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {EARLIER_TASKS}
    ) SELECT 'earlier-' || n, 'done', '2026-05-29T10:00:00Z' FROM numbers""",
    "INSERT INTO runs SELECT task_id, task_id, 'done', ended_at FROM tasks",
)


class System:
    """A platform and its caller, which keep their tables in one database."""

    def __init__(self, connect, seed):
        self._connect, self._random = connect, random.Random(seed)
        self._schedule = sched.scheduler()
        self._withhold, self._withheld = threading.Event(), queue.Queue()
        self.is_ready, self.stop = threading.Event(), threading.Event()
        self.failed_commits = 0

    def run(self):
        with closing(self._connect()) as self._connection:
            for statement in SCHEMA:
                self._connection.execute(statement)
            self.is_ready.set()
            self._start_task(1)
            self._schedule.run()

    def withhold_a_notice(self):
        """Returns the run's id, as soon as its task has failed."""
        self._withhold.set()
        return self._withheld.get(timeout=60)

    def _start_task(self, number):
        if not self.stop.is_set():
            self._schedule.enter(1 / TASKS_A_SECOND, 0, self._start_task, [number + 1])
            self._advance(self._life(f"r{number}", f"t{number}"))

    def _advance(self, life):
        with suppress(StopIteration):
            self._schedule.enter(next(life), 0, self._advance, [life])

    def _life(self, run, task):
        """Each `yield` gives the seconds until the task's next step."""
        delay = self._random.uniform
        self._commit(f"INSERT INTO runs VALUES ('{run}', NULL, 'running', '{now()}')")
        yield delay(0.05, 0.3)
        self._commit(f"INSERT INTO tasks VALUES ('{task}', 'running', NULL)")
        yield delay(0.05, 0.3)
        self._commit(f"UPDATE runs SET task_id = '{task}' WHERE id = '{run}'")
        yield delay(1, 12)
        end = f"UPDATE tasks SET state = '{{}}', ended_at = '{{}}' WHERE task_id = '{task}'"
        if self._random.random() < 0.7:
            self._commit(f"UPDATE runs SET status = 'done' WHERE id = '{run}'")
            yield delay(0.05, 1)
            self._commit(end.format("done", now()))
            return
        self._commit(end.format("failed", now()))
        if self._withhold.is_set():
            self._withhold.clear()
            self._withheld.put(run)
            return
        yield delay(0.05, 6)  # The outbox may wait up to 5 s for the job's own status.
        self._commit(f"UPDATE runs SET status = 'failed' WHERE id = '{run}'")

    def _commit(self, statement):
        try:
            self._connection.execute(statement)
        except sqlite3.OperationalError:
            self.failed_commits += 1


def now():
    return datetime.now(UTC).isoformat()


def rows(folder, rounds):
    with Cluster("-c fsync=off") as cluster, ThreadPoolExecutor(4) as pool:
        trials = []
        for seed, has_grace in enumerate((False, True)):
            url, file = f"{cluster.url}/live{seed}", folder / f"live{seed}.db"
            with psycopg.connect(f"{cluster.url}/postgres", autocommit=True) as admin:
                admin.execute(f"CREATE DATABASE live{seed}")
            postgresql = System(partial(psycopg.connect, url, autocommit=True), seed)
            # This owner uses the default rollback journal, and never waits for a lock.
            sqlite = System(partial(sqlite3.connect, file, 0, isolation_level=None), seed)
            trials += [
                pool.submit(trial, "PostgreSQL", url, postgresql, has_grace),
                pool.submit(trial, "SQLite", f"sqlite:///{file}", sqlite, has_grace),
            ]
        for each in trials:
            yield from each.result()


def trial(database, url, system, has_grace):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(system.run)
        try:
            system.is_ready.wait(60)
            healthy = [audit(url, "10m" if has_grace else None) for _ in range(AUDITS)]
            run = system.withhold_a_notice()
            time.sleep(SHORT_GRACE if has_grace else 0)
            code, report = audit(url, f"{SHORT_GRACE}s" if has_grace else None)
        finally:
            system.stop.set()
        running.result()
    found = [(each["finding"], each["run_id"]) for each in report["findings"]]
    is_caught = (code, found) == (1, [("left_open", run)])
    clean = sum(code == 0 for code, _ in healthy)
    transient = sum(report["transient"] for _, report in healthy)
    name = f"live audit, {database}, {'--grace' if has_grace else 'no flags'}"
    results = [
        (f"{name}: exits 0, of {AUDITS} in a row", f">= {AUDITS}", [clean]),
        (f"{name}: findings that only one reading had", "", [transient]),
        (f"{name}: exits 1 for the withheld notice alone", ">= 1", [is_caught]),
    ]
    if database == "SQLite":
        results.append((f"{name}: the owner's failed commits", "<= 0", [system.failed_commits]))
    return results


def audit(url, grace):
    command = [sys.executable, "-m", "receivers", "audit", "--json"]
    command += ["--grace", grace] if grace else []
    for side in ("tasks", "runs"):
        command += [f"--{side}", url, f"--{side}-query", f"SELECT * FROM {side}"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    if done.returncode not in (0, 1):
        raise SystemExit(done.stderr)
    return done.returncode, json.loads(done.stdout)
