import pytest

from receivers.contract import jsontext
from tests.step.agent_logs import GOOD, INCIDENT, failing
from tests.step.steps import COUNT, forked


@pytest.fixture
def workspace(tmp_path):
    for name, events in {"good": GOOD, "incident": INCIDENT, "401": failing("401 no")}.items():
        (tmp_path / name).write_bytes(events)
    return tmp_path


@pytest.fixture
def arguments(workspace, run):
    (workspace / "run.json").write_text(jsontext.dumps(run))
    return ["run-step", "--workspace", workspace, "--deliverable", "out.md", "--report-to", workspace / "run.json"]  # fmt: skip


@pytest.fixture
def step(arguments):
    return lambda script, *more, **how: forked(
        [*arguments, *more, "--", "sh", "-c", COUNT + script], **how
    )
