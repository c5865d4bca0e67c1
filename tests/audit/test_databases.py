"""Reading live databases, and repairing through an outbox. Tests use SQLite or PostgreSQL."""

import threading

import pytest

from receivers.audit.databases import DatabaseSource
from tests.audit.conftest import HOUR, execute, in_process
from tests.conftest import POSTGRES, fresh_database
from tests.helpers import eventually, free_port

postgres_only = pytest.mark.skipif(not POSTGRES, reason="needs PostgreSQL")
TASKS = "select 't1' as task_id, 'failed' as state"
RUNS = "select 'r1' as id, 't1' as task_id, 'open' as status"
LEFT_OPEN = [("left_open", "r1", "t1")]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with fresh_database(tmp_path_factory.mktemp("audit")) as url:
        execute(url, "create table kept (task_id text, state text)", f"insert into kept {TASKS}")
        yield url


def test_a_database_mixes_with_files_and_its_text_stays_whole(audit, shared):
    summary = 'say "no",\r\n\\.\nt1,done,x\n\n任务 100% :x'
    query = f"""select 1 as other, '{summary}' as summary, state as "State", task_id from kept; /* 1 */ -- all"""
    result = audit(DatabaseSource(shared, query), [DatabaseSource(shared, RUNS), "id,task_id,status\nr1,t1,open"])  # fmt: skip
    assert result.found == LEFT_OPEN * 2
    assert (result.findings[0].summary, result.findings[0].source) == (summary, shared)


def test_an_id_that_is_a_number_matches_its_text(audit, shared):
    runs = "select 9007199254740993 as id, 42.0 as task_id, 'open' as status"
    result = audit("task_id,state\n42,failed\n", DatabaseSource(shared, runs))
    assert result.found == [("left_open", "9007199254740993", "42")]


@pytest.mark.parametrize(
    "query",
    [
        "delete from kept returning task_id, state",
        "with gone as (delete from kept returning *) select * from gone",
        "with one as (select 1) delete from kept returning task_id, state",
        "commit; delete from kept; select * from kept",
        "select * from kept) as q; commit; delete from kept; select * from (select * from kept",
        "vacuum into '{folder}/copy.db'",
    ],
)
def test_a_query_changes_nothing(refusal, shared, tmp_path, query):
    assert "cannot be read" in refusal(DatabaseSource(shared, query.format(folder=tmp_path)))
    assert execute(shared, "select * from kept") == [("t1", "failed")]
    assert not (tmp_path / "copy.db").exists()


def test_a_wrong_query_is_named(refusal, shared):
    assert "nowhere" in refusal(DatabaseSource(shared, "select * from nowhere"))
    assert 'no column "state"' in refusal(DatabaseSource(shared, "select task_id from kept"))
    assert "more than one column" in refusal(DatabaseSource(shared, "select *, state from kept"))
    assert "has no tasks" in refusal(DatabaseSource(shared, "select * from kept where 1 = 0"))


def test_a_missing_sqlite_file_is_not_created(refusal, tmp_path):
    assert "unable to open" in refusal(DatabaseSource(f"sqlite:///{tmp_path}/none.db", TASKS))
    assert not (tmp_path / "none.db").exists()


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:s3cret@127.0.0.1:{port}/db",
        "postgresql://me@127.0.0.1:{port}/db?password=s3cret",
        "postgresql://me:a@s3cret@127.0.0.1:{port}/db",
        "postgresql://me:s3cret/db",
        "mysql://me:s3cret@127.0.0.1:{port}/db",
    ],
)
def test_no_password_is_shown(url):
    source = url.format(port=free_port())
    done = in_process("audit", "--tasks", source, "--tasks-query", TASKS, "--runs", source, "--runs-query", RUNS)  # fmt: skip
    assert done.exit_code == 2 and "s3cret" not in done.output


