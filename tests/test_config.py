"""A config file changes the wire for every part of the product, and never what closes a run."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from openapi_spec_validator import validate

from receivers import profiles
from receivers.client import Client
from receivers.control.curl import curl_line
from receivers.server import Server, SetupError
from tests.helpers import RECEIVERS, RunFactory, cli, post, problem, request, serving

CONFIG = Path(__file__).with_name("config.toml")


@pytest.fixture(scope="module")
def fitted():
    with Server(config=CONFIG) as server:
        yield Client(server.url)


@pytest.fixture
def mb(fitted):
    return fitted.create_run(**RunFactory(profile="mb"))


def saved(tmp_path, text):
    (tmp_path / "receivers.toml").write_text(text)
    return tmp_path / "receivers.toml"


def test_a_run_hands_out_the_configured_path_and_its_roles(fitted, mb):
    assert mb.callbacks["platform_terminal"] == f"{fitted.url}/v2/hooks/{mb.id}/tobatsu/end"
    assert mb.callbacks["failed"] == f"{fitted.url}/mb/runs/{mb.id}/failed"
    assert mb.roles == {"result": "result", "failed": "failed", "platform_terminal": "notice"}


def test_a_204_has_no_body_and_the_journal_says_204(fitted, mb):
    for _ in ("first", "late"):
        reply = post(mb)
        assert (reply.status, reply.data, reply.headers.get("Content-Type")) == (204, b"", None)
    events = [(event.http_status, event.effect) for event in fitted.events(mb.id)]
    assert events == [(204, "closed"), (204, "event_only")]


@pytest.mark.parametrize(
    ("wrong", "status", "code"),
    [
        ({"headers": {"Authorization": "Bearer svc-secret-token"}}, 401, "invalid_token"),
        ({"state": "done"}, 422, "invalid_state"),
        ({"terminal_reason_kind": "agent_failed"}, 422, "unknown_reason_kind"),
        ({"task_id": "job_7"}, 409, "task_id_mismatch"),
    ],
)
def test_the_red_lines_hold_on_a_configured_path(fitted, mb, wrong, status, code):
    problem(post(mb, **wrong), status, code)
    assert fitted.get_run(mb.id).status == "running"


def test_the_default_path_of_a_moved_callback_names_the_new_one(fitted, mb):
    reply = post(mb, url=f"{fitted.url}/mb/runs/{mb.id}/platform_terminal")
    assert f"/v2/hooks/{mb.id}/tobatsu/end" in problem(reply, 404, "unknown_callback")["detail"]
    assert fitted.get_run(mb.id).status == "running"


def test_a_configured_path_takes_only_its_own_profiles_runs(fitted):
    run = fitted.create_run("mai")
    problem(post(run, url=f"{fitted.url}/v2/hooks/{run.id}/tobatsu/end"), 404, "unknown_run")


def test_a_reason_kind_is_added_for_its_profile_only(fitted, mb):
    assert post(mb, terminal_reason_kind="lease_expired").status == 204
    assert "lease_expired" in mb.reason_kinds
    mai = fitted.create_run("mai")
    problem(post(mai, terminal_reason_kind="lease_expired"), 422, "unknown_reason_kind")


@pytest.mark.parametrize("body", [{"text": "x"}, {"output": None}])
def test_a_required_field_is_enforced(fitted, mb, body):
    assert (
        problem(post(mb, "result", body), 422, "invalid_payload")["errors"][0]["field"] == "output"
    )
    assert post(mb, "result", mb.samples["result"]).status == 204
    read = request("GET", f"{fitted.url}/_control/runs/{mb.id}").json()
    assert (read["result"], read["closings"], read["events"]) == ({"output": "x"}, 1, 2)


def test_a_third_profile_has_the_rules_of_its_model_and_its_own_reply(fitted):
    run = fitted.create_run("zeta")
    assert post(run, "delivery_update").json() == {"ok": True}
    assert fitted.get_run(run.id).status == "partial"
    assert post(run).json() == {"ok": True}
    assert [event.rule for event in fitted.events(run.id)] == ["mai-update", "mai-platform"]


@pytest.mark.parametrize("task_id", ["task_1", None])
def test_the_curl_line_sends_what_the_config_requires(tmp_path, task_id):
    text = """
        [profiles.mb.callbacks]
        failed = { requires = ["why"], body = { at = 2026-05-29T10:00:00Z } }
        platform_terminal = { requires = ["tenant"], body = { tenant = "a" } }
    """
    with Server(config=saved(tmp_path, text)) as server:
        client = Client(server.url)
        run = client.create_run("mb", task_id=task_id)
        subprocess.run(f"{curl_line(run)} --noproxy '*'", shell=True, check=True)
        assert client.get_run(run.id).status == "failed"


@pytest.mark.parametrize(
    "path", ["/hooks/{run}/", "/hooks/run-{run}.json", "/v1/{run}:end", "/mb/runs/{run}/end"]
)
def test_paths_of_other_shapes_are_served_as_written(tmp_path, path):
    config = saved(tmp_path, f'[profiles.mb.callbacks.platform_terminal]\npath = "{path}"')
    with Server(config=config) as server:
        run = Client(server.url).create_run("mb", id="a.b:c")
        assert run.callbacks["platform_terminal"] == server.url + path.replace("{run}", run.id)
        reply = post(run).json()
        assert (reply["effect"], reply["warnings"]) == ("closed", [])


def test_openapi_follows_the_file(fitted):
    document = request("GET", f"{fitted.url}/openapi.json").json()
    validate(document)
    paths = document["paths"]
    assert "/mb/runs/{id}/platform_terminal" not in paths and "/zeta/runs/{id}/failed" in paths
    replies = paths["/v2/hooks/{id}/tobatsu/end"]["post"]["responses"]
    assert "200" not in replies and "content" not in replies["204"]
    assert '"required": ["output"]' in json.dumps(paths["/mb/runs/{id}/result"])


def test_each_server_has_the_spec_of_its_own_config(fitted, server):
    for text in (
        request("GET", f"{fitted.url}/spec").data.decode(),
        cli("spec", "--config", CONFIG).stdout,
    ):
        assert "Zeta" in text and "/v2/hooks/gwr_1/tobatsu/end" in text and "204" in text
    assert "Zeta" not in request("GET", f"{server.url}/spec").data.decode()


def test_check_sender_follows_the_file():
    chosen = ("--only", "63e5", "--only", "result-then-failure", "--only", "updates-then-failure")
    check = ("check-sender", "--config", CONFIG, "--profile", "zeta", "--settle", "0", *chosen)
    done = cli(*check, "--profile", "mb", "--strict", "--", *RECEIVERS, "reference-sender")
    assert done.returncode == 0 and "5 passed" in done.stdout
    legacy = cli(*check, "--", *RECEIVERS, "reference-sender", "--legacy")
    assert legacy.returncode == 1 and "FAIL  zeta/63e5" in legacy.stdout
    assert f"--config {CONFIG}" in legacy.stdout


def test_check_receiver_follows_the_file(fitted):
    check = ("check-receiver", "--url", fitted.url, "--profile", "zeta", "--profile", "mb")
    check += ("--settle", "0.2", *(f"--only={name}" for name in ("result", "late-after-platform", "update-*", "red-line-[rs]*", "*kinds")))  # fmt: skip
    done = cli(*check, "--strict", env={"RECEIVERS_CONFIG": str(CONFIG)})
    assert done.returncode == 0, done.stdout
    assert "PASS  zeta/" in done.stdout and "PASS  mb/" in done.stdout


def test_the_runs_of_a_profile_that_is_gone_stay_readable(database):
    with serving("--database", database, env={"RECEIVERS_CONFIG": str(CONFIG)}) as first:
        closed, still_open = first.client.create_run("zeta"), first.client.create_run("zeta")
        post(closed, "delivery_result")
    with Server(database=database) as server:
        client = Client(server.url)
        assert [run.id for run in client.list_runs(profile="zeta")] == [still_open.id, closed.id]
        run = client.get_run(closed.id)
        assert (run.status, run.callbacks, len(client.events(run.id))) == ("done", {}, 1)
        for path in ("/", "/?profile=zeta", f"/runs/{closed.id}", f"/runs/{still_open.id}"):
            assert request("GET", server.url + path).status == 200
        reply = post(still_open, url=f"{server.url}/zeta/runs/{still_open.id}/platform_terminal")
        assert "--config" in problem(reply, 404, "unknown_run")["detail"]
        patch = request("PATCH", f"{server.url}/_control/runs/{run.id}", {"faults": []})
        problem(patch, 422, "invalid_request")


RESULT = "[profiles.mb.callbacks.result]\n"
PATH = "profiles.mb.callbacks.result.path: "


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[profile.mb]", 'profile: this key is unknown. Use "profiles"'),
        ("[profiles.mb]\nrules = []", "profiles.mb.rules: this key is unknown"),
        (RESULT + "role = 'notice'", "profiles.mb.callbacks.result.role: this key is unknown"),
        ("[profiles.mb.callbacks.delivery_update]", "callbacks.delivery_update: mb has no such callback"),
        ("profiles.mb = 1", "profiles.mb: this must be a table"),
        ("[profiles.zeta]", "profiles.zeta.like: it is missing"),
        ("[profiles.zeta]\nlike = 'may'", 'profiles.zeta.like: "may" is not a built-in profile'),
        ("[profiles.mb]\nlike = 'mai'", "profiles.mb.like: mb has its own rules"),
        ("[profiles.'a/b']\nlike = 'mai'", "profiles.a/b: a profile's name"),
        ("[profiles.spec]\nlike = 'mai'", "profiles.spec: /spec is one of"),
        (RESULT + "path = '/a/{run}/{run}'", PATH + '"/a/{run}/{run}" may hold {run} only once'),
        (RESULT + "path = 'https://mb/{run}'", "must start with a slash"),
        (RESULT + "path = '/a/<x>/{run}'", 'holds "<"'),
        (RESULT + "path = '/a/../{run}'", "only dots"),
        (RESULT + "path = '/{run}/end'", "Put a fixed segment before"),
        (RESULT + "path = '/_control/{run}'", PATH + '"/_control/{run}" is under /_control'),
        (RESULT + "path = '/mai/runs/{run}/failed/'", PATH + '"/mai/runs/{run}/failed/" is also the path of profiles.mai.callbacks.failed'),
        (RESULT + "path = '/a/{run}'\n[profiles.mb.callbacks.failed]\npath = '/a/{run}'", "callbacks.failed.path: "),
        (RESULT + "body = { a = nan }", "result.body: it cannot be sent as JSON"),
        (RESULT + "requires = 'output'", "result.requires: Expected `array`, got `str`"),
        ("[profiles.mb.callbacks.platform_terminal]\nbody = { state = 'done' }", "body.state: the contract decides"),
        ("[profiles.mb]\naccepted_status = 302", "profiles.mb.accepted_status: Expected `int` <= 299"),
        ("[profiles.mb]\naccepted_status = 204\naccepted_body = {}", "accepted_body: a 204 reply has no body"),
        ("[profiles.mb]\nstatuses = { over = 'closed' }", "profiles.mb.statuses.over: "),
        ("[profiles.mb]\nstatuses = { partial = 'done' }", "statuses.partial: this status is open"),
        ("[profiles.mb", "line 1"),
        ('[profiles.mb]\n"\\u001b[2J" = 1', r"profiles.mb.\u001b[2J: this key is unknown"),
    ],
)  # fmt: skip
def test_a_mistake_names_the_file_and_the_key(tmp_path, text, words):
    with pytest.raises(SetupError) as raised:
        Server(config=saved(tmp_path, text + "\n"))
    assert "receivers.toml: " in str(raised.value) and words in str(raised.value)


def test_no_path_can_be_configured_under_any_route_of_ours(tmp_path, database):
    from receivers.standin.app import create_app, create_service
    from receivers.standin.settings import Settings

    service = create_service(Settings(database), profiles.load())
    rules = create_app(service, print).url_map.iter_rules()
    service.store.close()
    ours = {rule.rule.split("/")[1] for rule in rules if not rule.endpoint.startswith("callbacks.")}
    assert "_control" in ours
    for segment in ours - {""}:
        with pytest.raises(SetupError, match="own routes"):
            profiles.load(saved(tmp_path, RESULT + f"path = '/{segment}/{{run}}/x'"))


@pytest.mark.parametrize(
    "command",
    [
        [*RECEIVERS, "serve", "--port", "0"],
        [*RECEIVERS, "spec"],
        [*RECEIVERS, "check-sender", "--", "touch", "started"],
        [*RECEIVERS, "check-receiver", "--profile", "mb", "--url", "http://127.0.0.1:1"],
        [sys.executable, "-c", "import receivers.wsgi"],
    ],
    ids=lambda command: command[3 if len(command) > 3 else 2],
)
def test_a_mistake_exits_2_before_anything_starts(tmp_path, command, monkeypatch):
    monkeypatch.setenv("RECEIVERS_CONFIG", str(saved(tmp_path, "[profiles.zeta]")))
    monkeypatch.setenv("RECEIVERS_ADMIN_TOKEN", "admin")
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (2, "") and "profiles.zeta.like" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["receivers.toml"]


def test_a_file_as_windows_saves_it_reads_like_a_clean_one(tmp_path):
    path = tmp_path / "windows.toml"
    path.write_bytes(b"\xef\xbb\xbf" + CONFIG.read_bytes().replace(b"\n", b"\r\n"))
    assert profiles.load(path) == profiles.load(CONFIG) != profiles.load()
