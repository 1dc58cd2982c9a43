"""Flow metrics: end-point errors, in pixels of the source frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import cv2
import numpy as np

from midge.core.arrays import Floats
from midge.core.flow_fields import compute_magnitudes_px, find_motion_boundaries

SPEEDS_PX = (0, 10, 40, np.inf)
BOUNDARY_DISTANCES_PX = (0, 10, 60, np.inf)
BOUNDARY_JUMP_PX = 1.0


@dataclass(frozen=True)
class FlowMetrics:
    """One method's errors. The field names are the keys of `midge eval --json`."""

    method: str
    pairs: int
    epe_px: float
    """The mean of the per-pair mean errors."""
    geometric_epe_px: float
    """Their geometric mean, in which slow pairs weigh as much as fast ones."""
    outliers: float
    """The fraction of pixels whose error exceeds both 3 px and 5%, as in KITTI."""
    by_speed_px: dict[str, float | None]
    by_boundary_distance_px: dict[str, float | None]


class GroundTruth:
    """One pair's true flow, with its valid pixels binned once for all methods."""

    def __init__(self, flow: Floats) -> None:
        self._flow, speeds_px = flow, compute_magnitudes_px(flow)
        self._valid = np.isfinite(speeds_px)
        off_boundary = np.uint8(1) * ~find_motion_boundaries(flow, BOUNDARY_JUMP_PX)
        distances_px = cv2.distanceTransform(off_boundary, cv2.DIST_L2, 3)[self._valid]
        speeds_px = speeds_px[self._valid]
        self.tolerances_px = np.maximum(3, 0.05 * speeds_px)
        self.bins = [
            [(low <= values) & (values < high) for low, high in pairwise(edges)]
            for values, edges in ((speeds_px, SPEEDS_PX), (distances_px, BOUNDARY_DISTANCES_PX))
        ]
        """Masks over the valid pixels: by speed bin, then by boundary-distance bin."""

    def compute_errors_px(self, flow: Floats) -> Floats:
        """Return the end-point errors of `flow` at the valid pixels."""
        return compute_magnitudes_px(flow - self._flow)[self._valid]


class ErrorAccumulator:
    """The running totals of one method's errors over many pairs."""

    def __init__(self) -> None:
        self.means_px: list[float] = []
        self._outlier_count = 0
        self._sums_px, self._counts = np.zeros((2, 2, 3))

    def add_pair(self, flow: Floats, ground_truth: GroundTruth) -> None:
        """Accumulate the errors of one pair's estimated `flow` against `ground_truth`."""
        errors_px = ground_truth.compute_errors_px(flow)
        self.means_px.append(float(errors_px.mean()))
        self._outlier_count += int(np.count_nonzero(errors_px > ground_truth.tolerances_px))
        self._sums_px += [[errors_px[mask].sum() for mask in bins] for bins in ground_truth.bins]
        self._counts += [[np.count_nonzero(mask) for mask in bins] for bins in ground_truth.bins]

    def compute_metrics(self, method: str) -> FlowMetrics:
        """Return the metrics of the pairs added so far, labelled `method`."""
        return FlowMetrics(
            method,
            pairs=len(self.means_px),
            epe_px=float(np.mean(self.means_px)),
            geometric_epe_px=float(np.exp(np.log(np.maximum(self.means_px, 1e-9)).mean())),
            outliers=float(self._outlier_count / self._counts[0].sum()),
            by_speed_px=_compute_bin_means(SPEEDS_PX, self._sums_px[0], self._counts[0]),
            by_boundary_distance_px=_compute_bin_means(
                BOUNDARY_DISTANCES_PX, self._sums_px[1], self._counts[1]
            ),
        )


def _compute_bin_means(
    edges: Sequence[float], sums_px: Floats, counts: Floats
) -> dict[str, float | None]:
    return {
        f"{low}-{high}".replace("-inf", "+"): float(sum_px / count) if count else None
        for (low, high), sum_px, count in zip(pairwise(edges), sums_px, counts, strict=True)
    }
