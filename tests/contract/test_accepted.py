import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from receivers.testing import PlatformTerminalFactory
from tests.helpers import connect, head, outside_data, post


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"headers": {"User-Agent": None}}, "missing_user_agent"),
        ({"headers": {"User-Agent": ""}}, "missing_user_agent"),
        ({"headers": {"Content-Type": None}}, "content_type_not_json"),
        (
            {"headers": {"Content-Type": "application/x-www-form-urlencoded"}},
            "content_type_not_json",
        ),
        ({"legacy": True}, "missing_diagnostics"),
        ({"terminal_summary": None}, "missing_diagnostics"),
        ({"runner_status": 0}, "non_string_diagnostics"),
        ({"terminal_summary": {"deep": ["\ud83d"]}}, "non_string_diagnostics"),
        ({"type": "other"}, "route_mismatch"),
        ({"callback_kind": ["business_terminal"]}, "route_mismatch"),
        ({"caller_run_id": "gwr_other\0"}, "route_mismatch"),
    ],
)
def test_an_oddity_passes_with_a_warning_in_the_reply_and_the_journal(run, client, change, code):
    reply = post(run, **change).json()
    assert reply["effect"] == "closed"
    assert [warning["code"] for warning in reply["warnings"]] == [code]
    assert [warning.code for warning in client.events(run.id)[0].warnings] == [code]
    assert client.get_run(run.id).status == "failed"


def test_a_trailing_slash_is_served_in_place(run):
    reply = post(run, url=run.callbacks["platform_terminal"] + "/")
    assert [warning["code"] for warning in reply.json()["warnings"]] == ["trailing_slash"]


def test_a_notice_posted_to_a_business_route_is_refused_and_can_be_sent_again(run, client):
    reply = post(run, "failed", PlatformTerminalFactory(run=run))
    assert (reply.status, reply.json()["code"]) == (422, "notice_on_business_route")
    assert client.get_run(run.id).status == "running"
    assert post(run).json()["effect"] == "closed"


@pytest.mark.parametrize(
    "headers",
    [
        {"Authorization": "bearer {token}"},
        {"Authorization": "BEARER   {token}"},
        {"Content-Type": "Application/JSON; charset=utf-8"},
        {"Content-Type": "application/cloudevents+json"},
        {"Content-Encoding": "Identity"},
        {"User-Agent": "agenté/1"},
        {"Host": "host.docker.internal:8963"},
        {"Host": "compose_service_1"},
        {"Host": "a..b"},
        {"Host": "x" * 300},
        {"Host": "é <b>"},
    ],
)
def test_these_headers_are_simply_accepted(run, headers):
    headers = {name: value.format(token=run.token) for name, value in headers.items()}
    reply = post(run, headers=headers).json()
    assert (reply["effect"], reply["warnings"]) == ("closed", [])


@pytest.mark.parametrize(
    "summary",
    ["a\0b", "oops \ud83d", "任务失败 😀", "  at frame\n" * 300_000, None, 9007199254740993],
    ids=["nul", "half an emoji", "chinese", "3 MB", "null", "integer"],
)
def test_any_summary_reads_back(run, client, summary):
    assert post(run, terminal_summary=summary).status == 200
    assert client.get_run(run.id).diagnostics["terminal_summary"] == summary
    [listed] = client.list_runs(task_id=run.task_id)
    assert len(str(listed.diagnostics)) < 2000


@pytest.mark.parametrize("digits", ["1e400", "9" * 5000], ids=["infinite", "5000 digits"])
def test_a_number_too_large_for_python_keeps_its_digits(run, client, digits):
    body = json.dumps(PlatformTerminalFactory(run=run, runner_status="N")).replace('"N"', digits)
    assert post(run, body=body.encode()).status == 200
    assert client.get_run(run.id).diagnostics["runner_status"] == digits


@pytest.mark.parametrize(
    "body",
    [
        b"{}",
        b'\xef\xbb\xbf{"a": 1}\r\n',
        b'{"n": 9007199254740993, "m": 12345678901234567890, "f": 1.10}',
        b'{"task_id": "wrong", "task_id": null}',
        b'{"a":' + b"[" * 199 + b"]" * 199 + b"}",
        b'{"a": "' + b"[" * 5000 + b'"}',
    ],
    ids=["empty", "bom", "digits", "repeated key", "200 deep", "brackets in text"],
)
def test_the_journal_keeps_the_exact_bytes(run, client, body):
    assert post(run, "failed", body).status == 200
    assert client.event_body(run.id, 1) == body


def test_a_chunked_body_is_applied(run, client):
    assert post(run, "failed", iter([b'{"a"', b": 1}"])).json()["effect"] == "closed"
    assert client.event_body(run.id, 1) == b'{"a": 1}'


def test_expect_100_continue_is_honoured(run, server):
    with connect(server.url) as connection:
        connection.sendall(head(run, "failed", "Content-Length: 2", "Expect: 100-continue"))
        assert connection.recv(99) == b"HTTP/1.1 100 Continue\r\n\r\n"
        connection.sendall(b"{}")
        assert connection.recv(99).startswith(b"HTTP/1.1 200")


def test_expect_100_continue_with_no_body_does_not_hang(run, server):
    with connect(server.url) as connection:
        connection.sendall(head(run, "failed", "Content-Length: 0", "Expect: 100-continue"))
        assert connection.recv(99).startswith(b"HTTP/1.1 400")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(st.characters(exclude_categories=())),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=5,
)


@settings(max_examples=100)
@given(field=st.sampled_from(sorted(PlatformTerminalFactory(caller_run_id=""))), value=JSON)
def test_no_value_in_any_field_breaks_the_run(new_run, client, field, value):
    run = new_run()
    required = field in ("task_id", "state", "terminal_reason_kind")
    assert post(run, **{field: value}).status in ((409, 422) if required else (200,))
    assert client.get_run(run.id).status == ("running" if required else "failed")
    assert len(client.events(run.id)) == 1


@pytest.mark.parametrize(
    "path", outside_data("json-valid", "*.json") + outside_data("real-payloads", "*.json")
)
def test_outside_documents_read_back_byte_for_byte(new_run, client, path):
    run, body = new_run(), b'{"result": ' + path.read_bytes() + b"}"
    assert post(run, "result", body).status == 200
    assert client.event_body(run.id, 1) == body
