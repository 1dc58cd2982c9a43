"""Accuracy metrics for detectors and flow networks."""
