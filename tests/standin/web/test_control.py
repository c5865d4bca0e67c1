import base64
from types import MappingProxyType

import pytest

from receivers.client import Client, ClientError
from receivers.server import Server
from tests.helpers import post, problem, request


@pytest.fixture
def runs_url(server):
    return f"{server.url}/_control/runs"


def test_a_new_run_shows_its_token_once(runs_url, server):
    reply = request("POST", runs_url, {"profile": "mb"})
    created = reply.json()
    assert reply.status == 201
    assert created["id"].startswith("gwr_") and created["task_id"] and created["token"]
    base = f"{server.url}/mb/runs/{created['id']}"
    assert created["callbacks"] == {
        name: f"{base}/{name}" for name in ("result", "failed", "platform_terminal")
    }
    assert (created["status"], created["turn"], created["closed_by"]) == ("running", "open", None)
    del created["token"]
    assert request("GET", reply.headers["Location"]).json() == created


def test_ids_and_tokens_can_be_chosen_and_an_id_is_used_once(client):
    run = client.create_run("mai", id="chosen-1", task_id="任务", token="my-token")
    assert (run.id, run.task_id, run.token) == ("chosen-1", "任务", "my-token")
    assert post(run).status == 200
    with pytest.raises(ClientError) as refusal:
        client.create_run("mb", id="chosen-1")
    assert (refusal.value.status, refusal.value.code) == (409, "run_exists")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"profile": "other"}, '"mai" or "mb"'),
        ({"taskid": "t"}, '"taskid" is not a known key'),
        ({"\ud83d": 1}, "not a known key"),
        ({"id": "a/b"}, "letters, digits"),
        ({"id": "a\n"}, "letters, digits"),
        ({"id": ".."}, "letters, digits"),
        ({"task_id": "a\0"}, "control characters"),
        ({"task_id": "\ud83d"}, "task_id"),
        ({"task_id": 10**30}, "task_id"),
        ({"token": "two words"}, "visible ASCII"),
        ({"reason_kinds": "one"}, "array"),
        ({"decoys": {"jobid": "j"}}, "jobid"),
        ({"decoys": {"\ud83d": "j"}}, "decoys"),
        ({"faults": [{}]}, "exactly one of"),
        ({"faults": [{"status": 503, "delay": 1}]}, "exactly one of"),
        ({"faults": [{"status": 200}]}, "faults[0].status"),
        ({"faults": [{"status": 307}]}, "location"),
        ({"faults": [{"status": 307, "location": "/a\r\nX: y"}]}, "location"),
        ({"faults": [{"delay": 61}]}, "60"),
        ({"faults": [{"delay": 1, "retry_after": 1}]}, "goes with"),
        ({"faults": [{"drop": "after", "callback": "delivery_update"}]}, '"result"'),
    ],
)
def test_a_wrong_field_is_422_and_named(runs_url, fields, words):
    reply = request("POST", runs_url, {"profile": "mb"} | fields)
    assert words in problem(reply, 422, "invalid_request")["detail"]


def test_every_wrong_field_is_listed(runs_url):
    errors = request("POST", runs_url, {"id": 1, "x": 2}).json()["errors"]
    assert [error["field"] for error in errors] == ["profile", "id", "x"]


@pytest.mark.parametrize(
    ("body", "status", "code"),
    [
        (b"{", 400, "malformed_json"),
        (b"[]", 422, "invalid_request"),
        (b" " * 70_000, 413, "body_too_large"),
    ],
    ids=["malformed", "array", "large"],
)
def test_a_wrong_control_body_is_refused(runs_url, body, status, code):
    problem(request("POST", runs_url, body), status, code)


@pytest.mark.parametrize(
    "query",
    [
        *("limit=0", "limit=x", "status=open", "profile=x", "older_than=nan", "older_than=1e300"),
        *("opne=true", "task_id=%00", "cursor=" + "9" * 30),
    ],
)
def test_a_wrong_filter_is_422(runs_url, query):
    problem(request("GET", f"{runs_url}?{query}"), 422, "invalid_request")


