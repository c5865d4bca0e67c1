"""`audit --enqueue`, with a real outbox, its worker and a stand-in."""

import json
import threading
from contextlib import contextmanager

import pytest
from sqlalchemy import MetaData, text

from receivers.client import Client
from receivers.sender import Ending, Outbox, work
from tests.audit.conftest import connected, execute, in_process
from tests.conftest import fresh_database
from tests.helpers import eventually


class Platform:
    """Tobatsu's database: its tasks, and an outbox."""

    def __init__(self, url):
        self.url, self._outbox = url, Outbox(metadata := MetaData())
        with connected(url) as connection:
            metadata.create_all(connection)
        columns = "task_id text, state text, summary text, callback_url text, callback_token text"
        execute(url, f"create table tasks ({columns})")

    def end_task(self, run, state="failed", **cells):
        row = dict(id=run.task_id, state=state, summary=None, token=run.token)
        row |= {"url": run.callbacks["platform_terminal"], **cells}
        with connected(self.url) as connection:
            connection.execute(
                text("insert into tasks values (:id, :state, :summary, :url, :token)"), row
            )

    def store_notice(self, run, **address):
        ending = Ending(task_id=run.task_id, state="failed", actor="agent", event_type="transition.fail", summary="the first ending", runner_status="success")  # fmt: skip
        address = {"url": run.callbacks["platform_terminal"], "token": run.token, **address}
        with connected(self.url) as connection:
            self._outbox.enqueue(connection, ending, caller_run_id=run.id, **address)

    def callbacks(self, run):
        shown = in_process("outbox", "show", run.task_id, "--database", self.url, "--json")
        return json.loads(shown.stdout or "[]")

    def audit(self, server, *flags):
        tasks = ["--tasks", self.url, "--tasks-query", "select * from tasks"]
        return in_process("audit", *tasks, "--url", server.url, "--json", *flags)

    @contextmanager
    def working(self):
        worker = threading.Thread(target=work, args=[self.url, stop := threading.Event()])
        worker.start()
        try:
            yield
        finally:
            stop.set()
            worker.join()


@pytest.fixture
def tobatsu(tmp_path):
    (folder := tmp_path / "tobatsu").mkdir()
    with fresh_database(folder) as url:
        yield Platform(url)


def repairs(done):
    assert done.exit_code == 1, done.output
    return {each["run_id"]: each["repair"] for each in json.loads(done.stdout)["findings"]}


def test_a_repair_needs_an_outbox_and_the_two_columns(tobatsu, tmp_path):
    execute(other := f"sqlite:///{tmp_path}/other.db", "create table other (id)")
    runs = "select 'r1' id, 't1' task_id, 'open' status"
    command = ["audit", "--tasks", other, "--tasks-query", "select 't1' task_id, 'failed' state"]
    command += ["--runs", other, "--runs-query", runs, "--enqueue"]
    done = in_process(*command, other)
    assert done.exit_code == 2 and "outbox init" in done.stderr
    done = in_process(*command, tobatsu.url)
    assert done.exit_code == 2 and 'needs the column "callback_url"' in done.stderr


def test_one_command_queues_what_is_missing_and_the_next_audit_is_clean(
    own_server, tobatsu, tmp_path
):
    client = Client(own_server.url)
    runs = {
        id: client.create_run(profile, id=id, task_id=f"t-{id}")
        for id, profile in dict(a="mb", b="mai", bare="mb", bad="mb", done="mb", known="mb").items()
    }
    tobatsu.end_task(runs["a"], summary=f"POST {runs['a'].callbacks['platform_terminal']} with {runs['a'].token}")  # fmt: skip
    tobatsu.end_task(runs["b"], "cancelled")
    tobatsu.end_task(runs["bare"], token=None)
    tobatsu.end_task(runs["bad"], url="ftp://127.0.0.1/")
    tobatsu.end_task(runs["done"], "done")
    tobatsu.end_task(runs["known"])
    (known := tmp_path / "known.txt").write_text("known")
    flags = ["--known", known, "--junit", junit := tmp_path / "audit.xml"]

    assert set(repairs(tobatsu.audit(own_server, *flags)).values()) == {None}
    assert tobatsu.callbacks(runs["a"]) == []
    flags += ["--enqueue", tobatsu.url]
    for _ in range(2):  # The second time adds no second notice.
        done = tobatsu.audit(own_server, *flags)
        assert repairs(done) == dict(a="queued", b="queued", bare="no_token", bad="dead", done=None)
        written = done.output + junit.read_text()
        assert runs["a"].token not in written and "/mb/runs" not in written
    with tobatsu.working():
        eventually(lambda: all(client.get_run(id).status == "failed" for id in "ab"))
    known.write_text("known\nbare\nbad\ndone")
    assert tobatsu.audit(own_server, *flags).exit_code == 0

    assert [len(client.events(id)) for id in runs] == [1, 1, 0, 0, 0, 0]
    a, b = (json.loads(client.event_body(id, client.events(id)[0].seq)) for id in "ab")
    assert a["terminal_summary"] == "POST <callback URL> with <token>"
    assert (b["state"], b["caller_run_id"], b["terminal_actor"]) == ("cancelled", "b", "unknown")


def test_a_run_is_repaired_whatever_the_outbox_holds(own_server, tobatsu):
    client = Client(own_server.url)
    ids = ("dead", "old-token", "swallowed", "rerun")
    runs = {id: client.create_run("mb", id=id, task_id=f"t-{id}") for id in ids}
    tobatsu.store_notice(runs["dead"], url="ftp://127.0.0.1/")
    tobatsu.store_notice(runs["old-token"], token="a-token-that-was-replaced")
    tobatsu.store_notice(runs["swallowed"])
    tobatsu.store_notice(earlier := client.create_run("mb", id="earlier", task_id="t-rerun"))
    for run in runs.values():
        tobatsu.end_task(run, summary="a later summary")

    def held():
        return [[each["state"] for each in tobatsu.callbacks(run)] for run in runs.values()]

    with tobatsu.working():
        eventually(lambda: held() == [["dead"], ["pending"], ["delivered"], ["delivered"]])
        eventually(lambda: client.events("old-token"))
        # As after a maintenance page's 200: the outbox says delivered, and the run is open.
        client.delete_run("swallowed")
        client.create_run(
            "mb", id="swallowed", task_id="t-swallowed", token=runs["swallowed"].token
        )
        assert repairs(tobatsu.audit(own_server, "--enqueue", tobatsu.url)) == dict.fromkeys(
            ids, "queued"
        )
        eventually(lambda: all(client.get_run(id).status == "failed" for id in ids))
    summaries = [client.get_run(id).diagnostics["terminal_summary"] for id in ids]
    assert summaries == ["the first ending"] * 3 + ["a later summary"]
    assert all(client.get_run(id).diagnostics["terminal_actor"] == "agent" for id in ids[:3])
    assert len(client.events(earlier.id)) == 1 and "dead" not in str(held())
    assert tobatsu.audit(own_server).exit_code == 0
