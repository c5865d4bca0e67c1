"""A request to a wrong URL is kept, with the run that it was meant for and the right URL."""

import html
import re
from urllib.parse import urlsplit

import pytest

from receivers.client import Client
from receivers.server import Server
from tests.helpers import connect, head, post, problem, request
from tests.standin.web.test_pages import FORM, page

NO_TOKEN = {"Authorization": None}


@pytest.mark.parametrize(
    ("callback", "path", "headers", "status"),
    [
        ("platform_terminal", "/mai/runs/{id}/platform_terminal", NO_TOKEN, 404),
        ("platform_terminal", "/mb/runs/{id}/platform-terminal", {}, 404),
        ("platform_terminal", "/mb/runs/{task}/platform_terminal", NO_TOKEN, 404),
        ("platform_terminal", "/mb/runs/mistyped/platform_terminal", {}, 404),
        ("platform_terminal", "/", NO_TOKEN, 404),
        ("platform_terminal", "/", FORM, 404),
        ("platform_terminal", "/runs/{id}", {}, 404),
        ("platform_terminal", "/spec", {}, 405),
        ("platform_terminal", "/_control/runs", NO_TOKEN, 422),
        ("platform_terminal", "/_control/runs", FORM, 415),
        ("platform_terminal", "/_control/runs/{id}", {}, 405),
        ("platform_terminal", "/_control/runs/{id}/platform_terminal", {}, 404),
        ("platform_terminal", "/mai/runs/{id}/delivery_result", {}, 404),
        ("platform_terminal", "/mai/runs/{id}/failed", NO_TOKEN, 404),
        ("platform_terminal", "/mai/runs/mistyped/result", NO_TOKEN, 404),
        ("platform_terminal", "/mb/runs/{id}/results", {}, 404),
        ("result", "/mb/runs/{id}/delivery_result", {}, 404),
        ("result", "/mai/runs/{id}/delivery_result", {}, 404),
        ("failed", "/api/mb/runs/{id}/failed", NO_TOKEN, 404),
    ],
)
def test_the_detail_names_the_one_right_url(new_run, server, client, callback, path, headers, status):  # fmt: skip
    run = new_run("mb")
    url = server.url + path.format(id=run.id, task=run.task_id)
    assert post(run, callback, url=url, headers=headers).status == status
    latest = client.unmatched()[0]
    assert (latest.path, latest.run_id) == (urlsplit(url).path, run.id)
    assert "which is MB's" in latest.detail
    assert re.findall("`(.+?)`", latest.detail) == [run.callbacks[callback]]


@pytest.mark.parametrize("path", ["/", "/_control/runs", "/mb/runs/{id}/delivery_update"])
def test_all_urls_are_listed_when_the_callback_is_not_known(new_run, server, client, path):
    run = new_run("mb")
    post(run, "delivery_update", url=server.url + path.format(id=run.id))
    assert re.findall("`(.+?)`", client.unmatched()[0].detail) == list(run.callbacks.values())


@pytest.mark.parametrize("path", ["/mb/runs/{id}/result", "/api/{id}/result"])
@pytest.mark.parametrize(
    "body",
    [
        {"terminal_reason_kind": "x"},
        {"callback_kind": "platform_terminal", "terminal_summary": "x" * 70_000},
        {"callback_kind": "business_update"},
        {"state": "cancelled"},
        b'{"type": "tobatsu.platform_terminal", "task_',
    ],
    ids=["bare-notice", "long-notice", "update", "cancelled", "cut-short"],
)
def test_a_body_that_may_not_be_a_result_is_never_sent_to_the_results_url(new_run, server, client, path, body):  # fmt: skip
    run = new_run("mai")
    assert post(run, body=body, url=server.url + path.format(id=run.id)).status == 404
    latest = client.unmatched()[0]
    assert latest.run_id == run.id and run.callbacks["platform_terminal"] in latest.detail


def test_the_token_and_the_body_outweigh_another_runs_id_in_a_wrong_url(new_run, server, client):
    run, other = new_run("mb"), new_run("mb")
    for path in (f"/mai/runs/{other.id}/failed", f"/api/{other.id}"):
        post(run, url=server.url + path)
        assert client.unmatched()[0].run_id == run.id
        post(other, url=server.url + path, headers={"Authorization": f"Bearer {run.token}"})
        assert client.unmatched()[0].run_id == other.id


def test_no_run_is_guessed_from_a_clue_that_fits_two_or_from_a_word_of_the_route(own_server):
    client = Client(own_server.url)
    client.create_run("mb", id="failed")
    run, _ = (client.create_run("mb", token="shared-token", task_id="t") for _ in range(2))
    for body in ({"task_id": "t"}, {"task_id": "\0\ud83d", "caller_run_id": ["x"]}):
        post(run, body=body, url=f"{own_server.url}/mb/failed")
        latest = client.unmatched()[0]
        assert (latest.run_id, "no route takes" in latest.detail) == (None, True)


def test_behind_an_admin_token_a_callback_to_our_own_routes_is_kept(database):
    with Server(database=database, admin_token="admin-secret") as server:
        client = Client(server.url, admin_token="admin-secret")
        run = client.create_run("mb")
        for path in ("/", "/_control/runs"):
            problem(post(run, url=server.url + path), 401, "admin_token_required")
        request("POST", f"{server.url}/_control/runs", {"profile": "mb"})
        kept = [(each.path, each.run_id) for each in client.unmatched()]
        assert kept == [("/_control/runs", run.id), ("/", run.id)]


