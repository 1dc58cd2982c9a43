"""Determine which rows of the sensor a stream shows. Its header does not contain them."""

from dataclasses import replace
from enum import Enum, auto

from midge.camera.lens import HIMAX, HIMAX_TOP, Lens
from midge.camera.sensor import get_crop_margin_px
from midge.core.errors import MidgeError


class Window(Enum):
    """The position of a 4:3 frame among the sensor's rows."""

    TOP = auto()
    CENTRED = auto()


_NOMINAL_LENSES = {Window.TOP: HIMAX_TOP, Window.CENTRED: HIMAX}


def detect_window(has_legacy_streamer: bool, is_pipelined: bool) -> Window | None:
    """Return the window of a 4:3 stream if the console or the frame timing identifies it."""
    if has_legacy_streamer:
        return Window.TOP
    return Window.CENTRED if is_pipelined else None


def compute_stream_lens(
    size_px: tuple[int, int], calibrated: Lens | None, window: Window | None, is_turned: bool
) -> Lens:
    """Return the lens of a stream of `size_px` (width, height), scaled to `HIMAX.width` columns.

    The size is that of the sensor's format, including any margin that the stream crops.

    A `calibrated` lens is moved to `window` if it was calibrated in the other one. With neither,
    an unbinned 4:3 stream is taken to be centred, as the current streamer's is. That error is also
    the harmless one: the reverse makes the floor look like an obstacle ahead.
    """
    width, height = size_px
    row_count = round(height * HIMAX.width / width)
    if not HIMAX.height <= row_count <= HIMAX.width:
        raise MidgeError(f"the stream is {width}x{height}; flying needs from 4:3 to square")
    if row_count != HIMAX.height:
        window = None  # The sensor has no window of this height.

    def get_nominal_row(candidate: Window) -> float:
        row_px = _NOMINAL_LENSES[candidate].centre_px[1]
        return row_count - row_px if is_turned else row_px

    if calibrated:
        margin_px = get_crop_margin_px(calibrated.width, calibrated.height)
        lens = calibrated.restore_margin(margin_px).resized(HIMAX.width, row_count)
        x_px, y_px = lens.centre_px
        candidates = [Window.CENTRED] if lens.is_centred else list(Window)
        calibrated_row_px = min(map(get_nominal_row, candidates), key=lambda row: abs(row - y_px))
        shift_px = get_nominal_row(window) - calibrated_row_px if window else 0
        return replace(lens, centre_px=(x_px, y_px + shift_px))
    is_qvga = row_count == HIMAX.height and width > HIMAX.width
    y_px = get_nominal_row(window or (Window.CENTRED if is_qvga else Window.TOP))
    return replace(HIMAX, height=row_count, centre_px=(HIMAX.centre_px[0], y_px))
