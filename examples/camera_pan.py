"""Print the median optical flow between a video's frames: python camera_pan.py flight.mp4"""

import sys
from itertools import pairwise

import numpy as np

import midge

estimator = midge.FlowEstimator()
for earlier, later in pairwise(midge.read_video(sys.argv[1])):
    flow = estimator.estimate(earlier, later)
    right_px, down_px = np.median(flow.vectors_px, axis=(0, 1))
    print(f"{right_px:.1f} px right, {down_px:.1f} px down")
