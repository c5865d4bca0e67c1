import pytest

from receivers.client import Client
from receivers.server import Server
from tests.helpers import post
from tests.standin.web.browser.helpers import PHONE, clipboard, expect

pytestmark = pytest.mark.browser


def send(page, *names):
    for name in names:
        page.locator(f"#send-{name}").press("Enter")
        page.wait_for_url(f"**step={name}#playground")


@pytest.mark.parametrize("script", [True, False], ids=["with script", "without"])
def test_the_playground_shows_what_each_profile_does(new_page, server, script):
    page = new_page(java_script_enabled=script)
    page.goto(f"{server.url}/spec")
    send(page, "update", "reason", "platform", "result")
    later = ["422 unknown_reason_kind", "200 closed", "200 event_only"]
    expect(page.locator("#played-mai li .pill")).to_have_text(["200 updated", *later])
    expect(page.locator("#played-mb li .pill")).to_have_text(["404 unknown_callback", *later])
    expect(page.locator("#played-mb pre:visible")).to_contain_text(["/gwr_1/result", "mb-late"])
    page.locator("#undo").press("Enter")
    expect(page.locator("#played-mai li")).to_have_count(3)
    page.locator("#reset").press("Enter")
    expect(page.locator("#played-mai")).to_contain_text("Nothing has been sent")


def test_the_url_follows_the_steps_through_links_back_and_forward_and_can_be_shared(page, server):
    page.goto(f"{server.url}/spec")
    steps = page.locator("#played-mai li .pill")
    send(page, "update")
    page.locator("#played-mai").get_by_role("link", name="mai-update").click()
    expect(page).to_have_url(f"{server.url}/spec?step=update#mai-update")
    send(page, "platform")
    expect(steps).to_have_count(2)
    for move, count in [(page.go_back, 1), (page.go_back, 1), (page.go_back, 0), (page.go_forward, 1)]:  # fmt: skip
        move()
        expect(steps).to_have_count(count)
        assert page.url.count("step=") == count
    page.get_by_role("button", name="Copy the link").press("Enter")
    expect(page.locator("#copied")).to_be_visible()
    assert clipboard(page) == page.url == f"{server.url}/spec?step=update#playground"


def test_the_focus_stays_on_the_last_step_and_on_the_last_undo(page, server):
    page.goto(f"{server.url}/spec?" + "step=update&" * 11)
    send(page, "failed")
    expect(page.locator("#send-failed")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("#latest")).to_contain_text("could not be played")
    assert page.url.count("step=") == 12
    page.goto(f"{server.url}/spec?step=update")
    page.locator("#undo").press("Enter")
    expect(page.locator("#played-mai")).to_contain_text("Nothing has been sent")
    expect(page.locator("#undo")).to_be_focused()


def test_a_step_that_fails_says_so_in_view_and_leaves_the_url(page, own_server):
    page.goto(f"{own_server.url}/spec")
    send(page, "update")
    url = page.url
    own_server.stop()
    page.locator("#send-failed").click()
    expect(page.locator("#stale")).to_be_in_viewport(ratio=1)
    assert page.url == url


def test_on_a_phone_the_answer_is_in_view_and_nothing_is_hidden_or_tiny(new_page, server):
    page = new_page(viewport=PHONE, has_touch=True)
    page.goto(f"{server.url}/spec#playground")
    page.locator("#send-update").tap()
    expect(page.locator("#latest").get_by_text("404 unknown_callback")).to_be_in_viewport(ratio=1)
    assert min(page.locator("#undo").bounding_box()[side] for side in ("width", "height")) >= 44
    edges = page.locator("main :is(td, th)").evaluate_all("all => all.map(cell => cell.getBoundingClientRect().right)")  # fmt: skip
    assert max(edges) <= PHONE["width"] - 16


def test_an_errors_type_leads_to_its_row_without_the_admin_token(page, database):
    with Server(database=database, admin_token="admin-secret") as server:
        run = Client(server.url, admin_token="admin-secret").create_run("mb")
        page.goto(post(run, state="done").json()["type"])
        expect(page.locator("li:target")).to_contain_text("422 invalid_state")
        expect(page.locator("li:target")).to_be_in_viewport()