def test_a_browsers_own_requests_and_mistaken_control_calls_are_not_kept(own_server):
    for path in ("/favicon.ico", "/apple-touch-icon.png", "/.well-known/x", "/runs/gone", "/_control/x"):  # fmt: skip
        assert request("GET", own_server.url + path).status == 404
    assert request("POST", f"{own_server.url}/_control/runs", {"profile": "x"}).status == 422
    assert request("POST", f"{own_server.url}/", b"profile=x", FORM).status == 422
    assert Client(own_server.url).unmatched() == []


@pytest.mark.parametrize("browser", [{"Accept": "text/html,*/*"}, {"User-Agent": "Mozilla/5.0"}])
def test_a_browsers_get_is_not_a_lost_callback_but_a_senders_is(new_run, client, browser):
    run = new_run("mb")
    url = run.callbacks["platform_terminal"]

    def kept():
        return [each.http_status for each in client.unmatched() if each.run_id == run.id]

    for method, target in [("GET", url), ("HEAD", url), ("OPTIONS", url), ("GET", f"{url}/x")]:
        assert request(method, target, headers=browser).status in (404, 405)
    assert kept() == []
    request("GET", url)
    request("GET", f"{url}/x", headers=browser | {"Authorization": f"Bearer {run.token}"})
    assert kept() == [404, 405]


def test_all_are_reachable_by_paging_and_a_new_run_does_not_inherit_a_deleted_ones(own_server):
    client = Client(own_server.url)
    run = client.create_run("mb", id="r")
    for number in range(30):
        post(run, url=f"{own_server.url}/wrong/{number}")
    assert "30 unmatched requests" in page(own_server.url)
    for start in ("/unmatched", "/unmatched?run=r"):
        first = page(own_server.url + start)
        older = html.unescape(re.search(r'id="older"[^>]* href="([^"]+)', first)[1])
        shown = re.findall(r"POST /wrong/(\d+)", first + page(own_server.url + older))
        assert shown == [str(number) for number in reversed(range(30))]
    assert "POST /wrong/29" in page(f"{own_server.url}/runs/r")
    client.delete_run("r")
    client.create_run("mb", id="r")
    assert "/wrong/" not in page(f"{own_server.url}/runs/r")


def test_a_doubled_first_slash_is_accepted_with_a_warning(run, client):
    with connect(run.callbacks["failed"]) as connection:
        sent = head(run, "failed", "Content-Length: 2").replace(b"POST /", b"POST //")
        connection.sendall(sent + b"{}")
        assert connection.recv(12) == b"HTTP/1.1 200"
    assert "doubled_slash" in [warning.code for warning in client.events(run.id)[0].warnings]


@pytest.mark.parametrize(
    ("extra", "words"),
    [(" ", "U+0020 SPACE"), ("\u200b", "U+200B ZERO WIDTH SPACE"), ("\n", "U+000A")],
)
def test_a_task_id_that_only_looks_right_is_explained(run, extra, words):
    detail = problem(post(run, task_id=run.task_id + extra), 409, "task_id_mismatch")["detail"]
    assert f"its character {len(run.task_id) + 1} is {words}" in detail
    lookalike = run.task_id.replace("a", "\N{CYRILLIC SMALL LETTER A}")
    assert "its character 2 is U+0430 CYRILLIC" in post(run, task_id=lookalike).json()["detail"]
    assert "its character" not in post(run, task_id="task_other").json()["detail"]


@pytest.mark.parametrize(("profile", "callback"), [("mb", "platform_terminal"), ("mai", "failed")])
def test_a_callback_at_another_runs_url_shows_on_both_pages(new_run, server, client, profile, callback):  # fmt: skip
    meant, other = new_run(profile), new_run("mb")
    url = other.callbacks[callback]
    reply = post(meant, callback, url=url)
    stranger = post(meant, callback, url=new_run("mb").callbacks[callback], headers={"Authorization": "Bearer no"})  # fmt: skip
    assert problem(reply, 401, "invalid_token") == stranger.json()

    pages = {run.id: page(f"{server.url}/runs/{run.id}") for run in (meant, other)}
    assert (
        f'href="/runs/{other.id}"' in pages[meant.id] and "went to a wrong URL" in pages[meant.id]
    )
    assert f'href="/runs/{meant.id}"' in pages[other.id] and "seems meant for" in pages[other.id]
    assert meant.callbacks[callback] in client.unmatched()[0].detail
    assert [client.get_run(run.id).status for run in (meant, other)] == ["running"] * 2
    client.delete_run(other.id)
    assert f'href="/runs/{other.id}"' not in page(f"{server.url}/runs/{meant.id}")


def test_another_runs_token_with_this_runs_ids_is_blamed_on_the_token(new_run, client):
    run, owner = new_run(), new_run()
    post(run, headers={"Authorization": f"Bearer {owner.token}"})
    assert f"has the token of run `{owner.id}`, but not" in client.events(run.id)[0].detail
    assert owner.id not in [each.run_id for each in client.unmatched()]
