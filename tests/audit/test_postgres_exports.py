"""The queries in docs/audit.md, run by psql on a real PostgreSQL."""

import subprocess

import pytest

from tests.conftest import POSTGRES
from tests.helpers import ROOT, code_blocks

TABLES = r"""
CREATE TABLE tasks (id text PRIMARY KEY, state text, ended_at timestamptz, summary text);
CREATE TABLE runs (id bigint PRIMARY KEY, tobatsu_task_id text, status text);
INSERT INTO tasks VALUES
    ('63e5', 'failed', '2026-05-29T10:00:00.25Z', E'say "no",\r\n\\.\n任务'),
    ('00042', 'running', NULL, NULL),
    ('fine', 'done', now(), '');
INSERT INTO runs VALUES (1, '63e5', 'running'), (2, '00042', 'failed'), (3, 'fine', 'done'), (4, NULL, 'running');
"""


@pytest.mark.skipif(not POSTGRES, reason="needs PostgreSQL")
def test_the_documented_queries_make_exports_that_the_audit_reads(audit, database):
    def psql(sql):
        command = ["psql", "-X", "-q", "-v", "ON_ERROR_STOP=1", "-f", "-", database]
        return subprocess.check_output(command, input=sql.encode())

    psql(TABLES)
    blocks = dict(code_blocks(ROOT / "docs/audit.md"))
    result = audit(
        psql(blocks["sql file=tasks.sql"]), psql(blocks["sql file=runs.sql"]), grace=3600
    )
    assert result.found == [
        ("left_open", "1", "63e5"),
        ("closed_early", "2", "00042"),
        ("unknown_task", "4", None),
    ]
    assert (result.findings[0].ended_at, result.recent) == ("2026-05-29T10:00:00Z", 1)
    assert result.findings[0].summary == 'say "no",\r\n\\.\n任务'
