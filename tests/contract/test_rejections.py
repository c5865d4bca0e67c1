import gzip
from http.client import HTTPResponse

import pytest

from receivers.client import Client
from receivers.contract.request import CallbackRequest
from receivers.server import Server
from receivers.testing import OMIT
from tests.helpers import connect, head, post, problem, request


def auth(value):
    return {"headers": {"Authorization": value}}


def nested(depth):
    return b'{"a":' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"


WRONG = {
    "no token": (auth(None), 401, "missing_token", "Bearer"),
    "empty token": (auth("Bearer "), 401, "missing_token", "Bearer"),
    "another scheme": (auth("Basic YTpi"), 401, "missing_token", "Bearer"),
    "latin-1 token": (auth("Bearer Ké"), 401, "invalid_token", "not this run's"),
    "utf-8 token": (auth("Bearer 令牌".encode()), 401, "invalid_token", "not this run's"),
    "service token": (auth("Bearer svc-secret-token"), 401, "invalid_token", "the service token"),
    "gzip": (
        {"body": gzip.compress(b"{}"), "headers": {"Content-Encoding": "gzip"}},
        *(415, "unsupported_encoding", '"gzip"'),
    ),
    "empty": ({"body": b""}, 400, "malformed_json", "empty"),
    "cut short": ({"body": b'{"state": "fai'}, 400, "malformed_json", "column 11"),
    "NaN": ({"body": b'{"a": NaN}'}, 400, "malformed_json", "NaN"),
    "-Infinity": ({"body": b'{"a": -Infinity}'}, 400, "malformed_json", "Infinity"),
    "not utf-8": ({"body": b'{"a": "\xff"}'}, 400, "malformed_json", "UTF-8"),
    **{
        f"in {encoding}": (
            {"body": '{"a": "中"}'.encode(encoding)},
            400,
            "malformed_json",
            "in UTF-8",
        )
        for encoding in ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "gbk")
    },
    "a raw surrogate": ({"body": b'{"a": "\xed\xa0\x80"}'}, 400, "malformed_json", "not UTF-8"),
    "too many values": (
        {"body": b'{"a":[' + b"0," * 499_998 + b"0]}"},
        413,
        "body_too_large",
        "500,000 JSON values",
    ),
    "just too deep": ({"body": nested(201)}, 400, "malformed_json", "200 levels"),
    "far too deep": ({"body": b"[" * 500_000}, 400, "malformed_json", "200 levels"),
    "array": ({"body": []}, 422, "invalid_payload", "an array"),
    "null": ({"body": b"null"}, 422, "invalid_payload", "null"),
    "no task id": ({"task_id": OMIT}, 422, "invalid_payload", "task_id is missing"),
    "null state": ({"state": None}, 422, "invalid_payload", "state is null"),
    "listed state": ({"state": ["failed"]}, 422, "invalid_payload", "state is an array"),
    "numeric kind": ({"terminal_reason_kind": 7}, 422, "invalid_payload", "kind is 7"),
    "canceled": ({"state": "canceled"}, 422, "invalid_state", '"failed" or "cancelled"'),
    "done": ({"state": "done"}, 422, "invalid_state", '"done"'),
    "odd state": ({"state": "\0\ud83d\x1b"}, 422, "invalid_state", r"\u0000\ud83d\u001b"),
    "huge state": ({"state": "x" * 10**6}, 422, "invalid_state", "1,000,000 characters"),
    "agent_failed": (
        {"terminal_reason_kind": "agent_failed"},
        *(422, "unknown_reason_kind", "terminal_without_agent_completion"),
    ),
    "job id": ({"task_id": "job_7"}, 409, "task_id_mismatch", "the job id"),
    "parent id": ({"task_id": "task_parent"}, 409, "task_id_mismatch", "the parent task id"),
    "empty id": ({"task_id": ""}, 409, "task_id_mismatch", "task_Real"),
}


@pytest.mark.parametrize("closed", [False, True], ids=["open", "closed"])
@pytest.mark.parametrize("case", WRONG)
def test_a_wrong_callback_is_refused_explained_and_journalled(run, client, case, closed):
    change, status, code, words = WRONG[case]
    if closed:
        post(run, "failed")
    before = client.get_run(run.id)

    assert words in problem(post(run, **change), status, code)["detail"]

    after, event = client.get_run(run.id), client.events(run.id)[-1]
    for name in ("status", "closed_by", "closed_at", "diagnostics", "turn"):
        assert getattr(after, name) == getattr(before, name)
    assert (event.effect, event.http_status, event.code) == ("rejected", status, code)


