"""What a report holds, and how it is delivered."""

import json
import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from receivers.client import Client
from receivers.contract import jsontext
from receivers.control.api import Fault
from receivers.server import Server
from receivers.step.claims import claim
from receivers.step.report import Report
from tests.conftest import fresh_database
from tests.step.steps import WRITE, launches, trace

CONFIG = """
[profiles.mb]
accepted_status = 204

[profiles.mb.callbacks.result]
body = { output = "made up", approved = true, note = "made up" }
requires = ["output", "approved"]

[profiles.mai.callbacks]
delivery_update = { path = "/hooks/delivery?run={run}", match = { type = "update" } }
delivery_result = { path = "/hooks/delivery?run={run}", match = { type = "result" } }
platform_terminal = { path = "/hooks/tobatsu", match = { version = 2 } }

[profiles.tenant]
like = "mb"
callbacks.platform_terminal = { body = { tenant = "made up" }, requires = ["tenant"] }

[profiles.texts]
like = "mb"
callbacks.result = { requires = ["text"] }
"""
GIVEN = ("--field-file", "output=out.md", "--field", "approved:=false")


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("configured")
    (folder / "receivers.toml").write_text(CONFIG)
    with (
        fresh_database(folder) as database,
        Server(database=database, config=folder / "receivers.toml") as server,
    ):
        yield Client(server.url)


@pytest.fixture
def run(request, client):
    return client.create_run(getattr(request, "param", "mb"), task_id="task_1")


@pytest.fixture
def received(client, run):
    return lambda: json.loads(client.event_body(run.id, 1))


@pytest.fixture
def edit(workspace, arguments):
    """Change keys of the run file. None removes one."""

    def change(**keys):
        saved = json.loads((workspace / "run.json").read_text()) | keys
        kept = {key: value for key, value in saved.items() if value is not None}
        (workspace / "run.json").write_text(json.dumps(kept))

    return change


def on(profile):
    return pytest.mark.parametrize("run", [profile], indirect=True)


def test_a_result_holds_what_was_given_and_no_sample(step, received):
    script = """printf '\\357\\273\\277草稿\\r\\n' > out.md; echo '{"a": [0.10000000000000001]}' > data.json"""
    more = ("--deliverable", "data.json", "--field-file", "data:=./data.json", "--field", "a=b:=c")
    done = step(script, *GIVEN, *more)
    assert done.returncode == 0 and "Warning" not in done.stderr
    body = received()
    for ours in ("task_id", "caller_run_id", "summary", "attempts", "deliverables"):
        del body[ours]
    assert body == {"output": "草稿\r\n", "approved": False, "data": {"a": [0.1]}, "a": "b:=c"}


@pytest.mark.parametrize(
    ("run", "more", "words"),
    [
        ("mb", [], 'requires "output" and "approved" in result'),
        ("mb", ["--field", "output=x", "--field", "approved:=null"], 'requires "approved" in'),
        ("texts", [], 'requires "text" in result'),
        ("tenant", [], 'requires "tenant" in platform_terminal'),
        ("tenant", ["--field-file", "tenant=out.md"], 'requires "tenant" in platform_terminal'),
        ("mai", ["--field", "a:=yes"], '"a" is not JSON'),
        ("mai", ["--field", "a:=NaN"], '"a" is not JSON'),
        ("mai", ["--field", ":=1"], "is not NAME=TEXT"),
        ("mai", ["--field", "a=1", "--field", "a:=2"], '"a" is given twice'),
        ("mai", ["--field-file", "a=good"], 'Add --deliverable "good"'),
        ("mai", ["--field-file", "type=out.md"], 'cannot replace the report\'s own "type"'),
    ],
    indirect=["run"],
)
def test_a_report_that_cannot_be_right_stops_the_launch(step, workspace, client, run, more, words):
    done = step(WRITE, *more)
    assert done.returncode == 2 and words in done.stderr
    assert launches(workspace) == [] and list(client.events(run.id)) == []


@on("tenant")
def test_a_notice_holds_what_was_given_but_keeps_its_own_fields(step, received):
    done = step("exit 1", "--field", "tenant:=7", "--field", "state=done")
    assert done.returncode == 1 and 'own "state"' in done.stderr
    assert (received()["tenant"], received()["state"]) == (7, "failed")


@pytest.mark.parametrize(
    ("script", "field", "words"),
    [
        ("printf '\\377' > out.md", "output=out.md", "is not UTF-8"),
        (WRITE, "output:=out.md", "is not JSON"),
        ("echo null > out.md", "output:=out.md", "holds only null"),
        ("yes | head -c 17000000 > out.md", "output=out.md", "over the limit of 16 MiB"),
    ],
)
def test_a_deliverable_that_cannot_fill_its_field_fails_the_run(step, workspace, received, script, field, words):  # fmt: skip
    assert step(script, "--field-file", field, "--field", "approved:=true").returncode == 1
    assert words in received()["terminal_summary"]
    assert trace(workspace)[0]["code"] == "unusable_deliverable"


