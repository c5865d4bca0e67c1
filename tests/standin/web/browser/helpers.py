import subprocess

import pytest

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=20_000)

PHONE = {"width": 360, "height": 700}


def run_curl_line(page, *options):
    command = " ".join([page.locator("#curl").inner_text(), "--noproxy '*'", *options])
    subprocess.run(command, shell=True, check=True)


def is_styled(page):
    page.wait_for_load_state()
    return page.evaluate("getComputedStyle(document.querySelector('.bar')).display") == "flex"


def clipboard(page):
    page.context.grant_permissions(["clipboard-read"])
    return page.evaluate("navigator.clipboard.readText()")
