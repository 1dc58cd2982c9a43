train: train/images
val: val/images
test: test/images
names:
- palm
- other_hand
midge_format: 1