@on("mai")
@pytest.mark.parametrize(("script", "status"), [(WRITE, "done"), ("exit 1", "failed")])
def test_a_report_follows_real_shapes(step, client, run, script, status):
    step(script, "--field", "type=update")
    assert client.get_run(run.id).status == status


@on("mai")
def test_the_result_goes_by_role_and_not_by_name(step, edit, run, client):
    edit(
        callbacks=run.callbacks | {"delivery_result": run.callbacks["failed"], "finished": run.callbacks["delivery_result"]},
        roles=run.roles | {"delivery_result": "failed", "finished": "result"},
        match={"finished": run.match["delivery_result"]},
    )  # fmt: skip
    assert step(WRITE).returncode == 0 and client.get_run(run.id).status == "done"


@pytest.mark.parametrize(
    ("run", "more", "code", "status"),
    [
        ("texts", [], 0, "done"),
        ("mb", GIVEN, 2, "running"),  # the file does not say that `note` is optional
        ("mb", [*GIVEN, "--field", "note=mine"], 0, "done"),
        ("tenant", [], 2, "running"),
        ("tenant", ["--field", "tenant=mine"], 0, "done"),
    ],
    indirect=["run"],
)
def test_a_run_file_without_requires_or_match(step, edit, client, run, received, more, code, status):  # fmt: skip
    edit(requires=None, match=None)
    assert step(WRITE, *more).returncode == code
    assert client.get_run(run.id).status == status
    if code == 0:
        assert not {"made up", "the draft"} & set(map(str, received().values()))


@pytest.mark.parametrize("status", [503, 404])
def test_the_report_outlasts_an_outage_and_says_why_it_waits(step, workspace, client, run, status):
    client.update_run(run.id, faults=[Fault(status=status, times=6)])
    done = step(WRITE, *GIVEN)
    assert done.returncode == 0 and client.get_run(run.id).status == "done"
    waits = [line for line in done.stderr.splitlines() if line.startswith("Waiting to post result")]
    assert len(waits) == 6 and all(str(status) in line for line in waits)
    assert list(workspace.rglob("unsent*")) == [] and trace(workspace)[-1]["unsent"] is None


@pytest.mark.parametrize(("status", "is_retried"), [(401, True), (422, False)])
def test_a_refusal_is_given_up_long_before_the_report_timeout(
    step, client, run, status, is_retried
):
    client.update_run(run.id, faults=[Fault(status=status, times=1000)])
    done = step(WRITE, *GIVEN, doubtful=0.1)
    assert done.returncode == 69 and ("Waiting to post" in done.stderr) == is_retried
    [error] = [line for line in done.stderr.splitlines() if "NOT DELIVERED" in line]
    assert str(status) in error and "within 300 s" not in error


@pytest.mark.skipif(not (shutil.which("jq") and shutil.which("curl")), reason="needs jq and curl")
def test_an_unsent_body_is_kept_without_the_token_and_can_be_sent(step, workspace, client, run):
    client.update_run(run.id, faults=[Fault(status=503, times=1000)])
    done = step("cat run.json > out.md", *GIVEN, "--report-timeout", 0.5)
    assert done.returncode == 69
    unsent = Path(trace(workspace)[-1]["unsent"]).read_text()
    assert run.id in json.loads(unsent)["output"] and run.token not in unsent + done.stderr

    client.update_run(run.id, faults=[])
    command = done.stderr.splitlines()[-1]
    subprocess.run(["sh", "-c", command], check=True, env=os.environ | {"no_proxy": "*"})
    *_, last = client.events(run.id)
    assert last.effect == "closed" and client.event_body(run.id, last.seq).decode() == unsent


def test_the_url_is_used_exactly_as_given(step, edit, run):
    target, seen = "/a%2Fb/../c//d/?sig=a%2Bb%3d&x=%7E+y&x=[1]", []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            seen.append(self.path)
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        edit(
            callbacks=dict.fromkeys(run.callbacks, f"http://127.0.0.1:{server.server_port}{target}")
        )
        assert step(WRITE, *GIVEN).returncode == 0
    assert seen == [target]


@on("mai")
def test_a_second_step_reports_although_both_runs_share_a_url(step, workspace, client, run):
    (workspace / "other.json").write_text(jsontext.dumps(client.create_run("mai", task_id="t")))
    other = Report(workspace / "other.json", {}, {}, 1)
    assert other.run.callbacks["platform_terminal"] == run.callbacks["platform_terminal"]
    with claim(workspace.resolve() / "out.md", other.run_key):
        assert step(WRITE).returncode == 1
    assert "deliverable_busy" in client.get_run(run.id).diagnostics["terminal_summary"]
