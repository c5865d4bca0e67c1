import signal

import pytest

from receivers.client import Client
from tests.helpers import post, serving
from tests.standin.web.browser.helpers import expect

pytestmark = pytest.mark.browser


def selection(page):
    return page.evaluate("getSelection().toString()")


def test_new_rows_keep_the_focus_the_selection_and_what_was_typed(page, own_server):
    client = Client(own_server.url)
    page.goto(own_server.url)
    page.get_by_label("Run id or task id").fill("half a wor")
    run = client.create_run("mb", id="first", task_id="task_1")
    page.locator("#run-first").focus()
    page.locator("#ids-first small").select_text()
    post(run, state="done")
    client.create_run("mai", id="second")
    post(run, url=f"{own_server.url}/wrong")
    expect(page.locator("#unmatched")).to_contain_text("POST /wrong")
    expect(page.locator("tr.open")).to_contain_text(["second", "all_rejected"])
    expect(page.locator("#run-first")).to_be_focused()
    assert selection(page) == "task_1"
    expect(page.get_by_label("Run id or task id")).to_have_value("half a wor")


def test_a_row_under_the_pointer_changes_but_does_not_move(page, own_server):
    client = Client(own_server.url)
    run = client.create_run("mb", id="first")
    page.goto(own_server.url)
    link = page.locator("#run-first")
    link.hover()
    place = link.bounding_box()
    post(run, state="done")
    expect(page.locator("#row-first")).to_contain_text("all_rejected")
    client.create_run("mb", id="second")
    expect(page.locator("#paused")).to_be_in_viewport()
    assert link.bounding_box() == place
    page.mouse.move(0, 0)
    expect(page.locator("#run-second")).to_be_visible()
    expect(page.locator("#paused")).to_be_hidden()


def test_selected_text_stays_until_the_reader_asks_for_the_update(page, server, new_run):
    run = new_run("mai")
    for number in range(25):
        post(run, "delivery_update", {"text": f"update {number}"})
    page.goto(f"{server.url}/runs/{run.id}")
    page.locator("#event-1 pre").select_text()
    post(run, "delivery_update")  # pushes the first event off the page
    expect(page.locator("#paused")).to_be_in_viewport()
    assert "update 0" in selection(page)
    page.get_by_role("button", name="Show them").press("Enter")
    expect(page.locator("#events li").last).to_contain_text("#26")
    expect(page.locator("#events li")).to_have_count(25)


def test_a_proxys_own_page_is_reported_and_the_updates_resume(page, own_server):
    page.goto(own_server.url)
    page.route(f"{own_server.url}/", lambda route: route.fulfill(body="<h1>Sign in</h1>"))
    expect(page.locator("#stale")).to_contain_text("out of date")
    page.unroute_all()
    Client(own_server.url).create_run("mb", id="later")
    expect(page.locator("#run-later")).to_be_visible()


def test_a_frozen_or_stopped_server_is_reported_wherever_the_page_is_scrolled(page, database):
    with serving("--database", database) as server:
        for _ in range(25):
            server.client.create_run("mb")
        page.goto(server.url)
        page.locator("footer").scroll_into_view_if_needed()
        banner = page.locator("#stale")
        server.send_signal(signal.SIGSTOP)
        expect(banner).to_contain_text("do not answer")
        expect(banner).to_be_in_viewport(ratio=1)
        server.send_signal(signal.SIGCONT)
        expect(banner).to_be_hidden()
    expect(banner).to_contain_text("do not answer")
