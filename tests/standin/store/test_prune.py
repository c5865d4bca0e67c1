import sqlite3
from contextlib import closing
from datetime import timedelta

import pytest
from sqlalchemy import func, select, update

from receivers.client import Client
from receivers.standin.records import now
from receivers.standin.store import pruning
from receivers.standin.store.database import open_database
from receivers.standin.store.tables import events, runs
from tests.helpers import invoke, post, serving


@pytest.fixture
def aged(own_server, database):
    """Five runs closed ten days ago, one as old but just closed, and one as old and open."""
    client = Client(own_server.url)
    for name in ("old1", "old2", "open", "old3", "recent", "old4", "old5"):
        run = client.create_run("mai", id=name)
        post(run, "delivery_update")
        if name != "open":
            post(run)
    then = now() - timedelta(days=10)
    with open_database(database).writing() as connection:
        connection.execute(update(runs).values(created_at=then))
        connection.execute(update(runs).where(runs.c.id.like("old%")).values(closed_at=then))
    return client


def test_only_runs_closed_long_enough_ago_are_removed(aged, database):
    def prune(*arguments):
        return invoke("prune", "--database", database, "--older-than", *arguments).stdout.strip()

    assert prune(7, "--dry-run") == "Would remove 5 closed runs and 10 events."
    assert prune("239h", "--dry-run") == prune("9d", "--dry-run") == prune(7, "--dry-run")
    assert prune(10.1) == prune("241h") == "Removed 0 closed runs and 0 events."
    assert prune(9.9) == "Removed 5 closed runs and 10 events."
    assert prune(0) == "Removed 1 closed run and 2 events."
    assert [run.id for run in aged.list_runs()] == ["open"]
    with open_database(database).engine.connect() as connection:
        assert connection.scalar(select(func.count()).select_from(events)) == 1


@pytest.mark.parametrize(("limit", "size"), [("BATCH_RUNS", 2), ("BATCH_EVENTS", 5)])
def test_they_go_in_batches(aged, database, monkeypatch, limit, size):
    monkeypatch.setattr(pruning, limit, size)
    batches = pruning.prune(database, now() - timedelta(days=7), dry_run=False)
    assert [(batch, len(list(aged.list_runs()))) for batch in batches] == [((2, 4), 5), ((2, 4), 3), ((1, 2), 2)]  # fmt: skip


def test_a_mistyped_database_is_not_created(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = invoke("prune", "--older-than", 1)
    assert done.returncode == 1 and "There is no database" in done.stderr
    assert list(tmp_path.iterdir()) == []


def test_someone_elses_database_is_left_as_it_is(tmp_path):
    file = tmp_path / "other.db"
    with closing(sqlite3.connect(file)) as connection:
        connection.execute("CREATE TABLE notes (text)")
    before = file.read_bytes()
    done = invoke("prune", "--older-than", 1, "--database", f"sqlite:///{file}")
    assert done.returncode == 1 and "never used" in done.stderr
    assert file.read_bytes() == before


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_a_dry_run_changes_no_file_however_the_server_ended(tmp_path, monkeypatch, ending):
    folder = tmp_path / "a #1 任务"
    folder.mkdir()
    monkeypatch.chdir(folder)
    with serving() as server:
        post(server.client.create_run("mb"))
        getattr(server, ending)()
        server.wait()

    def files():  # The -shm file holds no data. It is where readers take their locks.
        return {file: "-shm" in file.name or file.read_bytes() for file in folder.iterdir()}

    before = files()
    done = invoke("prune", "--older-than", 0, "--dry-run")
    assert done.stdout == "Would remove 1 closed run and 1 event.\n"
    assert files() == before
