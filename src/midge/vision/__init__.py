"""Perception from camera frames, and the pretrained models."""
