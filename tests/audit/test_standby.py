"""Auditing a real streaming standby."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from receivers.support import standby
from tests.audit.conftest import execute, in_process
from tests.conftest import POSTGRES
from tests.helpers import eventually
from tests.postgres import Cluster

pytestmark = pytest.mark.skipif(not POSTGRES, reason="needs PostgreSQL")
ROLES = ("postgres", "plain")  # The second one lacks pg_monitor.


class Standby(Cluster):
    def __init__(self, primary):
        super().__init__("-c fsync=off")
        self._primary = primary

    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="receivers-pg-"))
        if self._user:
            shutil.chown(self.folder, self._user)
        command = [self._pg_ctl.resolve().with_name("pg_basebackup"), "--dbname", self._primary.url]
        command += [
            "--pgdata",
            self.folder,
            "--write-recovery-conf",
            "--checkpoint=fast",
            "--no-sync",
        ]
        subprocess.run(command, user=self._user, cwd="/", check=True, timeout=120)
        self.start()
        return self


class Pair:
    def __init__(self, primary, replica):
        self.primary, self.standby = f"{primary.url}/postgres", f"{replica.url}/postgres"

    def commit(self):
        execute(self.primary, "update tasks set state = state")

    def wait_until(self, condition):
        eventually(lambda: execute(self.standby, f"select {condition}") == [(True,)], 60)

    def catch_up(self):
        self.commit()
        [[written]] = execute(self.primary, "select pg_current_wal_flush_lsn()")
        self.wait_until(f"pg_last_wal_replay_lsn() >= '{written}'")
        self.wait_until("exists (select from pg_stat_wal_receiver where status = 'streaming')")

    @contextmanager
    def setting(self, name, value):
        [[before]] = execute(self.standby, f"show {name}")
        self._set(name, value)
        try:
            yield
        finally:
            self._set(name, before)

    def _set(self, name, value):
        execute(self.standby, f"alter system set {name} = $${value}$$", "select pg_reload_conf()")
        self.wait_until(f"current_setting('{name}') = $${value}$$")

    def audit(self, role, *flags):
        url = self.standby.replace("postgres@", f"{role}@")
        runs = "select 'r1' id, 't1' task_id, 'done' status"
        return in_process("audit", "--tasks", url, "--tasks-query", "table tasks", "--runs", self.primary, "--runs-query", runs, *flags)  # fmt: skip

    def refusal(self, role, *flags):
        done = self.audit(role, *flags)
        assert (done.exit_code, done.stdout) == (2, "") and "is a standby" in done.stderr
        return done.stderr


@pytest.fixture(scope="module")
def servers():
    with Cluster("-c fsync=off -c autovacuum=off") as primary:
        execute(
            f"{primary.url}/postgres",
            "create table tasks as select 't1' task_id, 'done' state, null ended_at",
            "create role plain login; grant select on tasks to plain",
        )
        with Standby(primary) as replica:
            yield Pair(primary, replica)


@pytest.fixture
def pair(servers, monkeypatch):
    monkeypatch.setattr(standby, "READING_INTERVAL", 0.05)
    monkeypatch.setattr(standby, "CATCH_UP_SECONDS", 0)
    servers.catch_up()
    return servers


@pytest.mark.parametrize("role", ROLES)
def test_the_standby_of_an_idle_primary_is_current_and_the_report_names_it(pair, role, monkeypatch):
    monkeypatch.setattr(standby, "CATCH_UP_SECONDS", 30)
    done = pair.audit(role, "--grace", "1ms", "--json")  # The last commit is older than that.
    report = json.loads(done.stdout)
    assert done.exit_code == 0 and "Read a standby" in report["notes"][0]
    assert [(role in each["source"], each["lag_seconds"]) for each in report["standbys"]] == [
        (True, 0)
    ]


def test_a_standby_that_is_not_receiving_gives_no_verdict_and_no_metric(pair, tmp_path):
    with pair.setting("primary_conninfo", ""):
        pair.wait_until("not exists (select from pg_stat_wal_receiver)")
        for role in ROLES:
            assert "not receiving" in pair.refusal(role, "--prometheus", tmp_path / "audit.prom")
    assert not (tmp_path / "audit.prom").exists()


def test_a_standby_whose_replay_is_paused_gives_no_verdict(pair):
    execute(pair.standby, "select pg_wal_replay_pause()")
    try:
        assert all("replay is paused" in pair.refusal(role) for role in ROLES)
    finally:
        execute(pair.standby, "select pg_wal_replay_resume()")


def test_a_standby_may_be_behind_by_the_grace_period_and_the_wait_grows_with_it(pair, wait):
    with pair.setting("recovery_min_apply_delay", "1h"):
        pair.commit()
        pair.wait_until("pg_last_wal_receive_lsn() > pg_last_wal_replay_lsn()")
        assert all("behind its primary" in pair.refusal(role, "--grace", "1ms") for role in ROLES)
        done = pair.audit("plain", "--grace", "1h", "--map", "runs:done=open")
        assert done.exit_code == 1 and wait.call_args.args[0] > 10


def test_a_link_that_is_open_but_silent_gives_no_verdict(pair):
    [[sender]] = execute(pair.primary, "select pid from pg_stat_replication")
    with pair.setting("wal_receiver_timeout", "0"):
        os.kill(sender, signal.SIGSTOP)
        try:
            assert "pg_monitor" in pair.refusal("plain", "--grace", "1ms")
            pair.wait_until("now() - last_msg_receipt_time > '2 s' from pg_stat_wal_receiver")
            assert "received nothing" in pair.refusal("postgres", "--grace", "1ms")
        finally:
            os.kill(sender, signal.SIGCONT)
