from pathlib import Path

import numpy as np
import pytest

from midge.camera.flow_files import write_flow
from midge.core.files import write_files
from midge.datasets.flow_sets import PairFiles, find_pairs


@pytest.mark.parametrize(
    "names",
    [
        "image_clean/left/0000009.png image_clean/left/0000010.png"
        " flow/left/into_future/0000009.flo",
        "frames_finalpass_webp/a/left/0006.webp frames_finalpass_webp/a/left/0007.webp"
        " optical_flow/a/into_future/left/OpticalFlowIntoFuture_0006_L.pfm",
        "hd1k_input/image_2/000001_0010.png hd1k_input/image_2/000001_0011.png"
        " hd1k_flow_gt/flow_occ/000001_0010.png",
        "t0/00001.png t1/00001.png flow/00001.pfm",
        "a/Frame1.JPG a/Frame2.JPG a/flow.FLO",
    ],
    ids=["things_subset", "things_final", "hd1k", "sdhom", "upper_case"],
)
def test_layout_gives_its_pair_and_reports_other_flow_files(names, tmp_path, caplog):
    write_files(tmp_path, dict.fromkeys([*names.split(), "other/x.flo"], ""))
    assert find_pairs(tmp_path) == [PairFiles(*(tmp_path / name for name in names.split()))]
    assert "no known layout" in caplog.text and "other/x.flo" in caplog.text


@pytest.mark.parametrize(
    ("name", "cause"),
    [("gt/0.flo", "no known layout"), ("flow_gt/0.png", "no known layout"), ("flow.flo", "frame2")],
)
def test_eval_refuses_flow_files_without_a_pair(midge, name, cause):
    write_files(Path("d"), {"frame1.png": ""})
    write_flow(Path("d", name), np.zeros((4, 4, 2)))
    status, stdout, stderr = midge("eval", "d")
    assert (status, stdout) == (2, "") and cause in stderr