@pytest.mark.parametrize("run_id", ["nobody", "%00", "%ff"])
@pytest.mark.parametrize("call", ["GET ", "PATCH ", "DELETE ", "GET /events", "GET /wait"])
def test_an_unknown_run_is_404(runs_url, run_id, call):
    method, tail = call.split(" ")
    problem(request(method, f"{runs_url}/{run_id}{tail}", {}), 404, "unknown_run")


def test_a_task_id_is_locked_by_the_first_accepted_callback(new_run, client):
    run = new_run("mai")
    post(run, state="done")
    assert client.update_run(run.id, task_id="second").task_id == "second"
    post(run, "delivery_update", {})
    assert client.update_run(run.id, task_id="second").task_id == "second"
    for other in ("third", None):
        with pytest.raises(ClientError, match="409 task_id_locked"):
            client.update_run(run.id, task_id=other, faults=[{"status": 500}])
    assert client.get_run(run.id).faults == []


def test_an_unbound_run_can_still_be_bound_after_an_update(new_run, client):
    run = new_run("mai", task_id=None)
    post(run, "delivery_update", {})
    client.update_run(run.id, task_id="late")
    assert post(run, task_id="late").json()["effect"] == "closed"


def test_patching_one_decoy_keeps_the_others(run, client):
    client.update_run(run.id, decoys={"job_id": "job_mine"})
    assert "the job id" in post(run, task_id="job_mine").json()["detail"]
    assert "the parent task id" in post(run, task_id="task_parent").json()["detail"]


def test_deleting_a_run_takes_its_events_and_no_other(new_run, client):
    kept, gone = new_run(), new_run()
    post(kept), post(gone)
    client.delete_run(gone.id)
    problem(post(gone), 404, "unknown_run")
    assert client.events(new_run(id=gone.id).id) == []
    assert len(client.events(kept.id)) == 1


def test_runs_are_listed_newest_first_with_filters_and_pages(own_server):
    client = Client(own_server.url)
    a, b, c = (
        client.create_run(name, id=id) for name, id in zip(["mai", "mb", "mai"], "abc", strict=True)
    )
    post(a, "delivery_update"), post(b)

    def ids(**filters):
        return "".join(run.id for run in client.list_runs(**filters))

    assert (ids(), ids(profile="mai"), ids(status="partial")) == ("cba", "ca", "a")
    assert (ids(open=True), ids(open=False), ids(task_id=c.task_id)) == ("ca", "b", "c")
    assert (ids(older_than=0), ids(older_than=3600)) == ("cba", "")

    first = request("GET", f"{own_server.url}/_control/runs?profile=mai&limit=1").json()
    client.create_run("mai")
    second = request("GET", first["next"]).json()
    assert ([run["id"] for run in first["runs"] + second["runs"]], second["next"]) == (
        ["c", "a"],
        None,
    )


def test_events_are_paged_oldest_first(run, runs_url):
    for _ in range(3):
        post(run)
    first = request("GET", f"{runs_url}/{run.id}/events?limit=2").json()
    second = request("GET", first["next"]).json()
    assert [event["seq"] for event in first["events"] + second["events"]] == [1, 2, 3]
    assert (second["next"], second["events"][0]["user_agent"]) == (None, "tests/1")


def test_a_body_is_never_rendered_by_a_browser(run, runs_url):
    post(run, body=b"<script>alert(1)</script>", headers={"Content-Type": "text/html"})
    reply = request("GET", f"{runs_url}/{run.id}/events/1/body")
    assert reply.headers["Content-Type"] == "application/octet-stream"
    assert reply.headers["Content-Disposition"].startswith("attachment")
    assert reply.headers["X-Content-Type-Options"] == "nosniff"
    problem(request("GET", f"{runs_url}/{run.id}/events/{'9' * 30}/body"), 404, "unknown_event")


