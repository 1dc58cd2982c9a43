from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from PIL import Image

from midge.core.flow_fields import find_out_of_view, get_pixel_centres, warp_image
from midge.datasets.flight_pairs import FlightPairs
from midge.datasets.flow_sampler import Framing, transform_pair
from midge.datasets.flow_sets import FlowPair, find_pairs
from midge.datasets.image_cache import ImageCache
from midge.datasets.layered_pairs import LayeredPairs
from midge.training.flow_task import mirror_batch


def compute_warp_error(pair, occluded):
    valid = ~occluded & np.isfinite(pair.flow[..., 0])
    return np.abs(warp_image(pair.second.astype(np.float32), pair.flow) - pair.first)[valid].mean()


def assert_flow_is_accurate(pairs):
    """Assert that each flow warps the second frame to the first better than perturbed flows."""

    def compute_mean_error(perturb):
        return np.mean(
            [
                compute_warp_error(replace(p, flow=perturb(p.flow)), occluded)
                for p, occluded in pairs
            ]
        )

    exact = compute_mean_error(np.positive)
    assert exact < 5
    for perturb in (
        lambda f: f + np.float32((0.3, 0)),
        lambda f: f - np.float32((0, 0.3)),
        lambda f: f * 0.85,
        lambda f: f * 1.15,
    ):
        assert compute_mean_error(perturb) > exact


@pytest.mark.parametrize(
    "create_source",
    [
        lambda: LayeredPairs(ImageCache.from_files([]), (96, 64)).sample_pair_with_occlusion,
        lambda: FlightPairs((96, 64)).sample_pair_with_occlusion,
        lambda: FlightPairs((256, 128)).sample_pair_with_occlusion,
    ],
    ids=["layered", "flight", "flight wider than the camera's frame"],
)
@pytest.mark.slow
def test_synthetic_flow_is_exact(create_source):
    source, rng = create_source(), np.random.default_rng(0)
    pairs = [source(rng) for _ in range(30)]
    assert_flow_is_accurate(pairs)
    assert 0.01 < np.mean([occluded.mean() for _, occluded in pairs]) < 0.3


@pytest.mark.parametrize(
    "framing", [Framing((96, 64)), Framing((96, 64), shrink=2), Framing((96, 64), augment=False)]
)
def test_transform_pair_keeps_flow_consistent(framing):
    rng = np.random.default_rng(0)
    noise = cv2.GaussianBlur(rng.random((200, 300), np.float32), (0, 0), 5)
    second = cv2.normalize(noise, None, 20, 235, cv2.NORM_MINMAX, cv2.CV_8U)
    flow = (get_pixel_centres(second.shape)[..., ::-1] * (0.04, -0.02) + (2, 5)).astype(np.float32)
    pairs = [
        transform_pair(FlowPair(warp_image(second, flow), second, flow), framing, rng)
        for _ in range(20)
    ]
    assert_flow_is_accurate(
        [(pair, find_out_of_view(pair.flow) | (pair.first == 0)) for pair in pairs]
    )


@pytest.mark.slow
@pytest.mark.parametrize("axes", [(-1,), (-2,), (-1, -2)])
def test_mirror_batch_keeps_flow_consistent(axes):
    source = LayeredPairs(ImageCache.from_files([]), (96, 64))
    rng, pairs = np.random.default_rng(0), []
    for pair, occluded in (source.sample_pair_with_occlusion(rng) for _ in range(30)):
        parts = (np.array([pair.first, pair.second]), pair.flow.transpose(2, 0, 1), occluded)
        batch = mirror_batch(tuple(torch.from_numpy(part[None]) for part in parts), axes)
        frames, flow, occluded = (part[0].numpy() for part in batch)
        pairs.append((FlowPair(*frames, flow.transpose(1, 2, 0)), occluded))
    assert_flow_is_accurate(pairs)


@pytest.mark.slow
@pytest.mark.parametrize("colour", [False, True])
def test_layered_pairs_accept_images_of_any_size(colour, tmp_path):
    for size in ((1, 1), (900, 1), (2, 900), (640, 480)):
        Image.new("RGB", size, (200, 40, 40)).save(path := tmp_path / f"{size}.png")
        source = LayeredPairs(ImageCache.from_files([path], colour), (64, 48), 3 if colour else 1)
        first = source.sample_pair(np.random.default_rng(0)).first
        assert first.shape[:2] == (48, 64)
        assert (first[..., 0] > first[..., 1]).all() if colour else first.min() > 20


@pytest.mark.parametrize(
    "names",
    [
        "data/00001_img1.ppm data/00001_img2.ppm data/00001_flow.flo",
        "train/0000007-img_0.png train/0000007-img_1.png train/0000007-flow_01.flo",
        "frames_cleanpass/TRAIN/A/0000/left/0009.png frames_cleanpass/TRAIN/A/0000/left/0010.png"
        " optical_flow/TRAIN/A/0000/into_future/left/OpticalFlowIntoFuture_0009_L.pfm",
        "training/final/cave_2/frame_0019.png training/final/cave_2/frame_0020.png"
        " training/flow/cave_2/frame_0019.flo",
        "training/image_2/000003_10.png training/image_2/000003_11.png"
        " training/flow_occ/000003_10.png",
        "other-data/Venus/frame10.png other-data/Venus/frame11.png other-gt-flow/Venus/flow10.flo",
    ],
    ids=["chairs", "chairs2", "things", "sintel", "kitti", "middlebury"],
)
def test_find_pairs_reads_published_layout(names, tmp_path):
    paths = [tmp_path / name for name in names.split()]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert [[pair.first, pair.second, pair.flow] for pair in find_pairs(tmp_path)] == [paths]
