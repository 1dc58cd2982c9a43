"""The GAP8: its limits, its instruction encodings, and an emulator that counts cycles."""
