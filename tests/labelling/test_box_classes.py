import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from labelling.review_page import drag_mouse, load_frames, open_page, press_key, run_server
from midge.datasets.yolo import open_dataset
from midge.labelling.propose import label
from midge.labelling.review import Review


def test_label_stores_classes_and_proposes_only_those(midge, frames):
    assert midge("label", frames, "--classes", "ball, cone")[0] == 0
    assert not any(frame.boxes for frame in load_frames(frames).values())
    assert label(frames).proposal_count == 0
    assert Review(frames).list_frames()["classes"] == ["ball", "cone"]
    assert label(frames, classes=["ball", "palm"]).proposal_count == 18
    assert sum(len(frame.boxes) for frame in load_frames(frames).values()) == 12


def test_label_rejects_empty_class_name(midge, frames):
    status, _, stderr = midge("label", frames, "--classes", "ball,")
    assert status == 2 and "a class name" in stderr and not (frames / "classes.txt").exists()


@pytest.mark.slow
def test_digit_key_sets_class_that_collect_keeps(midge, page, frames):
    label(frames, classes=["palm", "<b>ball", "cone"])
    with run_server(frames) as server:
        open_page(page, server.url)
        page.get_by_role("button", name="hall").click()
        page.select_option("#order", "time")
        expect(page.locator("#name")).to_have_text("hall / 000000.png")
        drag_mouse(page, (0.1, 0.2), (0.4, 0.5))
        page.keyboard.press("2")
        expect(page.locator(".selected span")).to_have_text("<b>ball")
        drag_mouse(page, (0.6, 0.6), (0.9, 0.9))
        page.keyboard.press("3")
        expect(page.locator(".selected span")).to_have_text("cone")
        drag_mouse(page, (0.25, 0.35), (0.3, 0.4))
        press_key(page, "p", "2 of 6")
    last_line = (frames / "hall/decisions.jsonl").read_text().splitlines()[-1]
    assert json.loads(last_line)["format"] == 2
    assert midge("data", "collect", frames, "--out", "d", "--val", 0, "--test", 0)[0] == 0
    (sample,) = open_dataset(Path("d")).read_samples("train")
    assert [x.target_name for x in sample.labels] == ["<b>ball", "cone"]
