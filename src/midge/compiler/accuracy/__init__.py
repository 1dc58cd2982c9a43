"""Measure a quantized network against its float evaluation."""
