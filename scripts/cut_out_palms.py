"""Give tight crops of open palms a transparent background, for `midge train --palm-crops`.

MediaPipe locates the hand's skeleton, and GrabCut segments the skin around it. A crop with no
detected hand is copied unchanged. Needs `pip install '.[mediapipe]'`.
"""

import argparse
from pathlib import Path

import cv2
import numpy as np
from mediapipe.python.solutions.hands import Hands
from PIL import Image

HEIGHT_PX = 160
SKIN_TINT = (1, 0.75, 0.62)
"""MediaPipe detects more hands in gray images that are tinted with this colour."""
WRIST = 0
DIGITS = ([0, 1, 2, 3, 4], [5, 6, 7, 8], [9, 10, 11, 12], [13, 14, 15, 16], [17, 18, 19, 20])


def detect_landmarks_px(detector, crop):
    """Return the 21 joints of an upright hand that `detector` finds to fill `crop`, or None."""
    for margin in (140, 80):
        padded = cv2.copyMakeBorder(crop, *[margin] * 4, cv2.BORDER_REPLICATE)
        tinted = (padded[..., None] * SKIN_TINT).astype(np.uint8)
        for hand in detector.process(tinted).multi_hand_landmarks or ():
            joints = np.array([(p.x, p.y) for p in hand.landmark]) * padded.shape[::-1] - margin
            fingertips, top = joints[8::4, 1], joints[:, 1].min()
            if abs(top) < 0.15 * HEIGHT_PX and fingertips.max() < 0.55 * HEIGHT_PX:
                return joints
    return None


def draw_silhouette(shape, joints, thickness):
    """Return a mask of `shape` over `joints` and the forearm, `thickness` finger widths wide."""
    mask, points = np.zeros(shape, np.uint8), np.round(joints).astype(np.int32)
    across, along = joints[17] - joints[5], joints[9] - joints[WRIST]
    finger_px = np.linalg.norm(across) / 6 + np.linalg.norm(along) / 10
    heel = joints[WRIST] + np.outer([-0.36, 0.36], across)
    edge = (joints[17] + joints[WRIST]) / 2 + 0.2 * across
    palm = np.vstack([joints[[1, 2, 5, 9, 13, 17]], heel, edge])
    palm = cv2.convexHull(np.round(palm).astype(np.int32))
    cv2.fillConvexPoly(mask, palm, 1)
    width_px = max(1, round(finger_px * thickness))
    cv2.polylines(mask, [points[digit] for digit in DIGITS], False, 1, width_px)
    cv2.polylines(mask, [palm], True, 1, width_px)
    elbow = 2 * points[WRIST] - points[9]
    return cv2.line(mask, points[WRIST], elbow, 1, round(finger_px * (1.6 + thickness)))


def compute_alpha(crop, joints):
    """Return the alpha channel of the hand with `joints` in `crop`."""
    bones, likely, outer_bound = (draw_silhouette(crop.shape, joints, x) for x in (0.25, 0.95, 1.6))
    grabcut_mask = np.select(
        [bones > 0, likely > 0, outer_bound > 0], [cv2.GC_FGD, cv2.GC_PR_FGD, cv2.GC_PR_BGD]
    ).astype(np.uint8)
    # GrabCut needs three channels. The third is a shape prior for low-contrast regions.
    features = np.dstack([crop, crop, cv2.GaussianBlur(likely * 60, (0, 0), 3)])
    cv2.grabCut(features, grabcut_mask, None, None, None, 2, cv2.GC_INIT_WITH_MASK)
    skin = np.isin(grabcut_mask, (cv2.GC_FGD, cv2.GC_PR_FGD)).astype(np.uint8) * 255
    return cv2.GaussianBlur(cv2.medianBlur(skin, 5), (0, 0), 0.8)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crops", type=Path)
    parser.add_argument("out", type=Path)
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True)
    detector = Hands(static_image_mode=True, max_num_hands=1, min_detection_confidence=0.1)
    for path in sorted(arguments.crops.iterdir()):
        image = Image.open(path).convert("L")
        size = (round(image.width * HEIGHT_PX / image.height), HEIGHT_PX)
        crop = np.asarray(image.resize(size))
        if (joints := detect_landmarks_px(detector, crop)) is not None:
            image = Image.fromarray(np.dstack([crop, compute_alpha(crop, joints)]))
        image.save(arguments.out / f"{path.stem}.png")


if __name__ == "__main__":
    main()
