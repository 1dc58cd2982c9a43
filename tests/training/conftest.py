from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from midge.camera.flow_files import write_flow


@pytest.fixture
def data(midge, palm_frame):
    """A YOLO dataset with a palm in every second image, and one palm crop."""
    frame, box = palm_frame
    x, y, width, height = np.r_[(box[:2] + box[2:]) / 2, box[2:] - box[:2]] / (162, 122, 162, 122)
    for directory in ("images/train", "images/val", "labels/train", "labels/val", "palm_crops"):
        Path("d", directory).mkdir(parents=True)
    for split in ("train", "val"):
        for index in range(4):
            Image.fromarray(frame[:: 1 if index % 2 else -1]).save(f"d/images/{split}/{index}.png")
            Path(f"d/labels/{split}/{index}.txt").write_text(
                f"0 {x} {y} {width} {height}" * (index % 2)
            )
    Image.fromarray(frame).crop(tuple(box)).save("d/palm_crops/a.png")
    Path("d/data.yaml").write_text("train: images/train\nval: images/val\nnames: [palm]")
    return "d"


@pytest.fixture
def flow_data(midge, palm_frame):
    """Three pairs in FlyingChairs2's layout."""
    Path("chairs").mkdir()
    first = Image.fromarray(palm_frame[0]).resize((512, 384))
    for index in range(3):
        first.save(f"chairs/{index:07}-img_0.png")
        first.rotate(0, translate=(9, 0)).save(f"chairs/{index:07}-img_1.png")
        write_flow(Path(f"chairs/{index:07}-flow_01.flo"), np.full((384, 512, 2), (9.0, 0.0)))
    return "chairs"
