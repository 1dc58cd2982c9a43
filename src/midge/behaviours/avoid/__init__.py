"""Explore among obstacles by optical flow."""
