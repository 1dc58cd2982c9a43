"""Helpers that drive the review page through Playwright."""

import threading
from contextlib import contextmanager

from playwright.sync_api import expect

from midge.labelling.scene import open_scenes
from midge.labelling.server import ReviewServer

MARKUP = "<img src=x onerror=alert(1)>"
EDITABLE_BOXES = ".box:not(.suggestion)"


@contextmanager
def run_server(directory):
    server = ReviewServer(directory)
    thread = threading.Thread(target=server.serve)
    thread.start()
    try:
        yield server
    finally:
        server.stop()
        thread.join()


def load_frames(directory):
    """Return the frames on the disk, by the names that the page shows."""
    scenes = open_scenes(directory)
    return {f"{s.name} / {frame.path.name}": frame for s in scenes for frame in s.frames}


def load_states(directory):
    """Return the state of each frame on the disk that is not open."""
    frames = load_frames(directory)
    return {name: frame.state for name, frame in frames.items() if frame.state != "open"}


def open_page(page, url):
    page.goto(url)
    page.wait_for_selector(".editor")


def wait_until_ready(page):
    """Wait until the frames have been visible for long enough to be decided."""
    page.wait_for_function(
        "() => document.querySelector('[data-action=pass]').ariaDisabled == 'false'"
    )


def press_key(page, key, expected_position=None):
    """Press `key`, wait for the caption's `expected_position`, and return the previous name."""
    if key in (" ", "Enter", "p", "f", "n", "x"):
        wait_until_ready(page)
    name = page.inner_text("#name")
    page.keyboard.press(key)
    if expected_position is not None:
        expect(page.locator("#position")).to_have_text(expected_position)
    return name


def move_mouse(page, x, y):
    """Move the mouse to `x` and `y`, which are normalized to the image in the editor."""
    area = page.locator(".editor").bounding_box()
    page.mouse.move(area["x"] + x * area["width"], area["y"] + y * area["height"])


def drag_mouse(page, start, end):
    move_mouse(page, *start)
    page.mouse.down()
    move_mouse(page, *end)
    page.mouse.up()
