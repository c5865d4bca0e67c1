"""Reports to configured receivers."""

import json

import pytest

from receivers.client import Client
from receivers.server import Server
from tests.step.steps import WRITE

CONFIG = """
[profiles.mb]
accepted_status = 204

[profiles.mb.callbacks.result]
body = { output = "x" }
requires = ["output"]
"""


@pytest.mark.parametrize("run", ["mb"], indirect=True)
def test_the_result_goes_by_role_and_not_by_name(step, workspace, run, client):
    saved = json.loads((workspace / "run.json").read_text())
    urls = saved["callbacks"]
    saved["callbacks"] = urls | {"result": urls["failed"], "finished": urls["result"]}
    saved["roles"] |= {"result": "failed", "finished": "result"}
    (workspace / "run.json").write_text(json.dumps(saved))
    assert step(WRITE).returncode == 0 and client.get_run(run.id).status == "done"


class TestAConfiguredReceiver:
    @pytest.fixture
    def client(self, tmp_path_factory, database):
        config = tmp_path_factory.mktemp("config") / "receivers.toml"
        config.write_text(CONFIG)
        with Server(database=database, config=config) as server:
            yield Client(server.url)

    @pytest.fixture
    def run(self, client):
        return client.create_run("mb", task_id="task_1")

    def test_a_required_field_can_be_given(self, step, run, client):
        done = step(WRITE, "--field", "output=a=b")
        assert done.returncode == 0 and "Warning" not in done.stderr
        body = json.loads(client.event_body(run.id, 1))
        assert body["output"] == "a=b" and "sample_fields" not in body

    def test_a_sample_value_is_marked_as_one(self, step, run, client):
        done = step(WRITE)
        assert done.returncode == 0 and 'sample value for "output"' in done.stderr
        assert client.get_run(run.id).status == "done"
        assert json.loads(client.event_body(run.id, 1))["sample_fields"] == ["output"]
