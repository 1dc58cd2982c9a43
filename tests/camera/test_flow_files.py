import struct

import cv2
import numpy as np
import pytest

from midge.camera.flow_files import read_flow, write_flow
from midge.core.errors import MidgeError
from shared import DATA, needs_data

FLOW = np.arange(12, dtype=np.float32).reshape(2, 3, 2) - 4.5
FLOW[1, 0] = np.nan


def test_read_flow_decodes_independently_packed_flo(tmp_path):
    """torchvision pull request 4870: a reader and its test shared one mistake."""
    values = [1, -1, 2, -2, 3, -3, 4, -4, 1e10, 1e10, 6, -6]
    (tmp_path / "a.flo").write_bytes(struct.pack("<fii12f", 202021.25, 3, 2, *values))
    flow = read_flow(tmp_path / "a.flo")
    assert np.array_equal(flow[..., 0], [[1, 2, 3], [4, np.nan, 6]], equal_nan=True)
    assert np.array_equal(flow[..., 1], -flow[..., 0], equal_nan=True)


@pytest.mark.parametrize(("order", "scale"), [("<", b"-1.0"), (">", b"1.0")])
def test_read_flow_reverses_pfm_rows(order, scale, tmp_path):
    """FlowNet2 issue 23."""
    (tmp_path / "a.pfm").write_bytes(
        b"PF\n1 2\n" + scale + b"\n" + struct.pack(f"{order}6f", 1, 2, 0, 3, 4, 0)
    )
    assert read_flow(tmp_path / "a.pfm").tolist() == [[[3, 4]], [[1, 2]]]


def test_read_flow_takes_kitti_u_from_red_and_validity_from_blue(tmp_path):
    """FlowNet2 issue 158."""
    bgr = np.array([[[1, 2**15 - 32, 2**15 + 128], [0, 5, 5]]], np.uint16)
    cv2.imwrite(str(tmp_path / "a.png"), bgr)
    assert np.array_equal(
        read_flow(tmp_path / "a.png"), [[[2, -0.5], [np.nan] * 2]], equal_nan=True
    )


@pytest.mark.parametrize("suffix", [".flo", ".pfm", ".png"])
def test_flow_file_round_trips_and_is_rejected_if_truncated(suffix, tmp_path):
    path = tmp_path / f"a{suffix}"
    write_flow(path, FLOW)
    assert np.array_equal(read_flow(path), FLOW, equal_nan=True)
    path.write_bytes(path.read_bytes()[:-25])
    with pytest.raises(MidgeError, match="truncated"):
        read_flow(path)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b"hello", "not a .flo"),
        (b"PIEH" + struct.pack("<ii", 10**6, 10**6), "limit"),
        (b"Pf\n1 1\n-1\n1234", "disparity"),
    ],
)
def test_read_flow_names_cause_for_invalid_file(data, message, tmp_path):
    (tmp_path / "a.flo").write_bytes(data)
    with pytest.raises(MidgeError, match=message):
        read_flow(tmp_path / "a.flo")


@needs_data
def test_read_flow_gives_known_means_for_published_files():
    directory = DATA / "flow_formats"
    middlebury, kitti = (
        read_flow(directory / name)
        for name in ("middlebury_Dimetrodon_flow10.flo", "kitti2015_000010_10_flow_occ.png")
    )
    assert np.nanmean(np.hypot(*middlebury.T)) == pytest.approx(2.058, abs=0.001)
    assert np.nanmean(np.hypot(*kitti.T)) == pytest.approx(9.0285, abs=0.001)
