import html
import json
import re
import shlex
from urllib.parse import urlencode

import pytest

from receivers.client import Client
from receivers.server import Server
from receivers.testing import PlatformTerminalFactory
from tests.helpers import invoke, post, problem, request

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


def test_the_empty_lists_command_creates_a_run_on_this_server(own_server):
    shown = re.search(r'id="create-command">([^<]+)', page(own_server.url))[1]
    _, *words = shlex.split(html.unescape(shown))
    assert words[-2:] == ["--url", own_server.url]
    assert invoke(*words).returncode == 0
    assert "1 run left open" in page(own_server.url)


def test_the_list_is_filtered_and_paged_and_open_runs_stand_out(own_server):
    client = Client(own_server.url)
    post(client.create_run("mb", id="refused"), state="done")
    post(client.create_run("mb", id="closed"))
    for _ in range(25):
        client.create_run("mb")
    client.create_run("mai")
    first = page(f"{own_server.url}/?profile=mb&status=&task_id=&open=true")
    assert "27 runs left open" in first and first.count('<tr class="open"') == 25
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
    for path, form in [("/", b"profile=mb"), ("/runs/r", b"action=delete")]:
        problem(request("POST", server.url + path, form, FORM | headers), 403, "cross_site_form")


@pytest.mark.parametrize("path", ["/", "/runs/r", "/unmatched", "/openapi.json"])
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


@pytest.mark.parametrize("path", ["/spec", "/static/style.css"])
def test_the_spec_and_the_style_need_no_admin_token(database, path):
    with Server(database=database, admin_token="admin-secret") as guarded:
        reply = request("GET", guarded.url + path)
    assert reply.status == 200 and "default-src 'none'" in reply.headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("path", "status"), [("/runs/<b>%00", 404), ("/?status=<b>", 422), ("/<b>", 404)]
)
def test_a_browser_gets_its_errors_as_a_page(server, path, status):
    reply = request("GET", server.url + path, headers={"Accept": "text/html"})
    assert (reply.status, reply.headers["Content-Type"]) == (status, "text/html; charset=utf-8")
    assert b"&lt;b&gt;" in reply.data and b"<b>" not in reply.data


def test_search_finds_part_of_either_id_in_any_case_and_has_no_wildcards(own_server):
    client = Client(own_server.url)
    tasks = {"Alpha": "100%", "a_c": "Été-任务", "abc": "1000", "slash": "x\\y/(z", "greek": "ΟΔΟΣ"}
    for id, task_id in tasks.items():
        client.create_run("mb", id=id, task_id=task_id)
    client.create_run("mb", id="unbound", task_id=None)
    for q, ids in {
        "LPH": ["Alpha"], "0%": ["Alpha"], "%": ["Alpha"], "_": ["a_c"], "100": ["abc", "Alpha"],
        "éTÉ-任": ["a_c"], "É-任": ["a_c"], "-任务": ["a_c"], "é.é": [], "é(": [], "\\Y/(": ["slash"], "οδος": ["greek"], "BOUND": ["unbound"],
    }.items():  # fmt: skip
        query = urlencode({"q": q})
        assert re.findall(r'id="run-([^"]+)', page(f"{own_server.url}/?{query}")) == ids, q
        found = request("GET", f"{own_server.url}/_control/runs?{query}").json()["runs"]
        assert [run["id"] for run in found] == ids


@pytest.mark.parametrize("path", ["/", "/runs/{id}", "/unmatched", "/spec"])
def test_pages_ignore_unknown_parameters(server, new_run, path):
    query = "?utm_source=chat&limit=x&endpoint=x&_anchor=x&run_id=x"
    assert "utm_source" not in page(server.url + path.format(id=new_run().id) + query)


def test_a_long_timeline_links_to_its_ends_and_its_refusals_and_explains_those_left_out(
    new_run, server
):
    run = new_run("mai")
    for _ in range(30):
        post(run, "delivery_update")
    for _ in range(103):
        post(run, headers={"Authorization": None})
    post(run, "delivery_update")

    def follow(text, link):
        url = re.search(f'id="{link}"[^>]* href="([^"#]+)', text)[1]
        text = page(server.url + html.unescape(url))
        seqs = re.findall(r'id="event-(\d+)"', text)
        return text, (int(seqs[0]), int(seqs[-1]))

    text = page(f"{server.url}/runs/{run.id}")
    assert "103 attempts" in text and "leaves out 3 refusals" in text
    assert "Updates accepted, other attempts refused" in text and "all_rejected" in text
    for link, shown in [
        ("first", (1, 25)), ("later", (26, 50)), ("latest", (107, 131)),
        ("refusals-only", (106, 130)), ("earlier", (81, 105)), ("first", (31, 55)),
    ]:  # fmt: skip
        text, seqs = follow(text, link)
        assert seqs == shown, link
    assert 'id="earlier"' not in text


def test_a_prefix_that_is_also_a_profiles_name_leaves_callbacks_alone(database):
    with Server(database=database, public_url="https://receivers.example/mai") as server:
        run = Client(server.url).create_run("mai")
        for prefix in ("", "/mai"):
            url = f"{server.url}{prefix}/mai/runs/{run.id}/delivery_update"
            assert post(run, "delivery_update", url=url).status == 200


@pytest.mark.parametrize(
    "digits", ["0.12345678901234567890123", "1e-400", "1e99999999999999999999"]
)
def test_diagnostics_keep_their_digits_and_their_characters(new_run, server, digits):
    run = new_run()
    body = PlatformTerminalFactory(run=run, runner_status="N", terminal_actor={"原因": "满" * 2000})
    post(run, body=json.dumps(body).replace('"N"', digits).encode())
    facts = html.unescape(page(f"{server.url}/runs/{run.id}").partition('id="timeline"')[0])
    assert f">{digits}<" in facts and '{"原因": "满满' in facts


@pytest.mark.parametrize("later", ["", '[profiles.zeta]\nlike = "mb"'], ids=["removed", "changed"])
def test_a_run_stays_readable_when_its_profile_is_removed_or_changed(database, tmp_path, later):
    config = tmp_path / "receivers.toml"
    config.write_text('[profiles.zeta]\nlike = "mai"')
    with Server(database=database, config=config) as server:
        run = Client(server.url).create_run("zeta")
        post(run, "delivery_result")
    config.write_text(later)
    with Server(database=database, config=config) as server:
        post(run, url=f"{server.url}/wrong")
        assert run.id in page(f"{server.url}/?profile=zeta")
        text = page(f"{server.url}/runs/{run.id}")
        assert "200 closed" in text and "POST /wrong" in text
        assert ("is not configured" in text) == (not later) == ("Lost the token" not in text)
        assert request("POST", f"{server.url}/runs/{run.id}", b"action=delete", FORM).status == 303
