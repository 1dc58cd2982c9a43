import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from labelling.review_page import MARKUP, run_server
from midge.labelling.propose import label


@pytest.fixture
def server(frames):
    (frames / "lab").rename(frames / MARKUP)
    label(frames)
    with run_server(frames) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])


@pytest.fixture
def page(browser):
    """A tab in a new browser profile. An uncaught error in any of its tabs fails the test."""
    context, errors = browser.new_context(), []
    context.on("weberror", lambda event: errors.append(event.error))
    yield context.new_page()
    context.close()
    assert not errors
