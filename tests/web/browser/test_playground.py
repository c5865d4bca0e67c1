import pytest

from tests.web.browser.helpers import expect

pytestmark = pytest.mark.browser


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
