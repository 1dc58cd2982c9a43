"""Defaults that the command line needs before it imports the compiler."""

DEFAULT_MIN_SNR_DB = 10.0
"""The minimum signal-to-noise ratio of an output, of each of its channels and of each sample."""
