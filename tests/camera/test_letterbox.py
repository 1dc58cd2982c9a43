import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from midge.camera.letterbox import Letterbox


@given(st.integers(40, 900), st.integers(40, 900))
def test_letterbox_maps_box_back_to_source(width, height):
    image = np.zeros((height, width), np.uint8)
    image[height // 4 : height // 2, width // 2 :] = 255
    letterbox = Letterbox.from_image(image, (162, 122))
    rows, columns = np.nonzero(letterbox.fit_image(image) > 127)
    box = letterbox.to_source(
        np.array([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]])
    )
    pixel_size = max(width / 162, height / 122, 1)
    assert box[0] == pytest.approx(
        [width // 2, height // 4, width, height // 2], abs=1.1 * pixel_size
    )
