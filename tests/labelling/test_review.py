import http.client
import json
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from labelling.review_page import MARKUP, drag_mouse, load_frames, open_page, press_key
from midge.labelling.propose import label

JSON = {"Content-Type": "application/json"}


@pytest.mark.slow
def test_keys_decide_frames_in_certainty_order_and_undo_reverts(page, server, frames):
    open_page(page, server.url)
    names = [press_key(page, key, f"{position} of 18") for position, key in enumerate(" fxn", 2)]
    assert [load_frames(frames)[n].state for n in names] == [
        "passed",
        "failed",
        "discarded",
        "passed",
    ]
    assert load_frames(frames)[names[3]].boxes == ()
    listing = server.review.list_frames()["frames"]
    certainty = {f"{f['scene']} / {f['name']}": f["certainty"] for f in listing}
    assert [certainty[name] for name in names] == sorted(certainty.values())[:4]

    press_key(page, "u", "4 of 18")
    press_key(page, "Control+z", "3 of 18")
    assert [load_frames(frames)[n].state for n in names] == ["passed", "failed", "open", "open"]
    page.reload()
    expect(page.locator("#scenes .count").first).to_have_text("2 / 18")
    expect(page.locator("#scenes .title")).to_have_text(["All scenes", MARKUP, "hall", "kitchen"])


@pytest.mark.slow
def test_editor_draws_moves_resizes_copies_and_removes_boxes(page, server, frames):
    open_page(page, server.url)
    page.get_by_role("button", name="hall").click()
    page.select_option("#order", "time")
    expect(page.locator("#name")).to_have_text("hall / 000000.png")
    drag_mouse(page, (0.4, 0.5), (0.1, 0.2))
    drag_mouse(page, (0.25, 0.35), (0.35, 0.45))
    drag_mouse(page, (0.5, 0.6), (0.7, 1.05))
    drag_mouse(page, (0.8, 0.1), (0.9, 0.2))
    page.keyboard.press("u")
    expect(page.locator(".box:not(.suggestion)")).to_have_count(1)
    drawn = press_key(page, "Enter", "2 of 6")
    page.keyboard.press("c")
    copied = press_key(page, "p", "3 of 6")
    page.keyboard.press("Delete")
    expect(page.locator("#pass")).to_have_text("Pass as no palm")
    page.keyboard.press("a")
    accepted = press_key(page, "p", "4 of 6")
    page.locator(".box:not(.suggestion)").click(button="right")
    removed = press_key(page, "p", "5 of 6")
    saved = load_frames(frames)
    assert saved[drawn].boxes[0] == pytest.approx((0.2, 0.3, 0.7, 1), abs=0.005)
    assert saved[copied].boxes == saved[drawn].boxes and saved[removed].boxes == ()
    assert saved[accepted].boxes == saved[accepted].proposed_boxes != ()


@pytest.mark.slow
def test_sheet_passes_all_but_marked_and_unreadable_frames(page, server, frames):
    (frames / "hall/000000.png").write_bytes(b"cut")
    page.goto(server.url)
    expect(page.locator("#viewport")).to_have_text("000000.png cannot be read.")
    press_key(page, "p")
    press_key(page, "s", "1 to 18 of 18")
    page.get_by_title("kitchen / 000003.png").click()
    press_key(page, " ", "1 to 1 of 1")
    others = {name: f.state for name, f in load_frames(frames).items() if f.state != "passed"}
    assert others == {"hall / 000000.png": "open", "kitchen / 000003.png": "failed"}
    press_key(page, "u", "1 to 18 of 18")
    assert {frame.state for frame in load_frames(frames).values()} == {"open"}


@pytest.mark.slow
def test_killed_server_keeps_decision_and_page_reports_unsaved_one(page, frames):
    label(frames)
    command = [sys.executable, "-m", "midge", "review", frames, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            open_page(page, json.loads(process.stdout.readline())["url"])
            name = press_key(page, "p", "2 of 18")
        finally:
            process.kill()
    press_key(page, "x")
    expect(page.locator("#error")).to_contain_text("Not saved")
    expect(page.locator("#position")).to_have_text("2 of 18")
    assert [n for n, frame in load_frames(frames).items() if frame.state != "open"] == [name]


def test_server_with_full_disk_rejects_decision_and_keeps_others(server, frames, full_disk):
    def post_pass(frame):
        connection = http.client.HTTPConnection((address := urlsplit(server.url)).netloc)
        updates = [{"id": frame["id"], "verdict": "pass", "boxes": []}]
        connection.request("POST", f"{address.path}decisions", json.dumps(updates), JSON)
        return connection.getresponse().status

    first, second, third, *_ = server.review.list_frames()["frames"]
    assert post_pass(first) == 200
    with full_disk(next(frames.rglob("decisions.jsonl")).stat().st_size + 20):
        assert post_pass(second) == 409
    assert post_pass(third) == 200
    passed_names = [
        frame.path.name for frame in load_frames(frames).values() if frame.state == "passed"
    ]
    assert passed_names == [first["name"], third["name"]]


def test_server_rejects_foreign_and_malformed_requests(server, frames):
    address = urlsplit(server.url)

    def request_status(path, body=None, headers=JSON):
        connection = http.client.HTTPConnection(address.netloc)
        path = path if path.startswith("/") else address.path + path
        connection.request("POST" if body else "GET", path, body and json.dumps(body), headers)
        return connection.getresponse().status

    update = {"id": server.review.list_frames()["frames"][0]["id"], "verdict": "pass", "boxes": []}
    assert address.hostname == "127.0.0.1"
    assert {request_status(path) for path in ("/", "/frames", "/guess/frames")} == {404}
    assert request_status("frames", headers={"Host": "elsewhere.invalid"}) == 400
    assert request_status("decisions", [update], JSON | {"Origin": "http://127.0.0.1:1"}) == 403
    assert request_status("decisions", [update], {"Content-Type": "text/plain"}) == 415
    for path in ("../server.py", "%2e%2e/server.py", "frames/..%2fhall%2f000000.png"):
        assert request_status(path) == 404
    for invalid_fields in (
        {"id": "../a"},
        {"verdict": "?"},
        {"boxes": [[0, 0, 2, 1]]},
        {"boxes": 3},
    ):
        assert request_status("decisions", [update, update | invalid_fields]) == 400
    assert not list(frames.rglob("decisions.jsonl"))
    assert (
        request_status("decisions", [update], JSON | {"Origin": f"http://{address.netloc}"}) == 200
    )


def test_review_without_proposals_or_free_port_fails(midge, server, frames, tmp_path):
    status, _, stderr = midge("review", frames, "--port", urlsplit(server.url).port)
    assert status == 2 and "in use" in stderr
    (frames / "hall/proposals.jsonl").unlink()
    assert "midge label" in midge("review", frames / "hall")[2]
