"""`PROFILE.decide`, as a real service calls it."""

import dataclasses
import hashlib
import json
import re
import subprocess
import sys
import uuid

import pytest
from werkzeug.datastructures import Headers

from mai_profile import PROFILE as MAI
from mb_profile import PROFILE as MB
from receivers.contract import RunView, samples, token_digest
from tests.helpers import outside_data

TOKEN = "s3cret/token+of=this-run"
RUN = RunView(status="running", task_id="task_1", token=TOKEN)
HEADERS = {
    "Authorization": f"Bearer {TOKEN}",
    "Content-Type": "application/json",
    "User-Agent": "t",
}


def notice(**changes):
    return json.dumps(samples.notice("task_1", "gwr_1") | changes).encode()


def decide(
    run=RUN, callback="platform_terminal", headers=HEADERS, body=None, profile=MB, **options
):
    return profile.decide(run, callback, headers, notice() if body is None else body, **options)


def test_an_accepted_callback_says_what_to_store_and_to_answer():
    outcome = decide()
    assert (outcome.effect, outcome.status, outcome.rule) == ("closed", "failed", "mb-platform")
    assert (outcome.http_status, outcome.headers) == (200, {"Content-Type": "application/json"})
    assert outcome.reply == {"status": "failed", "effect": "closed", "rule": "mb-platform", "mark": "agreed", "warnings": []}  # fmt: skip
    assert (outcome.payload, outcome.body) == (json.loads(notice()), notice())
    assert outcome == decide() and RUN.status == "running"
    with pytest.raises(dataclasses.FrozenInstanceError):
        outcome.effect = "updated"


REFUSED = {
    "unknown_run": (404, {"run": None}),
    "unknown_callback": (404, {"callback": "delivery_update"}),
    "missing_token": (401, {"headers": {}}),
    "invalid_token": (401, {"headers": {"Authorization": "Bearer \ud83d"}}),
    "body_too_large": (413, {"max_body": 10}),
    "unsupported_encoding": (415, {"headers": HEADERS | {"Content-Encoding": "gzip"}}),
    "malformed_json": (400, {"body": b""}),
    "invalid_payload": (422, {"body": b"[]"}),
    "notice_on_business_route": (422, {"callback": "result"}),
    "invalid_state": (422, {"body": notice(state="\ud83d")}),
    "unknown_reason_kind": (422, {"body": notice(terminal_reason_kind="agent_failed")}),
    "task_not_bound": (503, {"run": dataclasses.replace(RUN, task_id=None)}),
    "task_id_mismatch": (409, {"body": notice(task_id=TOKEN)}),
}


@pytest.mark.parametrize("code", REFUSED)
def test_a_refusal_is_fit_for_production(code):
    status, change = REFUSED[code]
    outcome = decide(**change)
    assert (outcome.effect, outcome.http_status, outcome.reply["code"]) == (
        "rejected",
        status,
        code,
    )
    assert outcome.status == (None if code == "unknown_run" else "running")
    assert outcome.headers["Content-Type"] == "application/problem+json"
    assert ("WWW-Authenticate" in outcome.headers, "Retry-After" in outcome.headers) == (status == 401, status == 503)  # fmt: skip
    said = json.dumps(outcome.reply, ensure_ascii=False).encode().decode()
    assert not re.search(r"_control|--\w|pytest|decoy|/spec|config", said)
    assert TOKEN not in said + repr(outcome) + repr(RUN) + str(outcome.payload) + str(outcome.body)


@pytest.mark.parametrize("status", ["running", "done", "failed"])
@pytest.mark.parametrize("field", ["type", "callback_kind"])
@pytest.mark.parametrize("name", ["tobatsu.platform_terminal", "platform_terminal"])
def test_a_notice_is_refused_on_every_business_route(status, field, name):
    run, body = dataclasses.replace(RUN, status=status), json.dumps({field: name}).encode()
    for profile in (MAI, MB):
        for callback in profile.callbacks.keys() - {"platform_terminal"}:
            outcome = decide(run, callback, body=body, profile=profile)
            assert (outcome.http_status, outcome.status, outcome.mark) == (422, status, "assumed")
            [error] = outcome.reply["errors"]
            assert (error["code"], error["field"]) == ("notice_on_business_route", field)


