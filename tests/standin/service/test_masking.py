"""Tokens are hidden wherever we can tell them, and other text is left as it was sent."""

import hashlib
import json
import subprocess

import pytest
from sqlalchemy import select, text

from receivers.client import Client
from receivers.server import Server
from receivers.standin.store.database import open_database
from receivers.standin.store.tables import events, metadata
from receivers.support import minted
from tests.helpers import post, problem, request, serving


def test_no_token_is_echoed_stored_or_logged(database):
    with serving("--database", database, stderr=subprocess.PIPE) as server:
        minted = server.client.create_run("mb", decoys={"service_token": "svc-secret"})
        chosen = server.client.create_run("mb", token="chosen-secret")
        said = [post(minted, headers={"Authorization": "Bearer svc-secret"}).data]
        said.append(post(minted, task_id="svc-secret").data)
        for run in (minted, chosen):
            url = run.callbacks["failed"]
            said += [
                post(run, url=f"{url}/{run.token}?token={run.token}").data,
                post(run, url=url.replace(run.id, run.token)).data,
                post(run, url=url.replace("failed", run.token)).data,
                post(run, headers={"Authorization": run.token}).data,
                post(run, task_id=run.token).data,
                post(run, terminal_summary=run.token, headers={"User-Agent": run.token}).data,
            ]
        server.terminate()
        said.append(server.stderr.read())
    with open_database(database).engine.connect() as connection:
        for table in metadata.tables.values():
            names = ", ".join(column.name for column in table.c)
            said.append(connection.execute(text(f"SELECT {names} FROM {table.name}")).all())
    everything = "".join(
        str(tuple(map(tuple, each)) if isinstance(each, list) else each) for each in said
    )
    assert "<token>" in everything
    for token in (minted.token, "chosen-secret", "svc-secret"):
        assert token not in everything


CURL = "curl -H 'Authorization: Bearer {}' failed.\n{}. token={}&a=1"


@pytest.mark.parametrize("token", [None, "a-chosen+token/1="])
@pytest.mark.parametrize("callback", ["result", "platform_terminal", "refused", "malformed", "faulted"])  # fmt: skip
def test_a_token_in_any_body_is_masked_before_it_is_stored(
    new_run, client, server, token, callback
):
    run, other = new_run(token=token, faults=[{"status": 503}] * (callback == "faulted")), new_run()
    secrets = (run.token, "svc-secret-token", other.token)
    route = "result" if callback == "result" else "platform_terminal"

    def body(*tokens):
        fields = run.samples[route] | {"terminal_summary": CURL.format(*tokens)}
        text = json.dumps(fields | ({"state": "done"} if callback == "refused" else {}))
        return text[: -1 if callback == "malformed" else None].encode()

    post(run, route, body(*secrets))
    [event] = client.events(run.id)
    assert "token_in_body" in [warning.code for warning in event.warnings]
    stored = client.event_body(run.id, 1)
    assert (stored, event.body_size) == (body(*["<token>"] * 3), len(stored))
    for path in (f"/runs/{run.id}", f"/_control/runs/{run.id}"):
        shown = request("GET", server.url + path).data.decode()
        assert not [secret for secret in secrets if secret in shown]


@pytest.mark.parametrize("padding", [0, 4050, 65_490, 600_000], ids="at {}".format)
def test_a_body_of_an_earlier_release_stays_whole_and_is_shown_masked(
    own_server, database, padding
):
    client = Client(own_server.url)
    run = client.create_run("mb", token="chosen/secret-of-some-length")
    post(run, "result")
    old = json.dumps({"log": f"{'x' * padding} Bearer {run.token} {'y' * padding}"}).encode()
    with open_database(database).engine.begin() as connection:
        connection.execute(events.update().values(body=old, body_size=len(old)))
    assert client.event_body(run.id, 1) == old.replace(run.token.encode(), b"<token>")
    for path in (f"/runs/{run.id}", f"/_control/runs/{run.id}"):
        assert b"chosen" not in request("GET", own_server.url + path).data
    with open_database(database).engine.connect() as connection:
        assert connection.scalar(select(events.c.body)) == old


def test_a_token_deep_in_a_diagnostic_or_in_an_encoding_is_masked(client, run):
    assert run.token.encode() not in post(run, headers={"Content-Encoding": run.token}).data
    post(run, terminal_summary={"sent": [f"Bearer {run.token}", 1], run.token: None})
    summary = client.get_run(run.id).diagnostics["terminal_summary"]
    assert summary == {"sent": ["Bearer <token>", 1], "<token>": None}


