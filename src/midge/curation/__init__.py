"""Conversion, merging, splitting and checking of YOLO datasets."""
