"""Identify the AI-deck's firmware from the text on the Crazyflie's console."""

import re

ESP32_FIRMWARE_REMEDY = (
    "flash aideck_esp.bin from github.com/bitcraze/aideck-esp-firmware/releases over the radio: "
    "cfloader flash aideck_esp.bin deck-bcAI:esp-fw -w URI. If the GAP8 has run a NanoCockpit "
    "app, first restore its bootloader by JTAG. See 'ESP32 firmware' in docs/camera.md"
)
_ESP32_FIRMWARE_PROBLEM = (
    "NanoCockpit's firmware, which Crazyflie releases install from 2026.10 on, and which neither "
    "starts nor flashes a GAP8 app"
)
SUSPECTED_ESP32_FIRMWARE = (
    f"The likeliest cause is that the deck's ESP32 runs {_ESP32_FIRMWARE_PROBLEM}; its WiFi "
    f"network is aideck-nanocockpit. If so, {ESP32_FIRMWARE_REMEDY}"
)
INCOMPATIBLE_ESP32_FIRMWARE = (
    "The deck's ESP32 printed nothing when the drone started, so it does not run Bitcraze's "
    f"original firmware, but presumably {_ESP32_FIRMWARE_PROBLEM}. To fix it, "
    f"{ESP32_FIRMWARE_REMEDY}"
)

_PATTERNS = {
    "self_test": re.compile("SYS: Self test passed"),
    "overflow": re.compile("<F>"),
    # Only the original ESP32 firmware forwards its own or the GAP8's output to the STM32.
    "deck_output": re.compile("CPX: (ESP32|GAP8): "),
    # The streamers released from 2023.10 to 2025.02 print this after every frame.
    "legacy_streamer": re.compile(r"GAP8: capture=\d+ms"),
}
_TAIL_LENGTH = 40
_MAX_TEXT_LENGTH = 16_384
_CREDENTIAL = re.compile("ssid|key|password", re.IGNORECASE)
"""A debug build of the ESP32's firmware prints the WiFi network's name and key."""


class ConsoleMonitor:
    """A matcher of `_PATTERNS` in console text, which arrives in arbitrary fragments.

    The firmware queues its boot log until the first client connects; later clients miss it.
    """

    def __init__(self) -> None:
        self._tail = self._text = ""
        self._matched: set[str] = set()

    def feed_text(self, fragment: str) -> None:
        """Match the patterns in `fragment`, including those that began in earlier fragments."""
        text = self._tail + fragment
        self._matched |= {name for name, pattern in _PATTERNS.items() if pattern.search(text)}
        self._tail = text[-_TAIL_LENGTH:]
        self._text += fragment[: _MAX_TEXT_LENGTH - len(self._text)]

    def list_public_lines(self) -> list[str]:
        """Return the first `_MAX_TEXT_LENGTH` characters by line, without WiFi credentials."""
        return [line for line in self._text.splitlines() if not _CREDENTIAL.search(line)]

    @property
    def has_original_esp32(self) -> bool:
        """Whether the deck has printed, which only Bitcraze's original ESP32 firmware relays."""
        return "deck_output" in self._matched

    @property
    def has_legacy_streamer(self) -> bool:
        """Whether the GAP8 runs a streamer released from 2023.10 to 2025.02."""
        return "legacy_streamer" in self._matched

    @property
    def has_incompatible_esp32(self) -> bool:
        """True if a complete boot log has been received, and no output from the deck."""
        return self._matched == {"self_test"}

    def diagnose_deck(self, other_cause: str) -> str:
        """Return why the GAP8 does not respond: the ESP32's firmware, `other_cause`, or either."""
        if self.has_original_esp32:
            return f"The deck's ESP32 has the right firmware, so {other_cause}"
        if self.has_incompatible_esp32:
            return INCOMPATIBLE_ESP32_FIRMWARE
        return f"{SUSPECTED_ESP32_FIRMWARE}. Otherwise, {other_cause}"
