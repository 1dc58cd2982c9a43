"""95% confidence intervals over flights."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from midge.core.arrays import Floats

Interval: TypeAlias = tuple[float, float]
_Z = 1.96
_RESAMPLE_COUNT = 2000


def compute_wilson_interval(count: int, total: int) -> Interval:
    """Return Wilson's interval for `count` of `total`, which is also valid for a count of 0."""
    centre = count + _Z**2 / 2
    half_width = _Z * math.sqrt(count * (total - count) / total + _Z**2 / 4)
    return max(centre - half_width, 0) / (total + _Z**2), min(
        (centre + half_width) / (total + _Z**2), 1
    )


def compute_bootstrap_interval(
    values: Sequence[float], statistic: Callable[[Floats], float] = np.mean
) -> Interval | None:
    """Return the percentile interval of `statistic`, or None for fewer than two `values`."""
    if len(values) < 2:
        return None
    samples = np.random.default_rng(0).choice(values, (_RESAMPLE_COUNT, len(values)))
    low, high = np.percentile([statistic(sample) for sample in samples], (2.5, 97.5))
    return float(low), float(high)


def format_estimate(value: float | None, interval: Interval | None, style: str) -> str:
    """Return `value` and its `interval` in the format `style`, such as "{:.2f} m"."""
    if value is None:
        return "none"
    bounds = f" (95% interval {' to '.join(map(style.format, interval))})" if interval else ""
    return style.format(value) + bounds
