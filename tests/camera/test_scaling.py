import cv2
import numpy as np
import pytest

from midge.camera.scaling import resize_by_area


@pytest.mark.parametrize("size", [(3840, 2160), (2600, 1958), (1921, 1081), (2000, 300)])
def test_resize_by_area_matches_exact_area_means(size):
    image = cv2.resize(np.random.default_rng(0).integers(256, size=(90, 120), dtype="u1"), size)
    expected = cv2.resize(image, (160, 112), interpolation=cv2.INTER_AREA)
    assert resize_by_area(image, (160, 112)) == pytest.approx(expected.astype(int), abs=2)
