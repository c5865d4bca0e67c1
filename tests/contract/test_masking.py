"""A real service's tokens are masked, in time that follows the body, and nothing else is."""

import hashlib
import json
import re
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mb_profile import PROFILE
from receivers.contract import RunView, token_digest
from receivers.support import minted, tokens

ENCODERS = [
    str,
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text)[1:-1].replace("/", r"\/"),
    lambda text: "".join(rf"\u{ord(each):04X}" for each in text),
    lambda text: quote(text, safe=""),
    lambda text: quote(quote(text, safe="")),
]
VISIBLE = st.text(st.sampled_from('aZ09_-./+="\\%'), min_size=2, max_size=8)


def decide(token, body, callback="result", sent=None):
    run = RunView(status="running", task_id="t", token_digest=token_digest(token))
    return PROFILE.decide(run, callback, {"Authorization": f"Bearer {sent or token}"}, body)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(VISIBLE, VISIBLE, st.sampled_from(ENCODERS), st.sampled_from(ENCODERS[1:3]))
def test_a_token_of_any_characters_is_masked_and_the_body_stays_json(start, end, inner, outer):
    token = f"{start}secret{start}secret{end}"
    log = f'a\\b "c" 50%25 {inner(token)} /d\n{inner(token)}'
    outcome = decide(token, f'{{"log": "{outer(log)}"}}'.encode())
    masked = r"<token>(\\|%(25)?5C|\\u005C)*"
    for shown in (json.loads(outcome.body)["log"], outcome.payload["log"]):
        assert re.fullmatch(rf'a\\b "c" 50%25 {masked} /d\n{masked}', shown)


@pytest.mark.parametrize("text", ["cbt_session_notes_for_week_twelve_final.pdf", minted.mint()], ids=["a file", "a token of the stand-in"])  # fmt: skip
def test_only_the_runs_own_token_is_masked(text):
    body = json.dumps({"file": text}).encode()
    outcome = decide("the-token-of-this-run", body)
    assert (outcome.body, outcome.payload) == (body, {"file": text})
    assert "token_in_body" not in str(outcome.warnings)
    assert tokens.redact_everywhere(text, "the-token-of-this-run") == text


def test_no_pattern_is_built_from_a_request(monkeypatch):
    token, slashes = "/" * 8000, json.dumps({"log": "\\/" * 8000}).encode()
    with monkeypatch.context() as patch:
        patch.delattr(re, "_compile")  # Every function of `re` that takes a pattern needs it.
        outcomes = [
            decide("other", b"{}", "x%y", sent=token),
            decide("other", b"{}", "%2F" * 8000, sent=token),
            decide("other", slashes, sent=token),
            decide(token, slashes),
        ]
    assert [each.http_status for each in outcomes] == [404, 404, 401, 200]
    assert outcomes[-1].payload == {"log": "<token>"}


def test_a_callbacks_name_does_not_echo_the_runs_token():
    for token in ("a-short-token", "a-long-token" * 200):
        assert token[:12] not in decide(token, b"{}", token, sent="other").reply["detail"]


def test_the_token_is_hashed_once(monkeypatch):
    run = RunView(status="running", task_id="t", token_digest=token_digest("the-token"))
    hashed, sha256 = [], hashlib.sha256
    monkeypatch.setattr(hashlib, "sha256", lambda data: hashed.append(data) or sha256(data))
    headers = {"Authorization": "Bearer the-token", "Content-Type": "text/plain"}
    assert PROFILE.decide(run, "result", headers, b'{"task_id": "x"}').http_status == 409
    assert hashed == [b"the-token"]


def test_a_summary_loses_its_token_even_inside_a_word():
    text = "xs3cret/1y, s3cret%2F1 and s3cret\\/1"
    assert tokens.redact_everywhere(text, "s3cret/1") == "x<token>y, <token> and <token>"
