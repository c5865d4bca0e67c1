"""The pages in Chromium: `pytest -m browser`."""

import shutil
import subprocess

import pytest

from receivers.client import Client
from receivers.server import Server
from tests.helpers import post

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=20_000)

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def browser():
    path = (
        shutil.which("chromium")
        or shutil.which("chromium-browser")
        or shutil.which("google-chrome")
    )
    assert path, "These tests need Chromium on the PATH."
    with playwright.sync_playwright() as driver:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        yield driver.chromium.launch(executable_path=path, args=[*quiet, "--no-proxy-server"])


@pytest.fixture
def page(browser):
    """Fails its test on any script error, dialog or breach of the content security policy."""
    page, faults = browser.new_page(), []
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda message: "Security Policy" in message.text and faults.append(message))
    yield page
    page.close()
    assert faults == []


def test_a_run_is_created_by_keyboard_and_its_callback_arrives_without_a_reload(page, own_server):
    page.goto(own_server.url)
    page.get_by_label("New run on").focus()
    for key in ("ArrowDown", "Tab", "t", "1", "Enter"):
        page.keyboard.press(key)
    token = page.locator("#token").inner_text()
    expect(page.locator("#headline")).to_contain_text("nothing_arrived")

    subprocess.run(page.locator("#curl").inner_text() + " --noproxy '*'", shell=True, check=True)

    expect(page.locator("#timeline")).to_contain_text("200 closed")
    expect(page.locator(".node.current")).to_have_text("failed")
    expect(page.locator("#token")).to_have_text(token)  # so the page was not reloaded
    page.reload()
    assert token not in page.content()
    assert [(run.profile, run.task_id) for run in Client(own_server.url).list_runs()] == [
        ("mb", "t1")
    ]


def test_the_list_updates_live_keeps_its_focus_and_says_when_it_is_stale(page, own_server):
    client = Client(own_server.url)
    page.goto(own_server.url)
    run = client.create_run("mb", id="first")
    page.locator("#run-first").focus()
    post(run, state="done")
    client.create_run("mai")
    post(run, url=f"{own_server.url}/wrong")
    expect(page.locator("#unmatched")).to_contain_text("POST /wrong")
    expect(page.locator("tr.open").last).to_contain_text("all_rejected")
    expect(page.locator("#run-first")).to_be_focused()
    own_server.stop()
    expect(page.locator("#stale")).to_contain_text("do not answer")


def test_markup_and_chinese_in_a_summary_are_shown_as_written(page, server, new_run):
    run, summary = new_run(), "任务失败 <img src=x onerror=alert(1)><script>alert(2)</script>"
    page.goto(f"{server.url}/runs/{run.id}")
    post(run, terminal_summary=summary)
    for _ in ("live", "reloaded"):
        expect(page.locator("#overview")).to_contain_text(summary)
        expect(page.locator("#timeline pre")).to_contain_text(summary)
        assert page.locator("main img, main script").count() == 0
        page.reload()


@pytest.mark.parametrize("script", [True, False], ids=["with script", "without"])
def test_the_playground_shows_what_each_profile_does(browser, server, script):
    page = browser.new_page(java_script_enabled=script)
    page.goto(f"{server.url}/spec")
    for name in ("update", "reason", "platform", "result"):
        page.locator(f"#send-{name}").press("Enter")
        page.wait_for_url(f"**step={name}#playground")
    later = ["422 unknown_reason_kind", "200 closed", "200 event_only"]
    expect(page.locator("#played-mai li .pill")).to_have_text(["200 updated", *later])
    expect(page.locator("#played-mb li .pill")).to_have_text(["404 unknown_callback", *later])
    page.locator("#undo").press("Enter")
    expect(page.locator("#played-mai li")).to_have_count(3)
    page.locator("#reset").press("Enter")
    expect(page.locator("#played-mai")).to_contain_text("Nothing has been sent")
    page.close()


def test_the_admin_token_is_usable_from_a_browser(browser, database):
    with Server(database=database, admin_token="admin-secret") as server:
        page = browser.new_page(http_credentials={"username": "", "password": "admin-secret"})
        page.goto(server.url)
        page.get_by_role("button", name="Create run").click()
        subprocess.run(
            page.locator("#curl").inner_text() + " --noproxy '*'", shell=True, check=True
        )
        with page.expect_download() as download:
            page.get_by_text("bytes as sent").click()
        assert b"platform_terminal" in download.value.path().read_bytes()
        page.close()


def test_no_page_overflows_a_phone(page, server, new_run):
    run = new_run("mai", id="x" * 128, task_id="y" * 256)
    post(run, state="z" * 500), post(run, terminal_summary="z" * 5000)
    page.set_viewport_size({"width": 360, "height": 700})
    for path in ("/", f"/runs/{run.id}", "/spec?step=reason"):
        page.goto(server.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
