import time
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import click
import pytest
from click.testing import CliRunner
from sqlalchemy import NullPool, create_engine

from receivers.audit import compare, engine, reports, second_look
from receivers.audit.exports import AuditError
from receivers.audit.files import File
from receivers.cli import main

TASKS = "task_id,state\nt1,failed\nt2,done\n"
RUNS = "id,task_id,status\nr1,t1,open\nr2,t2,done\n"
HOUR = 3600


def ago(seconds):
    return datetime.fromtimestamp(time.time() - seconds, UTC).isoformat()


def connected(url):
    url = url.replace("postgresql:", "postgresql+psycopg:")
    return create_engine(url, poolclass=NullPool, isolation_level="AUTOCOMMIT").connect()


def execute(url, *statements):
    with connected(url) as connection:
        for statement in statements:
            result = connection.exec_driver_sql(
                statement, execution_options={"no_parameters": True}
            )
        return result.all() if result.returns_rows else None


def in_process(name, *arguments):
    """Run a command without the cost of a new process, and leave pytest's signals alone."""
    command = main.get_command(click.Context(main), name)
    with mock.patch("receivers.cli.audit.catch_ending_signals"):
        return CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(autouse=True)
def wait(monkeypatch):
    """The wait between two readings takes no time. Its `side_effect` is what happens meanwhile."""
    monkeypatch.setattr(second_look, "time", clock := mock.Mock())
    return clock.sleep


@pytest.fixture(scope="session")
def reused_engine():
    """Starting DuckDB takes as long as a small audit, so most tests share one."""
    with engine.started(None, lambda _: None) as shared:

        @contextmanager
        def started(*_):
            for [table] in shared.all("SHOW TABLES"):
                shared.all(f"DROP TABLE {table}")
            yield shared

        yield started


@pytest.fixture
def audit(tmp_path, reused_engine):
    """Audit two sides. Each is text, bytes, a path, a database, a stand-in, or a list of them."""

    def source(content, name, rows_at):
        if isinstance(content, str | bytes):
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
            content = tmp_path / name
        return File(content, rows_at) if isinstance(content, Path) else content

    def sources(given, name, rows_at):
        if not isinstance(given, list):
            return [source(given, name, rows_at)]
        return [source(each, f"{name}{number}", rows_at) for number, each in enumerate(given, 1)]

    def run(tasks=TASKS, runs=RUNS, rows_at=(), **options):
        sides = sources(tasks, "tasks", rows_at), sources(runs, "runs", rows_at)
        started = engine.started if "timezone" in options else reused_engine
        with (
            mock.patch.object(compare, "started", started),
            compare.audited(*sides, **options) as result,
        ):
            findings = [each for kind in result.counts for each in result.findings(kind)]
            return SimpleNamespace(
                findings=findings,
                found=[each[:3] for each in findings],
                text=reports.as_text(result),
                tasks=sum(each.rows for each in result.tasks),
                not_checked=[kind.name for kind in result.not_checked],
                known=result.known,
                recent=result.recent_tasks,
            )

    return run


@pytest.fixture
def refusal(audit):
    """The message of an audit that must end without a verdict."""

    def run(*exports, **options):
        with pytest.raises(AuditError) as raised:
            audit(*exports, **options)
        return str(raised.value)

    return run
