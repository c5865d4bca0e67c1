"""Reading a SQLite file while its owner writes to it."""

import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from receivers.audit import sqlite_files

TOTAL = "select count(*), sum(n) from numbers"


@pytest.fixture(params=["delete", "persist", "wal"])
def owner(request, tmp_path):
    """It never waits for a lock."""
    with closing(sqlite3.connect(tmp_path / "live.db", 0, isolation_level=None)) as connection:
        connection.executescript(
            f"""pragma journal_mode = {request.param}; pragma synchronous = off;
            create table numbers (n, filler);
            with recursive each(i) as (select 1 union all select i + 1 from each where i < 100)
            insert into numbers select 1, zeroblob(2000) from each"""
        )
        yield connection


rollback_only = pytest.mark.parametrize("owner", ["delete"], indirect=True)


def opened(folder):
    return sqlite_files.opened(folder / "live.db", folder / "copy")


def test_the_owner_commits_during_a_query(owner, tmp_path):
    with opened(tmp_path) as reader:
        rows = reader.execute("select n from numbers")
        first = rows.fetchone()
        owner.execute("update numbers set n = 2")
        assert [first, *rows] == [(1,)] * 100


@rollback_only
def test_a_commit_during_the_copy_succeeds_and_is_never_half_read(owner, tmp_path, monkeypatch):
    create = sqlite_files.create_private
    commits = ["update numbers set n = 2"]

    def create_watched(path):
        file = create(path)
        write = file.write
        file.write = lambda chunk: (write(chunk), commits and owner.execute(commits.pop()))
        return file

    monkeypatch.setattr(sqlite_files, "create_private", create_watched)
    monkeypatch.setattr(sqlite_files, "CHUNK", 50_000)
    with opened(tmp_path) as reader:
        assert reader.execute(TOTAL).fetchall() == [(100, 200)]


@rollback_only
@pytest.mark.parametrize("mode", ["delete", "memory"])
def test_a_transaction_that_has_written_to_the_file_is_not_read(owner, tmp_path, monkeypatch, mode):
    script = f"""
import sqlite3, sys
connection = sqlite3.connect(sys.argv[1], isolation_level=None)
connection.executescript(
    "pragma journal_mode = {mode}; pragma cache_size = 2; begin; update numbers set n = 2"
)
print(flush=True)
sys.stdin.read()"""
    monkeypatch.setattr(sqlite_files, "SECONDS_WITHOUT_LOCK", 0.05)
    monkeypatch.setattr(sqlite_files, "BUSY_TIMEOUT", 0)
    command = [sys.executable, "-c", script, tmp_path / "live.db"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        with pytest.raises(sqlite3.OperationalError, match="locked"), opened(tmp_path):
            pass


@rollback_only
def test_a_file_that_is_never_quiet_is_locked_only_for_a_limited_time(owner, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_files, "SECONDS_WITHOUT_LOCK", 0)
    with opened(tmp_path) as reader:
        owner.execute("update numbers set n = 2")
        assert reader.execute(TOTAL).fetchall() == [(100, 100)]
    (tmp_path / "copy").unlink()
    monkeypatch.setattr(sqlite_files, "SECONDS_WITH_LOCK", 0)
    with pytest.raises(sqlite3.OperationalError, match="journal_mode = WAL"), opened(tmp_path):
        pass


def test_no_file_is_left_beside_the_database_that_its_owner_might_not_write(owner, tmp_path):
    owner.close()
    before = set(tmp_path.glob("live*"))
    with opened(tmp_path) as reader:
        assert reader.execute(TOTAL).fetchall() == [(100, 100)]
        assert set(tmp_path.glob("live*")) == before
