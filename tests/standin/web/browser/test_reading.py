import pytest

from receivers.client import Client
from receivers.server import Server
from tests.helpers import post
from tests.postgres import Cluster
from tests.standin.web.browser.helpers import PHONE, expect

pytestmark = pytest.mark.browser


def find_a_run_and_read_it(page, server):
    client = Client(server.url)
    run = client.create_run("mai", id="wanted", task_id="École_100%")
    client.create_run("mai", task_id="ecole_1000")
    post(run, "delivery_update", {"text": "任务" * 2000})
    post(run, task_id=f"{run.task_id}\u200b")
    page.goto(f"{server.url}/runs?utm_source=chat")
    page.get_by_label("Run id or task id").fill(" éCOLE_100% ")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.get_by_role("link", name="wanted").click()
    expect(page.locator("#why")).to_contain_text("Updates accepted")
    expect(page.locator("#event-1 pre")).to_contain_text("任务任务")
    page.get_by_role("link", name="Show only the refusals").click()
    expect(page.locator("#events li")).to_have_count(1)
    expect(page.locator("#events .mend")).to_contain_text(r'"École_100%\u200b"')


def test_a_run_is_found_and_read(page, own_server):
    find_a_run_and_read_it(page, own_server)


def test_a_run_is_found_and_read_on_postgresql(page):
    with Cluster() as cluster, Server(database=f"{cluster.url}/postgres") as server:
        find_a_run_and_read_it(page, server)


def test_markup_and_chinese_in_a_summary_are_shown_as_written(page, server, new_run):
    run, summary = new_run(), "任务失败 <img src=x onerror=alert(1)><script>alert(2)</script>"
    page.goto(f"{server.url}/runs/{run.id}")
    post(run, terminal_summary=summary)
    for _ in ("live", "reloaded"):
        expect(page.locator("#overview")).to_contain_text(summary)
        expect(page.locator("#timeline pre")).to_contain_text(summary)
        assert page.locator("main img, main script").count() == 0
        page.reload()


def test_spaces_are_shown_as_they_were_sent(page, server, new_run):
    run, text = new_run(task_id="a b"), "\n  the  task,   failed "
    post(run, task_id="a  b"), post(run, body=text.encode())
    page.goto(f"{server.url}/runs/{run.id}")
    assert '"a  b"' in page.inner_text("#event-1 .mend")
    assert page.inner_text("#event-2 pre") == text


def test_no_page_overflows_a_phone(new_page, server, new_run):
    run = new_run("mai", id="x" * 128, task_id="y" * 256)
    post(run, state="z" * 500), post(run, terminal_summary="z" * 5000)
    post(run, url=run.callbacks["failed"] + "z" * 300)
    page = new_page(viewport=PHONE)
    for path in ("/", f"/runs/{run.id}", "/unmatched", "/spec?step=reason"):
        page.goto(server.url + path)
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], path


def test_a_callback_to_the_wrong_profile_is_explained_on_its_runs_page(page, own_server):
    run = Client(own_server.url).create_run("mb")
    page.goto(f"{own_server.url}/runs/{run.id}")
    right = run.callbacks["platform_terminal"]
    post(run, url=right.replace("/mb/", "/mai/"))
    for words in ("which is MB's", right):
        expect(page.locator("#unmatched")).to_contain_text(words)
    page.get_by_role("link", name="Runs").click()
    expect(page.locator("tr.open")).to_contain_text("1 request went to a wrong URL")
    page.locator("#headline").get_by_role("link", name="1 unmatched request").click()
    page.get_by_role("link", name="Open the run").click()
    expect(page.locator("h1")).to_contain_text(run.id)
