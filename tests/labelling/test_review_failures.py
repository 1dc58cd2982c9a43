"""The review page must keep every edit and mark, and must decide only frames that were seen."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from labelling.review_page import (
    EDITABLE_BOXES,
    drag_mouse,
    load_frames,
    load_states,
    move_mouse,
    open_page,
    press_key,
    run_server,
    wait_until_ready,
)
from midge.labelling.propose import label

FRAME_COUNT = 45
BOX, OTHER_BOX = (0.1, 0.2, 0.4, 0.5), (0.6, 0.6, 0.9, 0.9)
PRESS_SPACE_REPEATEDLY = """async () => {
  let startMs;
  for (let count = 0; count < 10; count++) {
    const event = new KeyboardEvent("keydown", { key: " ", bubbles: true });
    // Exactly 80 ms apart, even if the timer is late.
    startMs ??= event.timeStamp;
    Object.defineProperty(event, "timeStamp", { value: startMs + 80 * count });
    document.body.dispatchEvent(event);
    await new Promise((resolve) => setTimeout(resolve, 80));
  }
}"""


def get_name(index):
    return f"room / {index:02}.png"


def draw_box(page, box=BOX):
    drag_mouse(page, box[:2], box[2:])


def assert_boxes(actual, *expected):
    np.testing.assert_allclose(np.reshape(actual, (-1, 4)), expected, atol=0.005)


def mark_frame(page, index):
    page.get_by_title(get_name(index)).click()


def assert_marked(page, *indices):
    tiles = page.locator(".tile.marked")
    expect(tiles).to_have_count(len(indices))
    assert [tile.get_attribute("title") for tile in tiles.all()] == list(map(get_name, indices))


@pytest.fixture
def directory(tmp_path):
    """One scene of blank frames without proposed boxes, which every order lists by name."""
    directory = tmp_path / "Bob's $frames"
    (directory / "room").mkdir(parents=True)
    for index in range(FRAME_COUNT):
        Image.new("L", (162, 122), 90 + index).save(directory / f"room/{index:02}.png")
    label(directory)
    return directory


@pytest.fixture
def url(directory, page):
    with run_server(directory) as server:
        open_page(page, server.url)
        yield server.url


@pytest.mark.slow
def test_edit_survives_arrows_reload_sheet_pass_and_undo(page, url, directory):
    draw_box(page)
    press_key(page, "ArrowRight", "2 of 45")
    press_key(page, "u")
    press_key(page, "ArrowLeft", "1 of 45")
    expect(page.locator(EDITABLE_BOXES)).to_have_count(1)
    expect(page.locator("#saved")).to_have_text("Saved; 1 edited or marked")
    page.evaluate("localStorage.clear()")
    page.reload()
    expect(page.locator(EDITABLE_BOXES)).to_have_count(1)
    assert load_states(directory) == {}

    press_key(page, "s", "1 to 20 of 45")
    expect(page.get_by_title(get_name(0)).locator(".box")).to_have_count(1)
    press_key(page, " ", "21 to 40 of 45")
    assert_boxes(load_frames(directory)[get_name(0)].boxes, BOX)
    expect(page.locator("#saved")).to_have_text("All decisions saved")
    press_key(page, "u", "1 to 20 of 45")
    assert load_states(directory) == {}
    assert_boxes(load_frames(directory)[get_name(0)].decision.edited_boxes, BOX)


@pytest.mark.slow
def test_marks_survive_arrows_undo_and_reload(page, url, directory):
    press_key(page, "s", "1 to 20 of 45")
    mark_frame(page, 3)
    press_key(page, "ArrowRight", "21 to 40 of 45")
    press_key(page, "ArrowLeft", "1 to 20 of 45")
    assert_marked(page, 3)
    press_key(page, " ", "21 to 40 of 45")
    mark_frame(page, 25)
    press_key(page, "u", "1 to 20 of 45")
    assert_marked(page, 3)
    assert load_states(directory) == {}

    open_page(page, url)
    press_key(page, "s", "1 to 20 of 45")
    press_key(page, " ", "21 to 40 of 45")
    press_key(page, " ", "41 to 45 of 45")
    expected = {get_name(index): "failed" if index in (3, 25) else "passed" for index in range(40)}
    assert load_states(directory) == expected


@pytest.mark.slow
def test_burst_of_spaces_decides_only_the_visible_frames(page, url, directory):
    wait_until_ready(page)
    page.evaluate(PRESS_SPACE_REPEATEDLY)
    press_key(page, "s", "1 to 20 of 44")
    wait_until_ready(page)
    page.evaluate(PRESS_SPACE_REPEATEDLY)
    press_key(page, "ArrowRight", "41 to 44 of 44")
    assert list(load_states(directory)) == [get_name(index) for index in range(21)]


@pytest.mark.slow
def test_key_pressed_before_frame_has_loaded_is_ignored(page, url, directory):
    page.route("**/*.png", lambda route: None)
    wait_until_ready(page)
    with page.expect_request("**/*.png"):
        page.keyboard.press("s")
    page.keyboard.press("p")
    page.unroute_all()
    expect(page.locator("#notice")).to_be_visible()
    assert load_states(directory) == {}


@pytest.mark.slow
def test_letters_in_focused_selector_only_choose_a_list(page, url, directory):
    wait_until_ready(page)
    page.focus("#order")
    page.keyboard.type("pfnx")
    page.focus("#show")
    page.keyboard.type("all f")
    page.keyboard.press("Escape")
    press_key(page, "ArrowRight", "2 of 45")
    expect(page.locator("#show")).to_have_value("all")
    assert load_states(directory) == {}


@pytest.mark.slow
def test_second_tab_keeps_corrected_boxes_and_its_own_edit(page, url, directory):
    second_tab = page.context.new_page()
    open_page(second_tab, url)
    draw_box(page)
    press_key(page, "p", "2 of 45")
    press_key(second_tab, "p", "1 of 44")
    expect(second_tab.locator("#error")).to_contain_text("another tab")
    assert_boxes(load_frames(directory)[get_name(0)].boxes, BOX)

    draw_box(page)
    press_key(page, "p", "3 of 45")
    draw_box(second_tab, OTHER_BOX)
    expect(second_tab.locator("#position")).to_have_text("1 of 43")
    frame = load_frames(directory)[get_name(1)]
    assert_boxes(frame.boxes, BOX)
    assert_boxes(frame.decision.edited_boxes, BOX, OTHER_BOX)
    press_key(page, "u")
    expect(page.locator("#error")).to_contain_text("another tab")
    assert load_frames(directory)[get_name(1)] == frame


@pytest.mark.slow
def test_fail_and_discard_keep_drawn_boxes(page, url, directory):
    draw_box(page)
    press_key(page, "p", "2 of 45")
    draw_box(page, OTHER_BOX)
    press_key(page, "x", "3 of 45")
    page.select_option("#show", "passed")
    expect(page.locator("#position")).to_have_text("1 of 1")
    press_key(page, "f", "")
    first, second, *_ = load_frames(directory).values()
    assert (first.state, second.state) == ("failed", "discarded")
    assert_boxes(second.decision.edited_boxes, OTHER_BOX)

    open_page(page, url)
    page.select_option("#show", "drafts")
    expect(page.locator("#position")).to_have_text("1 of 2")
    press_key(page, "p", "2 of 2")
    assert_boxes(load_frames(directory)[get_name(0)].boxes, BOX)
    press_key(page, "r")
    expect(page.locator("#saved")).to_have_text("All decisions saved")
    assert not load_frames(directory)[get_name(1)].decision.has_draft


@pytest.mark.slow
def test_right_click_removes_inner_box_and_key_waits_for_drag(page, url, directory):
    draw_box(page, (0.4, 0.4, 0.6, 0.6))
    draw_box(page, (0.2, 0.2, 0.8, 0.8))
    move_mouse(page, 0.5, 0.5)
    page.mouse.down(button="right")
    page.mouse.up(button="right")
    move_mouse(page, 0.05, 0.05)
    page.mouse.down()
    move_mouse(page, 0.15, 0.15)
    press_key(page, "p")
    page.mouse.up()
    expect(page.locator("#position")).to_have_text("2 of 45")
    boxes = load_frames(directory)[get_name(0)].boxes
    assert_boxes(boxes, (0.2, 0.2, 0.8, 0.8), (0.05, 0.05, 0.15, 0.15))


@pytest.mark.slow
def test_last_sheet_ends_with_runnable_command_and_back_works(page, url, directory, midge):
    draw_box(page)
    press_key(page, "s", "1 to 20 of 45")
    press_key(page, "ArrowRight", "21 to 40 of 45")
    press_key(page, " ", "41 to 45 of 45")
    press_key(page, " ", "1 to 20 of 20")
    press_key(page, "ArrowLeft", "41 to 45 of 45")
    press_key(page, "ArrowRight", "1 to 20 of 20")
    Path("data/round-1").mkdir(parents=True)
    press_key(page, " ", "")
    script = f'midge() {{ "$0" -m midge "$@"; }}; {page.inner_text("#viewport code")}'
    subprocess.run(["sh", "-c", script, sys.executable], cwd=directory, check=True)
    assert len(list(Path("data/round-2/train/images").iterdir())) == FRAME_COUNT
    press_key(page, "ArrowLeft", "1 to 20 of 20")


@pytest.mark.slow
def test_page_reports_stopped_server_and_recovers_after_restart(page, directory):
    with run_server(directory) as server:
        open_page(page, server.url)
    draw_box(page)
    expect(page.locator("#error")).to_contain_text("Not saved: midge review has stopped")
    press_key(page, "s", "1 to 20 of 45")
    expect(page.locator(".cell").last).to_have_text("19.png is not loaded: no connection.")
    expect(page.locator("#saved")).to_have_text("1 frame kept in this browser")

    with run_server(directory) as restarted:
        assert restarted.url != server.url
        open_page(page.context.new_page(), restarted.url)
        expect(page.locator(".tile")).to_have_count(20)
        expect(page.locator("#error")).to_be_hidden()
        press_key(page, " ", "21 to 40 of 45")
    assert_boxes(load_frames(directory)[get_name(0)].boxes, BOX)


@pytest.mark.slow
def test_edit_and_mark_made_after_kill_are_saved_after_restart(page, directory):
    command = [sys.executable, "-m", "midge", "review", directory, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            open_page(page, json.loads(process.stdout.readline())["url"])
            press_key(page, "s", "1 to 20 of 45")
        finally:
            process.kill()
    mark_frame(page, 7)
    press_key(page, "s", "1 of 45")
    draw_box(page)
    expect(page.locator("#saved")).to_have_text("2 frames kept in this browser")

    with run_server(directory) as restarted:
        open_page(page, restarted.url)
        expect(page.locator("#saved")).to_have_text("Saved; 2 edited or marked")
    frames = load_frames(directory)
    assert_boxes(frames[get_name(0)].decision.edited_boxes, BOX)
    assert frames[get_name(7)].decision.marked
