"""Print the open palms in images, directories or videos: python find_palms.py photo.jpg"""

import sys

import midge

detector = midge.HandDetector()
for frame, hands in midge.detect_files(detector, sys.argv[1:], on_error=print):
    for box, score in zip(hands.boxes, hands.scores, strict=True):
        print(f"{frame.path}: a palm at {box.round()}, score {score:.2f}")
