"""A live system, in which something happens between the audit's two readings."""

import json
import os

import pytest

from receivers.audit.databases import DatabaseSource
from tests.audit.conftest import HOUR, ago, execute, in_process

TASKS, RUNS = "select * from tasks", "select * from runs"


@pytest.fixture
def system(database):
    execute(
        database,
        "create table tasks (task_id text, state text, ended_at text)",
        "create table runs (id text, task_id text, status text, created_at text)",
        f"insert into tasks values ('t0', 'done', '{ago(HOUR)}')",
        f"insert into runs values ('r0', 't0', 'done', '{ago(HOUR)}')",
    )
    return database


def start_work(system, name):
    """Add one of each disagreement that a healthy system has for a moment."""
    execute(
        system,
        f"""insert into tasks values ('{name}-early', 'running', null),
        ('{name}-result', 'done', '{ago(1)}'), ('{name}-notice', 'failed', '{ago(1)}')""",
        f"""insert into runs select task_id, task_id,
        case state when 'running' then 'done' else 'open' end, '{ago(HOUR)}'
        from tasks where task_id like '{name}-%'""",
        f"insert into runs values ('{name}-new', null, 'open', '{ago(1)}')",
    )


def finish_work(system, name, withheld=False):
    execute(
        system,
        f"update tasks set state = 'done', ended_at = '{ago(0)}' where task_id = '{name}-early'",
        f"update runs set status = 'done' where id = '{name}-result'",
        f"update runs set status = 'failed' where id = '{name}-notice' and not {withheld}",
        # This run's task has come and failed, so it now disagrees in another way, for a moment.
        f"insert into tasks values ('{name}-new', 'failed', '{ago(1)}')",
        f"update runs set task_id = id where id = '{name}-new'",
    )


@pytest.mark.parametrize(
    ("flags", "withheld", "found"),
    [([], False, []), (["--grace", "10m"], False, []), ([], True, [("left_open", "a-notice")])],
)
def test_a_busy_system_has_a_finding_only_if_a_notice_is_withheld(
    system, wait, flags, withheld, found
):
    start_work(system, "a")
    wait.side_effect = lambda _: (finish_work(system, "a", withheld), start_work(system, "b"))
    sources = ["--tasks", system, "--tasks-query", TASKS, "--runs", system, "--runs-query", RUNS]
    done = in_process("audit", *sources, "--json", *flags)
    report = json.loads(done.stdout)
    assert [(each["finding"], each["run_id"]) for each in report["findings"]] == found
    assert done.exit_code == len(found) and report["transient"]
    wait.assert_called_once_with(10)


@pytest.mark.parametrize(
    ("task", "run", "waits"),
    [
        (("failed", 120), ("failed", 130), False),  # no finding
        (("failed", 120), ("open", None), False),
        (("failed", 120), ("open", 5), True),  # an old task that is about to run again
        (("failed", 5), ("open", 130), True),
        (("failed", None), ("open", 130), True),
        (("running", None), ("open", 48 * HOUR), False),
        (("running", 120), ("done", 48 * HOUR), True),  # It may have been closed a moment ago.
    ],
)
def test_the_audit_waits_only_for_a_finding_that_may_be_new(audit, system, wait, task, run, waits):
    (state, ended_at), (status, created_at) = (
        (word, ago(age) if age else "") for word, age in (task, run)
    )
    tasks = f"task_id,state,ended_at\nt1,{state},{ended_at}\n"
    runs = DatabaseSource(
        system, f"select 'r1' id, 't1' task_id, '{status}' status, '{created_at}' created_at"
    )
    assert len(audit(tasks, runs).found) == (status != "failed")
    assert wait.called == waits


def test_files_and_known_findings_need_no_wait(audit, system, wait):
    assert audit().found
    execute(system, "update runs set status = 'open'", f"update tasks set ended_at = '{ago(1)}'")
    assert (
        audit(DatabaseSource(system, TASKS), DatabaseSource(system, RUNS), known=["r0"]).known == 1
    )
    wait.assert_not_called()


def test_a_finding_that_passes_needs_no_time_zone(audit, system, wait):
    execute(
        system, "update runs set status = 'open'", f"update tasks set ended_at = '{ago(1)[:19]}'"
    )
    wait.side_effect = lambda _: execute(system, "update runs set status = 'done'")
    result = audit(DatabaseSource(system, TASKS), DatabaseSource(system, RUNS), grace=600)
    assert result.found == [] and "again after 10 s.\nLeft out 1 finding" in result.text


def test_a_pipe_beside_a_live_source_is_read_once(audit, system, wait, tmp_path):
    execute(system, "update runs set status = 'open'")
    reader, writer = os.pipe()
    os.write(writer, b"task_id,state\nt0,failed\n")
    os.close(writer)
    result = audit(tmp_path / f"/dev/fd/{reader}", DatabaseSource(system, RUNS))
    os.close(reader)
    assert result.found == [("left_open", "r0", "t0")] and wait.called