def test_a_notice_with_only_its_required_fields_is_no_result_or_update():
    body = notice(type=None, callback_kind=None)
    for callback in ("delivery_result", "delivery_update"):
        outcome = decide(callback=callback, body=body, profile=MAI)
        assert outcome.reply["code"] == "notice_on_business_route"
    assert decide(callback="failed", body=body).status == "failed"


def test_a_misrouted_notice_is_named_before_its_task_id_is_checked():
    for task_id in (None, "task_2"):
        outcome = decide(dataclasses.replace(RUN, task_id=task_id), "result")
        assert outcome.reply["code"] == "notice_on_business_route"


def test_a_notice_on_a_shared_business_path_is_not_told_to_become_a_result():
    shared = {
        name: MB.callbacks[name]._replace(path="/hook/{run}", match={"kind": name})
        for name in ("result", "failed")
    }
    profile = dataclasses.replace(MB, callbacks=MB.callbacks | shared)
    reply = decide(callback="result", profile=profile).reply
    assert reply["code"] == "notice_on_business_route" and "kind =" not in reply["detail"]


def test_a_business_body_may_mention_a_notice():
    body = {
        "type": ["platform_terminal"],
        "text": "platform_terminal",
        "last": json.loads(notice()),
    }
    outcome = decide(callback="result", body=json.dumps(body).encode())
    assert (outcome.status, outcome.warnings) == ("done", [])


def test_headers_may_be_missing_or_hold_lists_as_aws_lambda_gives_them():
    lists = {name: [value] for name, value in HEADERS.items()}
    outcome = decide(headers=lists | {"Content-Encoding": None, "Via": [], "Content-Length": 5})
    assert (outcome.effect, outcome.warnings) == ("closed", [])
    for headers in (None, {"Authorization": None}, {"Authorization": []}):
        assert decide(headers=headers).reply["code"] == "missing_token"
    two = {"Authorization": ["Bearer other", HEADERS["Authorization"]]}
    assert decide(headers=two).reply["code"] == "invalid_token"


@pytest.mark.parametrize("case", [str.lower, str.upper])
@pytest.mark.parametrize(
    "kind", [dict, Headers, lambda each: {k.encode(): v.encode() for k, v in each.items()}]
)
def test_headers_are_any_mapping_in_any_letter_case(kind, case):
    outcome = decide(headers=kind({case(name): value for name, value in HEADERS.items()}))
    assert (outcome.effect, outcome.warnings) == ("closed", [])


@pytest.mark.parametrize(
    ("path", "codes"),
    [("/hook", []), ("/hook/", ["trailing_slash"]), ("//hook", ["doubled_slash"])],
)
def test_an_extra_slash_in_the_path_is_a_warning(path, codes):
    assert [each["code"] for each in decide(path=path).warnings] == codes


def test_a_digest_stands_for_the_token_and_is_no_token_itself():
    digest = hashlib.sha256(TOKEN.encode()).hexdigest()
    assert token_digest(TOKEN) == digest
    for stored in (digest, digest.upper()):
        run = RunView(status="running", task_id="task_1", token_digest=stored)
        assert decide(run).effect == "closed" and stored not in repr(run)
        assert decide(run, headers={"Authorization": f"Bearer {stored}"}).http_status == 401


def test_an_empty_token_lets_nobody_in():
    for sent in ("Bearer ", "Bearer", ""):
        assert decide(dataclasses.replace(RUN, token=""), headers={"Authorization": sent}).http_status == 401  # fmt: skip