@pytest.mark.parametrize(
    ("token", "sent", "stored"),
    [
        ("platform", "platform.reaped", None),
        ("platform", "platform", None),
        ("platform", "The platform lost the worker.", None),
        ("agent", "agent", None),
        ("test-run", "latest-run and test-run-2", None),
        ("12345678", "job 9912345678", None),
        ("platform", "platform: 401 for bearer platform.", "platform: 401 for bearer <token>."),
        ("abc", "Authorization: Bearer abc", "Authorization: Bearer <token>"),
        ("test-run", "令牌test-run, token=test-run.", "令牌<token>, token=<token>."),
        ("sixteen+letters.", "%20sixteen+letters.x", "%20<token>x"),
    ],
)
def test_a_chosen_token_is_masked_without_changing_other_text(new_run, client, token, sent, stored):
    run = new_run(token=token)
    post(run, terminal_event_type=sent, terminal_summary={sent: [sent]})
    diagnostics, stored = client.get_run(run.id).diagnostics, stored or sent
    assert diagnostics["terminal_event_type"] == stored
    assert diagnostics["terminal_summary"] == {stored: [stored]}


@pytest.mark.parametrize("wrap", ["\n", "\r\n", "\n    ", "\\\n\t", "\n  | ", r"\n"])
def test_any_minted_token_is_masked_wherever_a_log_has_wrapped_it(wrap):
    token = minted.mint()
    for pieces in [*([token[:n], token[n:]] for n in range(1, 36)), [token[:9], token[9:20], token[20:]]]:  # fmt: skip
        log = f"sent {wrap.join(pieces)} twice"
        assert minted.redact(log) == "sent <token> twice"
        assert minted.Mask().in_body(json.dumps(log).encode()) == b'"sent <token> twice"'


@pytest.mark.parametrize("after", ["...", "…", " was refused", "", "\n" + "A" * 29])
def test_any_minted_token_is_masked_wherever_a_log_has_cut_it(after):
    token = minted.mint()
    for length in range(8, 37):
        assert minted.redact(f"Bearer {token[:length]}{after}") == f"Bearer <token>{after}"


@pytest.mark.parametrize("token", [None, "cbt_Kq-3vXw9ZtR_b7LmN2pYc5HdE8sUaJ4f"], ids=["new", "of 0.1"])  # fmt: skip
def test_a_runs_own_token_is_masked_by_its_pieces(new_run, client, token):
    run = new_run(token=token)
    log = "12:00 {}\n12:01 {} ends in ...{}"
    post(run, terminal_summary=log.format(run.token[:17], run.token[17:], run.token[-11:]))
    masked = log.format(*["<token>"] * 3)
    assert client.get_run(run.id).diagnostics["terminal_summary"] == masked
    assert json.loads(client.event_body(run.id, 1))["terminal_summary"] == masked


def test_names_that_only_start_like_a_token_are_kept(client, run):
    names = """cbt_session_notes_for_week_twelve_final.pdf cbt_session_notes_for_week_twelve_12.pdf
        cbt_Session_Notes_2026-W12_v2_FINAL1.pdf cbt_SessionNotesForWeekTwelveFinalDraft cbt_1
        cbt_550e8400-e29b-41d4-a716-446655440000.json cbt_2026Q1 cbt_worksheet
        and_the_next_line_of_it"""
    assert post(run, terminal_summary=names).json()["warnings"] == []
    assert client.get_run(run.id).diagnostics["terminal_summary"] == names


def test_a_callbacks_token_is_hashed_once(run, monkeypatch):
    hashed, sha256 = [], hashlib.sha256
    monkeypatch.setattr(hashlib, "sha256", lambda data: hashed.append(data) or sha256(data))
    assert post(run).status == 200
    assert hashed.count(run.token.encode()) == 1


def test_a_token_that_is_a_word_leaves_the_log_readable(database):
    lines = []
    with Server(database=database, log=lines.append) as server:
        run = Client(server.url).create_run("mb", id="r1", token="platform")
        post(run)
    assert lines[0].startswith("mb r1 platform_terminal: 200")


def test_an_error_of_the_control_api_echoes_no_token(database):
    admin, chosen, minted = "admin-secret", "chosen-secret" * 12, "cbt_" + "a1" * 16
    headers = {"Authorization": f"Bearer {admin}"}
    with Server(database=database, admin_token=admin) as server:
        runs = f"{server.url}/_control/runs"
        replies = [
            request("POST", runs, {"profile": "mb", "token": chosen, chosen: 1}, headers),
            request(
                "POST",
                runs,
                {"profile": "svc-secret", "decoys": {"service_token": "svc-secret"}},
                headers,
            ),
        ]
        for token in (minted, admin):
            for fields in (
                {"profile": token},
                {token: 1},
                {"decoys": {token: 1}},
                {"faults": [{"drop": token}]},
                {"faults": [{"status": 500, "callback": token}]},
            ):
                replies.append(request("POST", runs, {"profile": "mb"} | fields, headers))
            for query in (token, f"status={token}", f"profile={token}"):
                replies.append(request("GET", f"{runs}?{query}", headers=headers))
    for reply in replies:
        said = str(problem(reply, 422, "invalid_request"))
        assert "<token>" in said and "secret" not in said and minted not in said
