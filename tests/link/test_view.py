"""The live view in Chromium."""

import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from urllib.error import HTTPError
from urllib.parse import urljoin
from urllib.request import ProxyHandler, build_opener

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from decks import create_panning_frames, poll_in_background
from midge.link.view import LiveView
from midge.link.virtual.stream_server import StreamServer

TIMEOUT_MS = 60_000
RED = np.full((30, 40, 3), (200, 0, 0), np.uint8)


@pytest.fixture(autouse=True)
def _separate_key(monkeypatch, tmp_path):
    """The key sets the port, which another test's view must not take."""
    monkeypatch.setenv("MIDGE_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def page():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu"])
        yield browser.new_page(viewport={"width": 640, "height": 480})


@contextmanager
def start_recording(address, output_directory):
    """Yield the process of `midge record`, and the URL of its view."""
    arguments = "record", "--stream", address, "--out", output_directory, "--timeout", "600"
    command = [sys.executable, "-m", "midge", *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stderr.readline().split()[-1]
        finally:
            process.kill()


def wait_for_banner(page, text):
    """An empty `text` waits for a live image."""
    locator = page.locator(".stale p" if text else "body:not(.stale)")
    expect(locator).to_contain_text(text, timeout=TIMEOUT_MS)


@pytest.mark.slow
def test_view_reports_frozen_stream_and_exit_and_recovers(page, tmp_path):
    frame = create_panning_frames(1)[0]
    with poll_in_background(StreamServer(lambda: frame, ("127.0.0.1", 0))) as deck:
        with start_recording(deck.address, tmp_path / "first") as (process, url):
            page.goto(url)
            wait_for_banner(page, "")
            deck.frozen = True
            wait_for_banner(page, "Stale: no new frame")
            deck.frozen = False
            wait_for_banner(page, "")
            process.send_signal(signal.SIGKILL)
            wait_for_banner(page, "midge has exited")
        with start_recording(deck.address, tmp_path / "second") as (_, new_url):
            wait_for_banner(page, "")
            assert page.url == new_url != url


def test_view_dims_image_within_a_second(page):
    def get_corner_colour():
        screenshot = cv2.imdecode(np.frombuffer(page.screenshot(), np.uint8), cv2.IMREAD_COLOR)
        return screenshot[20, 20, ::-1]

    page.clock.install(time=0)
    page.clock.pause_at(1000)
    with LiveView() as view:
        page.goto(view.url)
        wait_for_banner(page, "Waiting for the first frame")
        while page.locator(".stale").count():  # A busy machine may deliver a frame late.
            view.show_image(lambda: RED)
            page.wait_for_timeout(100)
        assert get_corner_colour() == pytest.approx((200, 0, 0), abs=6)
        page.clock.run_for(800)
        assert page.locator("p").inner_text() == "Stale: no new frame for 1 s"
        assert get_corner_colour().max() < 30


def test_view_serves_frames_only_under_its_secret_path():
    open_url = build_opener(ProxyHandler({})).open
    with LiveView() as view, LiveView() as second_view:
        view.show_image(lambda: RED)
        assert open_url(view.url + "frame").headers["Content-Type"] == "image/jpeg"
        assert open_url(second_view.url).status == 200
        for path, status in (("/frame", "404"), ("/key", "404"), (f"/resume/{'0' * 64}", "403")):
            with pytest.raises(HTTPError, match=status):
                open_url(urljoin(view.url, path))