def test_unmatched_requests_are_bounded_and_leave_out_the_control_api(own_server):
    for number in range(205):
        request("POST", f"{own_server.url}/wrong/{number}")
    request("GET", f"{own_server.url}/_control/wrong")
    paths = [unmatched.path for unmatched in Client(own_server.url).unmatched()]
    assert paths == [f"/wrong/{number}" for number in range(204, 4, -1)]


def test_the_public_url_is_for_senders_and_paging_stays_reachable(database):
    with Server(database=database, public_url="https://receivers.example/base/") as server:
        client = Client(server.url)
        run, _ = client.create_run("mb", id="r"), client.create_run("mb")
        assert run.callbacks["failed"] == "https://receivers.example/base/mb/runs/r/failed"
        page = request("GET", f"{server.url}/_control/runs?limit=1").json()
        assert page["next"].startswith(server.url)


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *[(host, 200) for host in ("localhost", "LOCALHOST:1", "[::1]:80", "127.0.0.2:9")],
        *[(host, 403) for host in ("evil.example", "localhost.evil.example", "127.0.0.1.x", "")],
    ],
)
def test_without_an_admin_token_only_a_loopback_host_is_answered(runs_url, host, status):
    assert request("GET", runs_url, headers={"Host": host}).status == status


@pytest.mark.parametrize("kind", [None, "text/plain", "text/plain; x=application/json"])
def test_a_web_page_cannot_post_to_the_control_api(runs_url, kind):
    reply = request("POST", runs_url, {"profile": "mb"}, {"Content-Type": kind})
    problem(reply, 415, "unsupported_media_type")


def test_an_admin_token_guards_all_but_the_callbacks_and_healthz(database):
    with Server(database=database, admin_token="admin-secret") as server:
        run = Client(server.url, admin_token="admin-secret").create_run("mb")
        url = f"{server.url}/_control/runs"
        for wrong in (None, "Bearer Ké", f"Bearer {run.token}", "Basic !!", "Digest a=b"):
            problem(
                request("GET", url, headers={"Authorization": wrong}), 401, "admin_token_required"
            )
        basic = "Basic " + base64.b64encode(b"anyone:admin-secret").decode()
        assert (
            request("GET", url, headers={"Authorization": basic, "Host": "far.example"}).status
            == 200
        )
        assert request("GET", f"{server.url}/healthz").status == 200
        assert post(run, headers={"Authorization": "Bearer admin-secret"}).status == 401
        assert post(run).status == 200


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        ("?open=yes", None, "Use true or false."),
        ("?older_than=.5", None, "such as 0.5."),
        ("?status=open", None, '"running"'),
        ("", {"faults": [{"drop": "x"}]}, 'Use "after" or "before".'),
        ("", {"decoys": {"x": 1}}, 'Use "parent_task_id", "job_id" or "service_token".'),
        ("", {"decoys": {"job_id": ""}}, "Send 1 to 256 characters"),
        ("", {"id": "-x"}, "the first not . : or -"),
    ],
)
def test_a_refusal_says_what_is_allowed(runs_url, path, body, words):
    reply = request("POST" if body else "GET", runs_url + path, body and body | {"profile": "mb"})
    assert words in problem(reply, 422, "invalid_request")["detail"]


def test_a_delete_that_is_not_plainly_of_one_run_deletes_nothing(runs_url, client, run):
    problem(request("DELETE", f"{runs_url}/{run.id}?dry_run=true"), 422, "invalid_request")
    for run_id in (f"{run.id}/", "", ".."):
        with pytest.raises(ClientError, match="not a run id"):
            client.delete_run(run_id)
    assert client.get_run(run.id).status == "running"


def test_the_client_takes_any_mapping(client):
    run = client.create_run("mb", faults=[MappingProxyType({"status": 503})])
    assert run.faults[0].status == 503
