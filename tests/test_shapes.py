"""A config file can give the URL shapes and the replies of a real service."""

import html
import json
import re
import subprocess
from pathlib import Path

import pytest
from openapi_spec_validator import validate

from receivers import profiles
from receivers.client import Client
from receivers.control.curl import curl_line
from receivers.server import Server, SetupError
from receivers.testing import OMIT
from tests.helpers import RECEIVERS, cli, post, problem, request

SHAPES = Path(__file__).with_name("shapes.toml")
DECOYS = {"job_id": "job_7", "service_token": "svc-secret-token"}


@pytest.fixture(scope="module")
def client():
    with Server(config=SHAPES) as server:
        yield Client(server.url)


def send(run, callback, **options):
    return post(run, callback, run.samples[callback], **options)


def test_the_body_selects_the_callback_and_each_effect_has_its_reply(client):
    run = client.create_run("mai")
    assert run.callbacks["delivery_update"] == f"{client.url}/hooks/delivery?run={run.id}"
    names = ["delivery_update", "delivery_result", "platform_terminal"]
    replies = [send(run, name).json() for name in names]
    assert replies == [{"applied": True, "open": True}, {"applied": True}, {"applied": False}]
    assert [(event.callback, event.warnings) for event in client.events(run.id)] == [(name, []) for name in names]  # fmt: skip
    assert client.get_run(run.id).status == "done"


@pytest.mark.parametrize(("callback", "status"), [("result", "done"), ("failed", "failed"), ("platform_terminal", "failed")])  # fmt: skip
def test_one_url_with_no_run_id_serves_every_callback(client, callback, status):
    run, other = client.create_run("mb"), client.create_run("mb")
    assert send(run, callback).json()["warnings"] == []
    assert (client.get_run(run.id).status, client.get_run(run.id).closed_by) == (status, callback)
    assert client.events(other.id) == []


@pytest.mark.parametrize("body", [{}, {"callback_kind": "outcome"}, {"callback_kind": "outcome", "ok": 1}])  # fmt: skip
def test_a_body_that_matches_none_gets_the_choices_but_only_with_the_token(client, body):
    run = client.create_run("mb")
    detail = problem(post(run, "result", body), 422, "invalid_payload")["detail"]
    assert (
        "ok = true for result" in detail and '"platform_terminal" for platform_terminal' in detail
    )
    assert client.events(run.id)[0].callback == "result or failed or platform_terminal"
    assert post(run, "result", body, headers={"Authorization": "Bearer no"}).status == 401
    assert client.get_run(run.id).status == "running"


@pytest.mark.parametrize("profile", ["mai", "mb"])
def test_the_red_lines_hold_with_no_run_id_in_the_url(client, profile):
    run, other = (client.create_run(profile, decoys=DECOYS) for _ in range(2))
    for wrong, status in [
        ({"headers": {"Authorization": None}}, 401),
        ({"headers": {"Authorization": "Bearer svc-secret-token"}}, 401),
        ({"headers": {"Authorization": f"Bearer {other.token}"}}, 401),
        ({"state": "done"}, 422),
        ({"terminal_reason_kind": "agent_failed"}, 422),
        ({"task_id": "job_7"}, 409),
        ({"task_id": other.task_id}, 409),
        ({"task_id": other.task_id, "caller_run_id": OMIT}, 409),
        ({"body": b"{"}, 400),
    ]:
        assert post(run, **wrong).status == status, wrong
        assert client.events(run.id)[-1].http_status == status
    assert (client.get_run(run.id).status, client.events(other.id)) == ("running", [])
    assert post(run, caller_run_id=other.id).status == 200
    assert [client.get_run(each.id).status for each in (run, other)] == ["failed", "running"]


def test_a_request_that_names_no_run_is_refused_and_listed(client):
    run = client.create_run("mb")
    problem(send(run, "result", headers={"Authorization": "Bearer no"}), 401, "invalid_token")
    assert (client.unmatched()[0].path, client.unmatched()[0].http_status) == ("/mb/hook", 401)


