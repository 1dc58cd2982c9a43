"""The GAP8 and STM32 apps: their sources, export, flashing, messages and timing."""
