import numpy as np
import pytest

from midge.camera.lens import HIMAX


def test_himax_lens_has_calibrated_field_of_view_and_inverts():
    assert np.degrees(np.ptp(np.arctan(HIMAX.rays[60, [0, -1], 0]))) == pytest.approx(87.3, abs=0.6)
    assert HIMAX.project(np.r_[HIMAX.rays[3, 150], 1][None])[0] == pytest.approx(
        (150.5, 3.5), abs=0.05
    )
