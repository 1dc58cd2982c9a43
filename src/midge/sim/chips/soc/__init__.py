"""The GAP8's peripherals at the level of their registers, around the emulator's cores."""