def test_runs_that_share_a_token_are_told_apart_by_the_body_or_not_at_all(client):
    first, _, third = (client.create_run("mb", token="one-for-all") for _ in range(3))
    assert "Several runs" in problem(send(first, "result"), 404, "unknown_run")["detail"]
    assert post(third, caller_run_id=OMIT).json()["effect"] == "closed"
    assert [client.get_run(each.id).status for each in (first, third)] == ["running", "failed"]


@pytest.mark.parametrize("query", ["", "?run=", "?id={id}", "?run={id}&run=other", "?run=other"])
def test_a_lost_query_is_404_and_shows_on_its_run(client, query):
    run = client.create_run("mai")
    url = f"{client.url}/hooks/delivery{query.format(id=run.id)}"
    problem(send(run, "delivery_result", url=url), 404, "unknown_run")
    latest = client.unmatched()[0]
    assert latest.run_id == run.id and run.callbacks["delivery_result"] in latest.detail


def test_the_pages_show_the_fields_that_select_a_callback(client):
    run = client.create_run("mb")
    send(run, "failed", url=f"{client.url}/mb/hooks")
    assert '"outcome" and "ok" set to false in its body' in client.unmatched()[0].detail
    text = html.unescape(request("GET", f"{client.url}/runs/{run.id}").data.decode())
    shown = re.findall(r'id="match-(\w+)".*?<code>(.*?)</code>', text)
    assert {name: json.loads(fields) for name, fields in shown} == run.match


def test_a_notice_at_a_results_former_path_is_sent_to_the_notices_path(client):
    run = client.create_run("mai")
    reply = post(run, url=f"{client.url}/mai/runs/{run.id}/delivery_result")
    assert "to /hooks/tobatsu." in problem(reply, 404, "unknown_callback")["detail"]


def test_a_fixed_parameter_or_a_match_tells_callbacks_and_profiles_apart(tmp_path):
    (config := tmp_path / "c.toml").write_text("""
        profiles.mb.callbacks.result.path = "/h?do=ok&id=r-{run}"
        profiles.mb.callbacks.failed = { path = "/h?do=fail&id=r-{run}", match = { to = "mb" } }
        profiles.mai.callbacks.failed = { path = "/h?do=fail&id=r-{run}", match = { to = "mai" } }
    """)
    with Server(config=config) as server:
        client = Client(server.url)
        for profile, callback in [("mb", "result"), ("mb", "failed"), ("mai", "failed")]:
            run = client.create_run(profile, id=f"{profile}:{callback}")
            if callback == "failed":
                problem(post(run, callback, {}), 422, "invalid_payload")
            assert send(run, callback, url=run.callbacks[callback] + "&extra=1").status == 200
            assert client.get_run(run.id).closed_by == callback


@pytest.mark.parametrize("task_id", ["task_1", None])
@pytest.mark.parametrize("profile", ["mai", "mb"])
def test_the_curl_line_follows_the_file(client, profile, task_id):
    run = client.create_run(profile, task_id=task_id)
    subprocess.run(f"{curl_line(run)} --noproxy '*'", shell=True, check=True, capture_output=True)
    assert client.get_run(run.id).status == "failed"


def test_openapi_follows_the_file(client):
    document = request("GET", f"{client.url}/openapi.json").json()
    validate(document)
    shared = document["paths"]["/hooks/delivery"]["post"]
    assert [(each["name"], each["in"], each["required"]) for each in shared["parameters"]] == [("run", "query", True)]  # fmt: skip
    assert '"const": "update"' in json.dumps(shared) and '"const": "result"' in json.dumps(shared)


