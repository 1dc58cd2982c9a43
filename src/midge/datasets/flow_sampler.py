"""Random flow pairs for training, with their augmentation."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from midge.core.arrays import Gray
from midge.core.flow_fields import get_pixel_centres
from midge.datasets.augment import (
    create_similarity_matrix,
    sample_log_uniform,
    transform_points,
    warp_affine,
)
from midge.datasets.flight_pairs import FlightPairs
from midge.datasets.flow_sets import FlowPair, PairFiles
from midge.datasets.image_cache import ImageCache
from midge.datasets.layered_pairs import LayeredPairs

FLIGHT_FRACTION = 0.2


@dataclass(frozen=True)
class Framing:
    """The size (width, height), colour mode and augmentation of training pairs."""

    size: tuple[int, int]
    colour: bool = False
    shrink: float | None = None
    """The downscale factor for a dataset's frames. If None, they are scaled to about `size`."""
    augment: bool = True


class FlowPairSampler:
    """A source of pairs from `files`, or else of synthetic pairs textured by `image_paths`."""

    def __init__(
        self, files: Sequence[PairFiles], image_paths: Sequence[Path], framing: Framing
    ) -> None:
        self._files, self._framing = files, framing
        if not files:
            images = ImageCache.from_files(image_paths, framing.colour)
            self._layered = LayeredPairs(images, framing.size, 3 if framing.colour else 1)
            self._flights = FlightPairs(framing.size)

    def sample_pair(self, rng: np.random.Generator) -> FlowPair:
        """Return a random pair, drawn from `rng`."""
        framing = self._framing
        if self._files:
            files = self._files[int(rng.integers(len(self._files)))]
            pair = transform_pair(files.read(framing.colour), framing, rng)
        elif rng.random() < FLIGHT_FRACTION:
            pair = self._flights.sample_pair_with_occlusion(rng)[0]
            if not framing.colour:
                return pair
            return FlowPair(np.dstack([pair.first] * 3), np.dstack([pair.second] * 3), pair.flow)
        else:
            pair = self._layered.sample_pair(rng)
        if not framing.augment:
            return pair
        gamma, gain = sample_log_uniform(rng, 0.7, 1.5), sample_log_uniform(rng, 0.3, 1.3)
        noise_sigma, gain_sigma = 3 * rng.random() ** 4, 0.04 * rng.random() ** 4

        def augment_lighting(frame: Gray) -> Gray:
            curve = 255 * gain * rng.normal(1, gain_sigma) * np.linspace(0, 1, 256) ** gamma
            noise = rng.standard_normal(frame.shape, np.float32)
            return cv2.addWeighted(
                cv2.LUT(frame, curve.astype(np.float32)), 1, noise, noise_sigma, 0, dtype=cv2.CV_8U
            )

        return FlowPair(augment_lighting(pair.first), augment_lighting(pair.second), pair.flow)


def transform_pair(pair: FlowPair, framing: Framing, rng: np.random.Generator) -> FlowPair:
    """Return `pair` scaled and cropped to `framing`, with its flow transformed to match.

    Augmentation adds a rotation, and a small extra transform of the second frame.
    """
    source_size, size, jitter = (
        np.array(pair.first.shape[1::-1]),
        framing.size,
        int(framing.augment),
    )
    scale = max(size / source_size) * sample_log_uniform(rng, 1.1, 1.6) ** jitter
    if framing.shrink:
        scale = sample_log_uniform(rng, 1.1, 1.3) ** jitter / framing.shrink
    max_offset = jitter * np.abs(source_size - np.divide(size, scale)) / 2
    centre, output_centre = (
        source_size / 2 + rng.uniform(-max_offset, max_offset),
        np.divide(size, 2),
    )
    angle_rad = jitter * rng.uniform(-0.26, 0.26)
    first = create_similarity_matrix(tuple(centre), tuple(output_centre), (scale, scale), angle_rad)
    second = create_similarity_matrix(
        tuple(centre),
        tuple(output_centre + jitter * rng.uniform(-2, 2, 2)),
        tuple(scale * rng.uniform(0.97, 1.03, 2) ** jitter),
        angle_rad + jitter * rng.uniform(-0.03, 0.03),
    )
    centres = get_pixel_centres(size[::-1])
    source_points = transform_points(
        centres, np.linalg.inv(np.vstack([first, (0, 0, 1)]))[:2]
    ).astype(np.float32)
    x, y = source_points[..., 0] - 0.5, source_points[..., 1] - 0.5
    flow = cv2.remap(pair.flow, x, y, cv2.INTER_NEAREST, borderValue=(np.nan, np.nan))
    flow = (transform_points(source_points + flow, second) - centres).astype(np.float32)
    return FlowPair(
        warp_affine(pair.first, first, size, 0), warp_affine(pair.second, second, size, 0), flow
    )
