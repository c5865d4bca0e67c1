import html
import re

import pytest

from receivers.client import Client
from receivers.server import Server
from tests.helpers import post, problem, request

FORM = {"Content-Type": "application/x-www-form-urlencoded"}
MARKUP = "<img src=x onerror=alert(1)>"


def page(url):
    reply = request("GET", url)
    assert reply.status == 200, reply.data
    return reply.data.decode()


def test_all_that_a_sender_wrote_stays_text(own_server):
    run = Client(own_server.url).create_run("mai", task_id=MARKUP)
    headers = {"User-Agent": MARKUP, "Content-Type": MARKUP}
    post(run, body=MARKUP.encode() + b"\xff\0", headers=headers)
    post(run, state=MARKUP, headers=headers)
    post(run, url=run.callbacks["failed"] + MARKUP, headers=headers)
    post(run, terminal_summary=f"{MARKUP}\0\ud83d", terminal_actor={MARKUP: "\ud83d"})
    for path in ("/", f"/?task_id={MARKUP}", f"/runs/{run.id}"):
        text = page(own_server.url + path)
        assert html.escape(MARKUP) in text and "<img src=x" not in text and "\0" not in text


def test_numbers_keep_their_digits_and_a_large_body_is_cut_with_a_link(run, server):
    post(run, "failed", b'{"n":[9007199254740993,1.10,1e400],"s":"a,{\\"b\\u4efb","e":{}}')
    post(run, "failed", {"text": "x" * 3_000_000})
    post(run, "failed", b"")
    text = html.unescape(page(f"{server.url}/runs/{run.id}"))
    assert '{\n  "n": [\n    9007199254740993,\n    1.10,\n    1e400\n  ],\n' in text
    assert '  "s": "a,{\\"b任",\n  "e": {}\n}' in text
    assert len(text) < 30_000 and f'/_control/runs/{run.id}/events/2/body">Cut short' in text


def test_the_diagram_shows_the_current_state_and_the_path_taken(new_run, server):
    run = new_run("mai")
    for callback in ["delivery_update"] * 30 + ["platform_terminal"] + ["failed"] * 30:
        post(run, callback)
    text = page(f"{server.url}/runs/{run.id}")
    assert set(re.findall(r'"arrow taken" data-rule="([\w-]+)"', text)) == {"mai-update", "mai-platform", "mai-late"}  # fmt: skip
    assert re.findall(r'"node (\w+) current"', text) == ["failed"]
    assert re.findall(r"#(\d+) ·", text) == [str(seq) for seq in range(37, 62)]
    earlier = html.unescape(re.search(r'id="earlier" href="([^"#]+)', text)[1])
    assert re.findall(r"#(\d+) ·", page(server.url + earlier))[-1] == "36"


def test_the_list_is_filtered_and_paged_and_open_runs_stand_out(own_server):
    client = Client(own_server.url)
    assert "No runs yet" in page(own_server.url)
    post(client.create_run("mb", id="refused"), state="done")
    post(client.create_run("mb", id="closed"))
    for _ in range(25):
        client.create_run("mb")
    client.create_run("mai")
    first = page(f"{own_server.url}/?profile=mb&status=&task_id=&open=true")
    assert "27 runs left open" in first and first.count('<tr class="open">') == 25
    second = page(
        own_server.url + html.unescape(re.search(r'id="older"[^>]* href="([^"]+)', first)[1])
    )
    assert re.findall(r'id="run-([^"]+)', second) == ["refused"] and "all_rejected" in second


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://evil.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_the_form_cannot_be_posted_from_another_site(server, headers):
    problem(
        request("POST", f"{server.url}/", b"profile=mb", FORM | headers), 403, "cross_site_form"
    )


@pytest.mark.parametrize("path", ["/", "/spec", "/runs/r", "/openapi.json", "/static/style.css"])
def test_pages_have_a_strict_policy_and_the_control_apis_guards(own_server, database, path):
    Client(own_server.url).create_run("mb", id="r")
    policy = request("GET", own_server.url + path).headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'") and "unsafe" not in policy
    problem(
        request("GET", own_server.url + path, headers={"Host": "evil.example"}),
        403,
        "forbidden_host",
    )
    with Server(database=database, admin_token="admin-secret") as guarded:
        problem(request("GET", guarded.url + path), 401, "admin_token_required")


@pytest.mark.parametrize(("path", "status"), [("/runs/<b>%00", 404), ("/?status=<b>", 422)])
def test_a_browser_gets_its_errors_as_a_page(server, path, status):
    reply = request("GET", server.url + path, headers={"Accept": "text/html"})
    assert (reply.status, reply.headers["Content-Type"]) == (status, "text/html; charset=utf-8")
    assert b"&lt;b&gt;" in reply.data and b"<b>" not in reply.data
