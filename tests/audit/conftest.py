from types import SimpleNamespace

import pytest

from receivers.audit import compare, reports
from receivers.audit.exports import AuditError

TASKS = "task_id,state\nt1,failed\nt2,done\n"
RUNS = "id,task_id,status\nr1,t1,open\nr2,t2,done\n"


@pytest.fixture
def audit(tmp_path):
    """Audit two exports, each given as text, bytes, a path or a stand-in."""

    def saved(content, name):
        if not isinstance(content, str | bytes):
            return content
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    def run(tasks=TASKS, runs=RUNS, **options):
        with compare.audited(saved(tasks, "tasks"), saved(runs, "runs"), **options) as result:
            findings = [each for kind in result.counts for each in result.findings(kind)]
            return SimpleNamespace(
                findings=findings,
                found=[each[:3] for each in findings],
                text=reports.as_text(result),
                tasks=result.tasks.rows,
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
