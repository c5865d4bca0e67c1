import pytest

from receivers.client import Client
from receivers.server import Server
from tests.helpers import post
from tests.standin.web.browser.helpers import clipboard, expect, is_styled, run_curl_line

pytestmark = pytest.mark.browser


def test_a_run_is_created_by_keyboard_and_its_callback_arrives_without_a_reload(page, own_server):
    page.goto(own_server.url)
    page.get_by_label("New run on").focus()
    for key in ("ArrowDown", "Tab", "t", "1", "Enter"):
        page.keyboard.press(key)
    token = page.locator("#token").inner_text()
    expect(page.locator("#headline")).to_contain_text("nothing_arrived")

    run_curl_line(page)

    expect(page.locator("#timeline")).to_contain_text("200 closed")
    expect(page.locator(".node.current")).to_have_text("failed")
    expect(page.locator("#token")).to_have_text(token)  # so the page was not reloaded
    page.reload()
    assert token not in page.content()
    [run] = Client(own_server.url).list_runs()
    assert (run.profile, run.task_id) == ("mb", "t1")


def test_a_double_click_creates_one_run_and_the_form_works_again_after_back(page, own_server):
    page.goto(own_server.url)
    # The first request is on its way when the second click comes, and its reply is not back yet.
    posts = []
    page.route(f"{own_server.url}/", lambda route: posts.append(route) if route.request.method == "POST" else route.continue_())  # fmt: skip
    page.evaluate("""() => {
        const button = document.querySelector("button.primary");
        button.click();
        setTimeout(() => button.click(), 200);
    }""")
    page.wait_for_timeout(700)
    assert len(posts) == 1
    posts[0].continue_()
    expect(page.locator("#token")).to_be_visible()
    page.unroute_all()
    page.go_back()
    page.get_by_role("button", name="Create run").dblclick()
    expect(page.locator("#token")).to_be_visible()
    assert len(list(Client(own_server.url).list_runs())) == 2


def test_a_lost_token_is_replaced_and_the_run_is_deleted(page, own_server):
    client = Client(own_server.url)
    run = client.create_run("mb")
    page.goto(f"{own_server.url}/runs/{run.id}")
    page.get_by_text("Lost the token?").press("Enter")
    page.get_by_role("button", name="Make a new token").press("Enter")
    token = page.locator("#token").inner_text()
    page.reload()  # must not replace the token again
    assert post(run).status == 401
    assert post(run, headers={"Authorization": f"Bearer {token}"}).status == 200

    page.get_by_text("Delete this run").press("Enter")
    page.get_by_role("button", name="Delete the run").press("Enter")
    expect(page.get_by_text("No runs yet")).to_be_visible()
    assert list(client.list_runs()) == []


@pytest.mark.parametrize("has_api", [True, False], ids=["secure context", "plain HTTP"])
def test_the_copy_buttons_work_from_the_keyboard(page, server, has_api):
    if not has_api:
        page.add_init_script("navigator.clipboard.writeText = undefined")
    page.goto(server.url)
    page.get_by_role("button", name="Create run").click()
    for name, source in [("the token", "token"), ("the curl command", "curl"), ("the URL of failed", "url-failed")]:  # fmt: skip
        button = page.get_by_role("button", name=f"Copy {name}")
        button.press("Enter")
        expect(page.locator("#copied")).to_be_in_viewport()
        assert clipboard(page) == page.locator(f"#{source}").inner_text()
        expect(button).to_be_focused()


def test_signing_in_with_the_admin_token(new_page, database):
    with Server(database=database, admin_token="admin-secret") as server:
        stranger = new_page(http_credentials={"username": "", "password": "wrong"})
        assert stranger.goto(server.url).status == 401
        expect(stranger.locator("main code").first).to_contain_text("Authorization: Bearer")
        assert is_styled(stranger) and "`" not in stranger.inner_text("main")

        page = new_page(http_credentials={"username": "", "password": "admin-secret"})
        page.goto(server.url)
        page.get_by_role("button", name="Create run").click()
        run_curl_line(page)
        with page.expect_download() as download:
            page.get_by_text("Download the").click()
        assert b"platform_terminal" in download.value.path().read_bytes()
