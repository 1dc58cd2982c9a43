import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from midge.camera.flow_files import read_flow, write_flow
from midge.camera.video import VideoWriter
from midge.core.outputs import LEGACY_NAME
from midge.evaluation.flow import read_declared_sizes
from midge.vision.flow import FlowEstimator
from shared import DATA, needs_data


@pytest.fixture
def frames(midge, palm_frame):
    """Two image paths, with a flow of 6 px right and 3 px up."""
    image = np.asarray(Image.fromarray(palm_frame[0]).resize((400, 300)))
    pair = image[20:220, 20:320], image[23:223, 14:314]
    Path("d/a").mkdir(parents=True)
    for name, frame in zip(("frame1", "frame2"), pair, strict=True):
        Image.fromarray(frame).save(f"d/a/{name}.png")
    return "d/a/frame1.png", "d/a/frame2.png"


@pytest.mark.slow
def test_flow_is_identical_on_every_target_in_source_pixels(midge, frames):
    results = [
        midge("flow", *frames, "--out", f"{target}.flo", "--target", target, "--json")
        for target in ("host", "reference", "gap8")
    ]
    assert (
        Path("host.flo").read_bytes()
        == Path("reference.flo").read_bytes()
        == Path("gap8.flo").read_bytes()
    )
    flow = read_flow(Path("host.flo"))
    assert flow.shape == (200, 300, 2) and np.median(flow, axis=(0, 1)) == pytest.approx(
        (6, -3), abs=0.3
    )
    assert json.loads(results[2][1])["cycles"] <= 2_900_000


def test_flow_confidence_is_low_without_texture(palm_frame):
    rng, estimator = np.random.default_rng(0), FlowEstimator()
    blank = estimator.estimate(*rng.normal(100, 2, (2, 112, 160)).astype(np.uint8)).confidence
    textured = estimator.estimate(palm_frame[0][:112, :160], palm_frame[0][1:113, 1:161]).confidence
    assert 2 * blank.mean() < 0.5 < textured.mean()


@pytest.mark.slow
def test_flow_video_writes_files_and_drawings_and_moves_legacy_files(midge, frames):
    video = VideoWriter(Path("v.mp4"), 10)
    for name in (*frames, frames[0]):
        video.write(np.asarray(Image.open(name).convert("RGB")))
    video.close()
    for index in range(4):  # Files from midge 0.1 have no manifest.
        write_flow(f"f/{index:06}.flo", np.zeros((2, 2, 2)))
    Path("f/notes.txt").write_text("mine")
    options = ("--out", "f", "--draw", "p", "--size", "96x64", "--overwrite")
    assert midge("flow", "v.mp4", *options)[0] == 0
    names = {path.name for path in Path("f").glob("[!.]*")}
    assert names == {"000000.flo", "000001.flo", "notes.txt"}
    assert len(list(Path("f", LEGACY_NAME).iterdir())) == 4
    assert np.median(read_flow(Path("f/000001.flo"))[..., 0]) == pytest.approx(-6, abs=0.6)
    assert Image.open("p/000000.jpg").size == (600, 200)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["small.png"], "300x200 and 8x8"),
        (["d/a/frame2.png", "--size", "100x100"], "multiples of 16"),
        (["d/a/frame2.png", "--out", "f.txt"], ".flo"),
        (["d/a/frame2.png", "--model", "hand"], "hand"),
        (["small.png", "--draw", "small.png", "--overwrite"], "would replace"),
    ],
)
def test_flow_rejects_invalid_arguments(midge, frames, arguments, message):
    Image.new("L", (8, 8)).save("small.png")
    status, _, stderr = midge("flow", frames[0], *arguments)
    assert status == 2 and message in stderr


def test_eval_scores_known_pixels_only(midge, frames):
    ground_truth = np.full((200, 300, 2), (6, -3), np.float32)
    ground_truth[:50] = np.nan
    write_flow(Path("d/a/flow.png"), ground_truth)
    actual, dis, zero = map(
        json.loads, midge("eval", "d", "--out", "worst", "--json")[1].splitlines()
    )
    assert (zero["epe_px"], zero["outliers"]) == pytest.approx((45**0.5, 1))
    assert zero["by_speed_px"] == {"0-10": pytest.approx(45**0.5), "10-40": None, "40+": None}
    assert max(actual["epe_px"], dis["epe_px"]) < 1 and len(list(Path("worst").glob("*.jpg"))) == 1


def test_read_declared_sizes_accepts_spreadsheet_export(tmp_path):
    text = '\ufeffPair \tInput_HxW\r\n"a\\b"\t 96 X 224\r\n\t\r\n'
    (tmp_path / "pairs.tsv").write_bytes(text.encode())
    assert read_declared_sizes(tmp_path) == {tmp_path / "a/b": (224, 96)}


@pytest.mark.slow
@needs_data
def test_pretrained_flow_beats_published_nanoflownet(midge):
    actual = json.loads(midge("eval", DATA / "flow", "--json")[1].splitlines()[0])
    published_px = np.loadtxt(DATA / "flow/pairs.tsv", delimiter="\t", skiprows=1, usecols=3)
    assert actual["geometric_epe_px"] < 0.6 * np.exp(np.log(published_px).mean())
