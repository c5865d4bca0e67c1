import json
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import msgspec
import pytest
from sqlalchemy import text

from receivers.client import Client
from receivers.server import Server
from receivers.standin.store.database import open_database
from receivers.standin.store.schema import REVISIONS
from tests.helpers import invoke, post, problem
from tests.standin.store.databases import FOLDER, contents


@pytest.fixture(params=REVISIONS)
def dump(request, database):
    """Restores it into `database`."""
    path = FOLDER / f"{request.param}.{database.partition(':')[0]}.sql"
    script = path.read_text(encoding="utf-8")
    if database.startswith("sqlite"):
        with closing(sqlite3.connect(database.removeprefix("sqlite:///"))) as connection:
            connection.executescript(script)
    else:
        import psycopg

        with psycopg.connect(database) as connection:
            connection.execute(script)
    return path


def only_fields_of(old, new):
    """A later release may add fields."""
    if isinstance(old, dict):
        return {name: only_fields_of(old[name], new[name]) for name in old}
    if isinstance(old, list):
        return [only_fields_of(*pair) for pair in zip(old, new, strict=True)]
    return new


def test_an_old_database_opens_whole(dump, database):
    then = json.loads(dump.with_suffix(".json").read_text())
    assert [len(run["events"]) for run in then["runs"]] == [1, 0, 1, 6]
    with Server(database=database) as server:
        assert only_fields_of(then, contents(server)) == then


def test_an_old_databases_runs_go_on_where_they_were(dump, database):
    with Server(database=database) as server:
        client = Client(server.url)
        run = SimpleNamespace(
            **msgspec.structs.asdict(client.get_run("open")), token="token-of-open"
        )

        assert post(run).status == 502
        service_token = {"Authorization": "Bearer svc-secret-token"}
        assert (
            "the service token"
            in problem(post(run, headers=service_token), 401, "invalid_token")["detail"]
        )
        assert (
            "the job id" in problem(post(run, task_id="job_7"), 409, "task_id_mismatch")["detail"]
        )
        assert post(run, terminal_reason_kind="agent_failed").json()["effect"] == "closed"
        assert [event.seq for event in client.events("open")] == [1, 2, 3, 4, 5]

        client.create_run("mb", id="new")
        assert [run.id for run in client.list_runs()] == [
            "new",
            "open",
            "unbound",
            "done",
            "failed",
        ]


def test_prune_works_on_an_old_database_and_does_not_migrate_it(dump, database, tmp_path):
    def files():
        return {file: file.read_bytes() for file in tmp_path.iterdir()}

    before, prune = files(), ["prune", "--older-than", 0, "--database", database]
    assert invoke(*prune, "--dry-run").stdout == "Would remove 2 closed runs and 7 events.\n"
    assert files() == before
    assert invoke(*prune).stdout == "Removed 2 closed runs and 7 events.\n"
    with open_database(database, as_found=True).reading() as connection:
        assert connection.scalar(text("SELECT * FROM alembic_version")) == dump.name[:4]