def test_every_example_of_the_spec_follows_the_file():
    spec = cli("spec", "--config", SHAPES).stdout
    requests = re.findall(r"```http\nPOST (\S+) .*?\n\n(.*?)```", spec, re.DOTALL)
    notices = [json.loads(body) for path, body in requests if path == "/hooks/tobatsu"]
    assert len(notices) > 10 and all(notice["tenant"] == "blue" for notice in notices)
    types = {json.loads(body)["type"] for path, body in requests if path == "/hooks/delivery?run=gwr_1"}  # fmt: skip
    assert types == {"update", "result", "tobatsu.platform_terminal"}  # The last one is refused.
    assert '"code": "unknown_run"' not in spec and '"code": "unknown_callback"' not in spec
    assert '"code": "notice_on_business_route"' in spec
    assert "| `paths` | Every other path is our choice. | assumed |" in spec  # Mai's `failed`
    assert "What is the path" in spec.partition("Questions for MB")[0]
    assert "What is the path" not in spec.partition("Questions for MB")[2]


def test_both_checks_follow_the_file(client):
    both = ("--config", SHAPES, "--strict", "--profile", "mai", "--profile", "mb")
    done = cli(
        "check-receiver",
        "--url",
        client.url,
        "--settle",
        "0.2",
        *both,
        *(
            f"--only={name}"
            for name in (
                "result",
                "failed",
                "late-after-updates",
                "red-line-t*",
                "other-runs",
                "not-an-object",
            )
        ),
    )
    assert done.returncode == 0, done.stdout
    cases = ("--only", "updates-then-failure", "--only", "result-then-failure", "--settle", "0")
    done = cli("check-sender", *both, *cases, "--", *RECEIVERS, "reference-sender")
    assert done.returncode == 0 and "3 passed" in done.stdout, done.stdout


def test_a_notice_without_its_match_fields_is_lost_and_its_body_is_blamed(tmp_path):
    (config := tmp_path / "c.toml").write_text(
        "profiles.mb.callbacks.platform_terminal.match = { by = 'platform' }"
    )
    done = cli("check-sender", "--config", config, "--only", "mb/63e5", "--settle", "0", "--", *RECEIVERS, "reference-sender")  # fmt: skip
    assert (
        done.returncode == 1
        and "Broken: payload" in done.stdout
        and "`match` fields" in done.stdout
    )


MAI = "[profiles.mai.callbacks]\n"
BOTH = (
    MAI
    + "delivery_update = {{ path = '/h', match = {} }}\ndelivery_result = {{ path = '/h/?run={{run}}', match = {} }}"
)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (BOTH.format("{ a = 1 }", "{ a = 1 }"), "one request could match both"),
        (BOTH.format("{ a = 1 }", "{ b = 2 }"), "one request could match both"),
        (BOTH.format("{ a = 1 }", "{ a = 1, b = 2 }"), "delivery_result.match: "),
        (BOTH.format("{ a = 1 }", "{}"), "delivery_result.path: "),
        (MAI + "failed.match = { a = [1] }", "failed.match.a: it must be a string"),
        (MAI + "failed.match = { task_id = 't' }", "differs from run to run"),
        (MAI + "failed = { match = { a = 1 }, body = { a = true } }", "another value, true"),
        (MAI + "platform_terminal.match = { type = 'end' }", "tobatsu.platform_terminal"),
        (MAI + "platform_terminal.match = { state = 'failed' }", "differs from notice to notice"),
        (MAI + "failed.path = '/h?{run}'", "needs a query such as"),
        (MAI + "failed.path = '/h?a=1&a={run}'", "with each name once"),
        (MAI + "failed.path = '/h?a={run}#b'", 'holds "#"'),
        (MAI + "failed.path = '/h/{run}?a={run}'", "only once"),
        (MAI + "failed.path = '/h/{id}'", 'holds "{"'),
        ("profiles.mb.replies.rejected = {}", "replies.rejected: this key is unknown"),
        ("profiles.mb = { accepted_status = 204, replies.closed = {} }", "replies: a 204 reply has no body"),
    ],
)  # fmt: skip
def test_a_mistake_names_its_key(tmp_path, text, words):
    (config := tmp_path / "c.toml").write_text(text)
    with pytest.raises(SetupError) as raised:
        profiles.load(config)
    assert words in str(raised.value)
