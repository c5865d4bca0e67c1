import secrets
from contextlib import contextmanager

import pytest
from flask import Flask, request

from receivers.conformance.receiver import check as receiver_check
from receivers.hosting.listener import Listener
from receivers.server import Server
from tests.helpers import PROFILES, cli, free_port


@contextmanager
def foreign(flaw=None):
    """Someone else's receiver: other paths, no reply bodies, and only two control calls."""
    app, runs = Flask(__name__), {}

    @app.post("/_control/runs")
    def create():
        number = len(runs)
        runs[number] = {"status": "open", "token": secrets.token_hex(), "task_id": f"T-{number}"}
        names = ("delivery_update", "delivery_result", "result", "failed", "platform_terminal")
        return runs[number] | {"id": number, "callbacks": {n: f"/hook/{n}/{number}" for n in names}}

    @app.get("/_control/runs/<int:number>")
    def read(number):
        return {"status": runs[number]["status"]}

    @app.post("/hook/<name>/<int:number>")
    def hook(name, number):
        run, body = runs[number], request.json
        if flaw == "closed-first" and run["status"] != "open":
            return ""
        if flaw == "needs-diagnostics" and "state" in body and "terminal_actor" not in body:
            return "", 422
        lax = flaw == "any-runs-token" or (flaw == "lax-business" and name != "platform_terminal")
        owners = runs.values() if lax else [run]
        if request.headers.get("Authorization") not in [f"Bearer {o['token']}" for o in owners]:
            return "", 403 if flaw == "403" else 401
        if name == "platform_terminal":
            if body["state"] not in ("failed", "cancelled") and flaw != "any-state":
                return "", 422
            if body["terminal_reason_kind"] == "agent_failed" and flaw != "any-kind":
                return "", 422
            if (body["task_id"].upper() if flaw == "any-case" else body["task_id"]) != run[
                "task_id"
            ]:
                return "", 409
            if flaw == "update-suppresses" and run.get("updated"):
                return ""
        if name == "delivery_update":
            run["updated"] = True
        elif run["status"] == "open" or flaw == "last-wins":
            run["status"] = "done" if "result" in name else "failed"
        elif flaw == "late-conflicts":
            return "", 409
        return "", 204 if flaw == "204" else 200

    listener = Listener("127.0.0.1", 0)
    listener.serve(app, threads=2, max_body=10_000)
    try:
        yield listener.url
    finally:
        listener.stop()


def check(url, profile, *arguments):
    return cli("check-receiver", "--url", url, "--profile", profile, *arguments)


@pytest.mark.parametrize(("profile", "count"), [("mai", 15), ("mb", 12)])
def test_our_receivers_and_a_correct_foreign_one_pass(server, profile, count):
    with foreign() as url:
        for done in (check(server.url, profile, "--strict"), check(url, profile, "--strict")):
            assert done.returncode == 0 and f"{count} passed in" in done.stdout, done.stdout


@pytest.mark.parametrize("profile", PROFILES.values(), ids=PROFILES)
def test_the_scenarios_cover_every_state_rule_and_red_line(profile):
    scenarios = receiver_check.load(profile.scenarios, profile.callbacks, profile.clauses())
    covered = {step.rule for scenario in scenarios.values() for step in scenario.steps}
    assert covered == set(profile.clauses())


@pytest.mark.parametrize(
    ("flaw", "profile", "code", "complaint"),
    [
        ("update-suppresses", "mai", 1, "Broken: mai-platform (agreed)"),
        ("last-wins", "mai", 1, "Broken: mai-late (agreed)"),
        ("late-conflicts", "mb", 1, "Broken: mb-late (agreed)"),
        ("any-runs-token", "mb", 1, "Broken: token (agreed)"),
        ("lax-business", "mb", 1, "Broken: token (agreed)"),
        ("needs-diagnostics", "mai", 1, "Broken: mai-platform (agreed)"),
        ("closed-first", "mb", 0, "Warning: closed-runs-too (assumed)"),
        ("403", "mb", 1, "Broken: token (agreed)"),
        ("any-state", "mb", 1, "Broken: state (agreed)"),
        ("any-kind", "mb", 1, "Broken: reason-kind (agreed)"),
        ("any-case", "mb", 1, "Broken: task-id (agreed)"),
        ("any-kind", "mai", 0, "Warning: reason-kind (assumed)"),
        ("204", "mb", 0, "Warning: accepted-200 (assumed)"),
    ],
)
def test_a_broken_receiver_is_caught_under_its_rule(flaw, profile, code, complaint):
    with foreign(flaw) as url:
        done = check(url, profile)
    lines = [line.strip() for line in done.stdout.splitlines()]
    complaints = {line.split(". ")[0] for line in lines if line.startswith(("Broken:", "Warning:"))}
    assert (done.returncode, complaints) == (code, {complaint})


def test_a_receiver_that_cannot_be_driven_is_a_harness_error(database):
    assert check(f"http://127.0.0.1:{free_port()}", "mb").returncode == 2
    with Server(database=database, admin_token="admin-secret") as server:
        assert "admin_token_required" in check(server.url, "mb").stdout
        assert check(server.url, "mb", "--admin-token", "admin-secret").returncode == 0


def test_a_mistake_in_a_receiver_scenario_is_named(server, tmp_path):
    text = (PROFILES["mai"].scenarios / "result.toml").read_text()
    (tmp_path / "mine.toml").write_text(text)
    done = check(server.url, "mb", "--scenarios", tmp_path)
    assert (
        done.returncode == 2 and "mine.toml" in done.stderr and "steps[0].callback" in done.stderr
    )