def test_checks_come_in_the_contracts_order(database):
    with Server(database=database, max_body=1000) as server:
        client = Client(server.url)
        run = client.create_run("mb", task_id=None)
        gzipped = {"Content-Encoding": "gzip"}
        worst = {"body": b"{" * 200_000, "headers": gzipped | {"Authorization": None}}
        wrong = {"task_id": "other", "state": "done", "terminal_reason_kind": "agent_failed"}
        attempts = [
            worst | {"url": run.callbacks["failed"] + "x"},
            worst,
            worst | {"headers": gzipped},
            {"body": b"{", "headers": gzipped},
            {"body": b"{"},
            wrong | {"task_id": None},
            wrong,
            {"task_id": "other", "terminal_reason_kind": "agent_failed"},
            {"task_id": "other"},
        ]
        assert [post(run, **attempt).json()["code"] for attempt in attempts] == [
            *("unknown_callback", "missing_token", "body_too_large", "unsupported_encoding"),
            *("malformed_json", "invalid_payload", "invalid_state", "unknown_reason_kind"),
            "task_not_bound",
        ]


def test_a_422_lists_all_its_faults(run):
    reply = post(run, task_id=5, state="succeeded", terminal_reason_kind="agent_failed")
    assert [(error["code"], error["field"]) for error in reply.json()["errors"]] == [
        ("invalid_payload", "task_id"),
        ("invalid_state", "state"),
        ("unknown_reason_kind", "terminal_reason_kind"),
    ]


def test_a_red_line_is_agreed_for_mb_and_assumed_for_mai(new_run):
    on_mb, on_mai = (post(new_run(name), state="done").json() for name in ("mb", "mai"))
    assert (on_mb["rule"], on_mb["mark"]) == ("state", "agreed")
    assert (on_mai["rule"], on_mai["mark"]) == ("state", "assumed")
    assert "Mai enforces it is assumed" in on_mai["note"]


@pytest.mark.parametrize("task_id", ["", None])
def test_the_status_code_for_a_notice_that_names_no_task_is_assumed(new_run, task_id):
    assert post(new_run("mb"), task_id=task_id).json()["mark"] == "assumed"


def test_a_task_id_in_another_letter_case_is_named_as_such(run):
    reply = post(run, task_id=run.task_id.upper())
    assert "letter case" in problem(reply, 409, "task_id_mismatch")["detail"]


def test_a_strangers_large_body_is_refused_without_being_parsed(run, monkeypatch):
    monkeypatch.setattr(CallbackRequest, "parse", None)
    reply = post(run, terminal_summary="x" * 70_000, **auth("Bearer a-strangers-token"))
    problem(reply, 401, "invalid_token")


def test_another_runs_token_gets_a_bearer_challenge(run, new_run):
    wrong = post(run, **auth(f"Bearer {new_run().token}")).headers["WWW-Authenticate"]
    assert wrong == 'Bearer realm="receivers", error="invalid_token"'
    assert post(run, **auth(None)).headers["WWW-Authenticate"] == 'Bearer realm="receivers"'


def test_an_early_callback_gets_503_and_its_retry_succeeds_after_binding(new_run, client):
    run = new_run(task_id=None)
    early = post(run, task_id="task_late")
    problem(early, 503, "task_not_bound")
    assert early.headers["Retry-After"] == "1"
    client.update_run(run.id, task_id="task_late")
    assert post(run, task_id="task_late").json()["effect"] == "closed"


def test_a_business_body_is_checked_only_if_it_carries_a_task_id(new_run):
    unbound, bound = new_run("mai", task_id=None), new_run("mb")
    assert post(unbound, "delivery_update", {"task_id": None}).status == 200
    problem(post(unbound, "delivery_update", {"task_id": "t"}), 503, "task_not_bound")
    for wrong in ("job_7", 7, [], {}, False):
        refusal = problem(post(bound, "result", {"task_id": wrong}), 409, "task_id_mismatch")
        assert refusal["mark"] == "assumed"


def test_reason_kinds_are_added_for_a_server_or_for_one_run(database):
    with Server(database=database, reason_kinds=["timeout"]) as server:
        client = Client(server.url)
        plain = client.create_run("mb")
        wider = client.create_run("mb", reason_kinds=["agent_failed"])
        assert post(plain, terminal_reason_kind="agent_failed").status == 422
        assert post(plain, terminal_reason_kind="timeout").status == 200
        assert post(wider, terminal_reason_kind="agent_failed").status == 200
        assert post(wider).status == 200


