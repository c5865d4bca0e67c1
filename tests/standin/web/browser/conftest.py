"""The pages in Chromium: `pytest -m browser`."""

import shutil

import pytest


@pytest.fixture(scope="package")
def browser():
    from playwright.sync_api import sync_playwright

    names = ("chromium", "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    assert path, "These tests need Chromium on the PATH."
    with sync_playwright() as driver:
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        yield driver.chromium.launch(executable_path=path, args=[*quiet, "--no-proxy-server"])


@pytest.fixture
def new_page(browser):
    """Fails the test on any script error, dialog or breach of the content security policy."""
    pages, errors = [], []

    def open_page(**options):
        pages.append(page := browser.new_page(**options))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: errors.append(dialog))
        page.on("console", lambda line: "Security Policy" in line.text and errors.append(line))
        return page

    yield open_page
    for page in pages:
        page.close()
    assert errors == []


@pytest.fixture
def page(new_page):
    return new_page()