def test_a_host_adds_reason_kinds_and_may_store_its_task_id_as_a_uuid():
    task_id = uuid.UUID(int=5)
    body = notice(terminal_reason_kind="timeout", task_id=str(task_id))
    outcome = decide(dataclasses.replace(RUN, task_id=task_id), body=body, reason_kinds=["timeout"])
    assert outcome.effect == "closed"
    assert decide(reason_kinds=["timeout"]).effect == "closed"


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: RunView(status="running", task_id="t"), "exactly one of"),
        (lambda: RunView(status="running", task_id="t", token_digest=TOKEN), "SHA-256"),
        (lambda: decide(dataclasses.replace(RUN, status="partial")), "MB has no status 'partial'"),
        (lambda: decide(reason_kinds="timeout"), "not one string"),
        (lambda: decide(body={"a": 1}), "bytes, not dict"),
    ],
)
def test_a_hosts_mistake_is_named(call, words):
    with pytest.raises((ValueError, TypeError), match=words) as raised:
        call()
    assert TOKEN not in str(raised.value)


@pytest.mark.parametrize(
    ("profile", "callback", "task_id", "mark"),
    [
        (MB, "platform_terminal", "job_7", "agreed"),
        (MB, "platform_terminal", "TASK_1", "assumed"),
        (MB, "failed", "job_7", "assumed"),
        (MAI, "platform_terminal", "job_7", "assumed"),
    ],
)
def test_a_refusal_is_marked_agreed_only_as_far_as_it_was(profile, callback, task_id, mark):
    body = notice(task_id=task_id, type=None, callback_kind=None)
    outcome = decide(profile=profile, callback=callback, body=body)
    assert (outcome.http_status, outcome.mark, outcome.reply["mark"]) == (409, mark, mark)


def test_any_payload_can_be_written_as_json_again():
    body = b'{"a": 0.10000000000000001, "b": 1e400, "c": %s, "d": -12345678901234567890}' % (
        b"9" * 5000
    )
    payload = json.loads(json.dumps(decide(callback="result", body=body).payload, allow_nan=False))
    assert payload == {"a": 0.1, "b": "1e400", "c": "9" * 5000, "d": -12345678901234567890}


@pytest.mark.parametrize("path", outside_data("json-valid", "*.json"))
def test_the_payload_is_what_the_standard_library_reads(path):
    body = b'{"result": ' + path.read_bytes() + b"}"
    assert decide(callback="result", body=body).payload == json.loads(body)


@pytest.mark.parametrize(
    "spelled",
    [
        TOKEN,
        r"s3cret\/token+of=this-run",
        r"s3cret/token\u002Bof\u003dthis-run",
        r"s3cret\\/token\\u002bof=this-run",
        r"\u00733cret/token+of=this-run",
        "s3cret%2Ftoken%2Bof%3Dthis-run",
    ],
)
def test_a_token_is_masked_however_it_is_escaped_and_no_other_byte_changes(spelled):
    template = '{ "log" : "\\u4efb务\\ncurl -H \'Authorization: Bearer %s\'", "n": 1.10 }'
    outcome = decide(callback="failed", body=(template % spelled).encode())
    assert outcome.body == (template % "<token>").encode()
    assert outcome.payload["log"] == "任务\ncurl -H 'Authorization: Bearer <token>'"
    assert [warning["code"] for warning in outcome.warnings] == ["token_in_body"]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_token_is_masked_in_a_refused_body_in_utf_16(encoding):
    outcome = decide(body=notice(terminal_summary=TOKEN).decode().encode(encoding))
    assert outcome.body.decode(encoding).encode() == notice(terminal_summary="<token>")


def test_an_empty_task_id_is_one_that_is_not_known_yet():
    assert decide(dataclasses.replace(RUN, task_id="")).http_status == 503


def test_masking_never_changes_the_verdict():
    assert (
        decide(dataclasses.replace(RUN, task_id=TOKEN), body=notice(task_id=TOKEN)).effect
        == "closed"
    )


def test_importing_it_loads_no_framework():
    code = "import sys, receivers.contract, mai_profile, mb_profile; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "transitions" in loaded
    assert not {"flask", "werkzeug", "sqlalchemy", "click", "urllib3", "aiohttp"} & set(loaded)