@pytest.mark.parametrize(
    ("path", "code"),
    [
        ("/mb/runs/nobody/failed", "unknown_run"),
        ("/mb/runs/a%00b%ff/failed", "unknown_run"),
        ("/mai/runs/{id}/failed", "unknown_run"),
        ("/other/runs/{id}/failed", "unknown_run"),
        ("/mb/runs/{id}/delivery_update", "unknown_callback"),
        ("/mb/runs/{id}/%00", "unknown_callback"),
        ("/mb//runs/{id}/failed", "unknown_route"),
        ("/callbacks", "unknown_route"),
    ],
)
def test_a_wrong_url_is_404_and_shows_as_unmatched(new_run, server, client, path, code):
    run = new_run("mb")
    problem(post(run, url=server.url + path.format(id=run.id)), 404, code)
    latest = client.unmatched()[0]
    assert (latest.method, latest.http_status, latest.code) == ("POST", 404, code)
    assert client.get_run(run.id).status == "running"


@pytest.mark.parametrize("method", ["GET", "PUT", "OPTIONS"])
def test_another_method_is_405_with_allow(run, client, method):
    reply = request(method, run.callbacks["failed"])
    problem(reply, 405, "method_not_allowed")
    assert reply.headers["Allow"] == "POST"
    assert client.unmatched()[0].path == f"/{run.profile}/runs/{run.id}/failed"


@pytest.mark.parametrize("limit", [1000, 200_000])
@pytest.mark.parametrize("chunked", [False, True])
def test_the_size_limit_is_exact_and_nothing_is_cut_short(database, limit, chunked):
    def padded(size):
        body = b"{}".ljust(size)  # still valid JSON if cut, which would hide the fault
        return (body[at : at + 100] for at in range(0, size, 100)) if chunked else body

    with Server(database=database, max_body=limit) as server:
        client = Client(server.url)
        run = client.create_run("mb")
        problem(post(run, "result", padded(limit + 1)), 413, "body_too_large")
        assert post(run, "result", padded(limit)).json()["effect"] == "closed"
        assert [event.body_size for event in client.events(run.id)] == [None, limit]


@pytest.mark.parametrize("extra", [[], ["Expect: 100-continue"]])
def test_a_declared_giant_is_refused_before_it_is_sent(run, server, extra):
    with connect(server.url) as connection:
        connection.sendall(head(run, "failed", "Content-Length: 99999999999", *extra))
        assert connection.recv(99).startswith(b"HTTP/1.1 413")


def test_a_client_that_sends_all_of_a_giant_first_still_reads_the_413(run, server):
    with connect(server.url) as connection:
        connection.sendall(head(run, "failed", "Content-Length: 40000000") + b" " * 40_000_000)
        assert connection.recv(99).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize(
    ("line", "body", "status"),
    [
        ("Content-Length: many", b"", 400),
        ("Transfer-Encoding: chunked", b"zz\r\n", 400),
        ("X-Token: secret\nsplit", b"", 400),
        ("X-Big: " + "x" * 40_000, b"", 431),
    ],
    ids=["length", "chunk", "header", "big header"],
)
def test_broken_http_gets_problem_details_too(run, server, line, body, status):
    with connect(server.url) as connection:
        connection.sendall(head(run, "failed", line) + body)
        reply = HTTPResponse(connection)
        reply.begin()
        assert (reply.status, reply.getheader("Content-Type")) == (
            status,
            "application/problem+json",
        )
        assert b"secret" not in reply.read()


def test_what_an_unauthenticated_caller_stores_is_bounded_and_has_no_body(new_run, client, server):
    run = new_run()
    stranger = {"Authorization": "Bearer no", "User-Agent": "x" * 9000}
    for _ in range(105):
        assert post(run, headers=stranger).status == 401
    assert post(run).status == 200
    events = client.events(run.id)
    assert [event.seq for event in events] == list(range(1, 102))
    assert all(len(event.user_agent) < 400 and event.body_size is None for event in events[:100])
    assert client.get_run(run.id).refusals == 105
    problem(
        request("GET", f"{server.url}/_control/runs/{run.id}/events/1/body"), 404, "unknown_event"
    )