def test_the_runs_are_read_first_and_a_task_that_ends_meanwhile_is_not_judged(audit, tmp_path):
    execute(url := f"sqlite:///{tmp_path}/live.db", "create table tasks (task_id, state, ended_at)")

    class RunsThenAnEnd(DatabaseSource):
        def read(self, *arguments):
            loaded = super().read(*arguments)
            execute(url, f"insert into tasks {TASKS}, strftime('%Y-%m-%dT%H:%M:%fZ')")
            return loaded

    result = audit(DatabaseSource(url, "select * from tasks"), RunsThenAnEnd(url, RUNS))
    assert (result.found, result.recent) == ([], 1)


@postgres_only
def test_any_settings_and_types_of_postgresql(audit, refusal, database):
    name, task_id = database.rpartition("/")[2], "63e5aaaa-0000-4000-8000-000000000001"
    execute(
        database,
        "create type state as enum ('failed', 'running')",
        f"""create table tasks as select '{task_id}'::uuid task_id, 'failed'::state state, '任务' summary,
        timestamptz '2026-05-06 10:00:00.25Z' ended_at""",
        f"alter database {name} set DateStyle = 'SQL, DMY'",
        f"alter database {name} set TimeZone = 'Asia/Kolkata'",
        f"alter database {name} set client_encoding = 'LATIN1'",
    )
    runs = DatabaseSource(
        database, "select 7::bigint id, task_id, 'open'::char(9) status from tasks"
    )
    [found] = audit(DatabaseSource(database, "select * from tasks"), runs, grace=1).findings
    assert found[:6] == ("left_open", "7", task_id, "failed", "open", "2026-05-06T10:00:00Z")
    assert found.summary == "任务"

    local = "select task_id, state, localtimestamp - interval '5.5 hours' ended_at from tasks"
    assert "--timezone" in refusal(DatabaseSource(database, local), runs, grace=HOUR)
    [found] = audit(
        DatabaseSource(database, local), runs, grace=HOUR, timezone="Asia/Kolkata"
    ).findings
    assert found.age_seconds == pytest.approx(5.5 * HOUR, abs=300)


@postgres_only
def test_a_function_cannot_write_and_a_policy_cannot_hide_rows(audit, refusal, shared, monkeypatch):
    execute(
        shared,
        "create sequence numbers",
        "create table guarded as select * from kept",
        "alter table guarded enable row level security",
    )
    assert "read-only" in refusal(DatabaseSource(shared, f"{TASKS}, nextval('numbers')"))
    reader = f"{shared}?options=-c%20role%3Dpg_read_all_data"
    query = f"{TASKS} union all table guarded"
    assert "row-level security" in refusal(DatabaseSource(reader, query))

    execute(shared, f"alter database {shared.rpartition('/')[2]} set row_security = on")
    assert "row-level security" in refusal(DatabaseSource(reader, query))
    assert audit(DatabaseSource(f"{reader}%20-crow_security%3Don", query)).tasks == 1
    monkeypatch.setenv("PGOPTIONS", "-c role=pg_read_all_data -c row_security=on")
    assert "row-level security" in refusal(DatabaseSource(shared, query))


MANY = "select 't' || n task_id, 'failed' state, {} summary from generate_series(1, 20000) n"


@postgres_only
def test_the_error_of_a_query_quotes_no_cell(refusal, shared):
    message = refusal(
        DatabaseSource(shared, "select * from kept where (state || '-s3cret')::int > 0")
    )
    assert "type integer" in message and "s3cret" not in message


@postgres_only
def test_a_query_that_fails_half_way_is_no_verdict(refusal, shared):
    assert "division by zero" in refusal(DatabaseSource(shared, MANY.format("1 / (19000 - n)")))


@postgres_only
def test_a_connection_that_breaks_half_way_is_no_verdict(refusal, shared):
    sleepers = "from pg_stat_activity where wait_event = 'PgSleep' and datname = current_database()"
    end = f"select pg_terminate_backend(pid) {sleepers}"
    breaker = threading.Thread(target=eventually, args=[lambda: execute(shared, end)])
    breaker.start()
    query = MANY.format("case when n = 19000 then pg_sleep(60)::text end")
    assert "cannot be read" in refusal(DatabaseSource(shared, query))
    breaker.join()
