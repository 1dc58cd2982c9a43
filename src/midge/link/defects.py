"""Detect frames that arrive complete but have corrupt pixels."""

import numpy as np

from midge.core.arrays import Gray

_MIN_ROW_COUNT = 8
_FILL_LEVELS = (0, 128)
"""The levels of an unwritten buffer, and of a JPEG decoder's fill after truncated data."""


class DefectDetector:
    """A checker of one connection's frames, which it compares with their predecessors."""

    def __init__(self) -> None:
        self._previous: Gray | None = None
        self._last_valid: Gray | None = None

    def detect_defect(self, frame: Gray) -> str | None:
        """Return the name of the defect in the next gray `frame`, or None if it is valid."""
        previous, self._previous = self._previous, frame
        if previous is None:
            # The first capture after start-up is scrambled, and the stream does not mark it.
            return "first"
        if _has_blank_bottom(frame):
            return "blank bottom"
        if previous.shape == frame.shape and _has_stale_bottom(frame, previous):
            return "stale bottom"
        reference = self._last_valid
        if (
            reference is not None
            and reference.shape == frame.shape
            and _is_wrapped(frame, reference)
        ):
            return "wrapped"
        self._last_valid = frame
        return None


def _has_blank_bottom(frame: Gray) -> bool:
    level = int(frame[-1, -1])
    if level not in _FILL_LEVELS:
        return False
    content_rows = np.flatnonzero((frame != level).any(axis=1))
    if not len(content_rows) or len(frame) - 1 - content_rows[-1] < _MIN_ROW_COUNT:
        return False
    # A shadow fades to black gradually, whereas missing data has a sharp edge.
    edge = frame[content_rows[-2:]].astype(int)
    return bool(np.abs(edge[edge != level] - level).mean() > 6)


def _has_stale_bottom(frame: Gray, previous: Gray) -> bool:
    """Return whether only the bottom of `frame` repeats `previous` exactly.

    Sensor noise changes most pixels of every newly captured row.
    """
    changed = frame != previous
    bottom = slice(-_MIN_ROW_COUNT, None)
    return bool(
        not changed[bottom].any()
        and frame[bottom].std() > 2
        and changed[:_MIN_ROW_COUNT].mean() > 0.5
    )


def _is_wrapped(frame: Gray, reference: Gray) -> bool:
    """Return whether `frame` is a circular shift of `reference`, as after a mid-frame start."""
    if min(frame.shape) < _MIN_ROW_COUNT:
        return False
    if not (_has_interior_seam(frame, reference) or _has_interior_seam(frame.T, reference.T)):
        return False
    signal, reference_signal = (image.ravel() - image.mean() for image in (frame, reference))
    cross_spectrum = np.fft.rfft(signal) * np.fft.rfft(reference_signal).conj()
    offset = np.fft.irfft(cross_spectrum, signal.size).argmax()
    shifted_error = np.abs(signal - np.roll(reference_signal, offset)).mean()
    return bool(shifted_error < np.abs(signal - reference_signal).mean() / 2)


def _has_interior_seam(frame: Gray, reference: Gray) -> bool:
    """Return whether the discontinuity between `reference`'s last and first rows is in `frame`."""
    row_differences = np.abs(frame.astype(np.int16) - np.roll(frame, 1, axis=0)).mean(axis=1)
    seam_difference = np.abs(reference[0].astype(np.int16) - reference[-1]).mean()
    return bool(
        row_differences[0] < seam_difference / 2 - 1
        and row_differences[1:].max() > 0.8 * seam_difference > 3 * np.median(row_differences)
    )
