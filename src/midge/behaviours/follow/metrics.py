"""The metrics of a `follow` flight, computed from the true state."""

import numpy as np

from midge.core.arrays import Array, Floats
from midge.sim.log import LOG_MS, Log

LOCK_RADIUS_M = 0.2
TARGET_OFFSET_M = np.array([-0.5, 0, 0])
"""The drone's desired position, relative to a palm."""


def compute_following_distance_m(diagonal_m: float) -> float:
    """Return the distance that docs/pilot.md specifies for an object of `diagonal_m`."""
    return max(diagonal_m + 0.25, 0.4)


def compute_rms(values: Floats) -> float:
    """Return the root mean square of `values`."""
    return float(np.sqrt(np.mean(np.square(values))))


def compute_estimate_errors_m(log: Log) -> Floats:
    """Return the error of the palm's estimate in each row of `log`; NaN without an estimate."""
    return np.linalg.norm(log["hand_estimate_m"] - log["palm_m"], axis=1)


def compute_tracking_errors_m(log: Log) -> Floats:
    """Return the drone's distance from its desired position in each row of `log`."""
    offset_m = log.get("desired_offset_m", TARGET_OFFSET_M)
    return np.linalg.norm(log["drone_m"] - log["palm_m"] - offset_m, axis=1)


def compute_lock_mask(log: Log) -> Array:
    """Return for each row of `log` whether the raised palm's estimate is within LOCK_RADIUS_M."""
    return log["palm_raised"] & (compute_estimate_errors_m(log) <= LOCK_RADIUS_M)


def compute_locked_fraction(log: Log, raised_s: float) -> float:
    """Return the locked fraction of the scripted `raised_s`. Time after an early end is lost."""
    return float(
        compute_lock_mask(log).sum()
        / max(log["palm_raised"].sum(), round(1000 * raised_s / LOG_MS))
    )


def compute_rms_error_m(log: Log) -> float | None:
    """Return the RMS tracking error of a raised palm from the first lock on; None without one."""
    is_scored = log["palm_raised"] & np.maximum.accumulate(compute_lock_mask(log))
    return compute_rms(compute_tracking_errors_m(log)[is_scored]) if is_scored.any() else None


def compute_min_distance_m(log: Log) -> float | None:
    """Return the minimum distance from the drone's centre to the raised palm; None without one."""
    distances_m = np.linalg.norm(log["drone_m"] - log["palm_m"], axis=1)[log["palm_raised"]]
    return float(distances_m.min()) if len(distances_m) else None
