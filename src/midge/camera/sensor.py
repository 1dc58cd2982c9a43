"""A model of the Himax sensor: exposure, vignetting, blur and noise."""

import cv2
import numpy as np

from midge.camera.lens import Lens
from midge.core.arrays import Floats, Gray

TARGET_MEAN = 100.0
EXPOSURE_STEP = 0.15
"""The fraction of the exposure error, in stops, that one frame corrects."""
READ_NOISE = 1.5
SHOT_NOISE_VARIANCE_PER_LEVEL = 0.04
FIXED_PATTERN = 0.008
BLUR_SIGMA_PX = 0.45
MAX_EXPOSURE_MS = 10.0
READOUT_MS = 1000 / 218
"""From the first row to the last: the Himax's timing limit at 162x122 is 218 frames a second."""
_CROP_MARGINS_PX = {(160, 160): 1, (160, 120): 1, (320, 320): 2, (320, 240): 2}


def get_crop_margin_px(width: int, height: int) -> int:
    """Return how many of the sensor's pixels a frame of `width` by `height` lacks on each side.

    NanoCockpit crops each of the sensor's four formats. For any other size the margin is 0.
    """
    return _CROP_MARGINS_PX.get((width, height), 0)


class Sensor:
    """One sensor unit, with random fixed-pattern noise and automatic exposure.

    A `brightness` of 1 needs exactly MAX_EXPOSURE_MS. Below that, gain rises, and so does noise.
    """

    def __init__(self, lens: Lens, rng: np.random.Generator, brightness: float = 1.0) -> None:
        self._rng, self._amplification = rng, max(1 / brightness, 1)
        self.exposure_ms = MAX_EXPOSURE_MS / max(brightness, 1)
        vignette = 1 / (1 + 0.3 * np.square(lens.rays).sum(axis=-1))
        pattern = rng.normal(1, FIXED_PATTERN, vignette.shape)
        self._response = (vignette * pattern).astype(np.float32)
        self._gain: float | None = None

    def reset_exposure(self) -> None:
        """Expose the next frame correctly at once, as the first one is."""
        self._gain = None

    def capture(self, radiance: Floats) -> Gray:
        """Return the 8-bit frame for the linear `radiance`, and update the automatic exposure."""
        light = cv2.GaussianBlur(radiance, (3, 3), BLUR_SIGMA_PX) * self._response
        ideal_gain = TARGET_MEAN / max(float(light.mean()), 1e-3)
        gain = self._gain or ideal_gain
        self._gain = gain * (ideal_gain / gain) ** EXPOSURE_STEP
        levels = light * gain
        shot_variance = self._amplification * SHOT_NOISE_VARIANCE_PER_LEVEL * levels
        sigma = np.sqrt((self._amplification * READ_NOISE) ** 2 + shot_variance)
        levels += sigma * self._rng.standard_normal(levels.shape, np.float32)
        return np.clip(levels + 0.5, 0, 255).astype(np.uint8)
