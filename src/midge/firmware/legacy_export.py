"""Recognise the files of an export by midge 0.1, which wrote no manifest."""

import re
from pathlib import Path

from midge.core.outputs import BACKUP_NAME
from midge.firmware.apps import SETTINGS_COMMENT

_APP_CONFIG = b"CONFIG_APP_ENABLE=y\nCONFIG_APP_PRIORITY=1\nCONFIG_APP_STACKSIZE=600\n"
_FILE_NAME = re.compile(
    r"""(gap8/midge|stm32/src)/(message\.[ch]|midge_settings\.h)
    | gap8/midge/((camera|perceive)\.[ch]|main\.c|midge\.mk)
    | gap8/midge/network/network(\.o|\.h|\.elf|_l3\.bin|_pmsis\.[ch]|_self_test\.c)
    | gap8/midge/network/source/(network\.c|constants\.bin)
    | stm32/src/((avoid|follow)(_paper)?|floor_map|inbox|kalman|parallax|pilot|tracker)\.[ch]
    | stm32/src/(Kbuild|(behaviours|belief|midge)\.c|(pilot_parts|signals|vector)\.h)""",
    re.VERBOSE,
)


def is_legacy_file(output_directory: Path, path: Path) -> bool:
    """Return whether `path` has a name that such an export used, beside its settings header."""
    name = path.relative_to(output_directory).as_posix()
    if name == "stm32/app-config":  # Users add their WiFi settings to this one.
        return path.read_bytes() == _APP_CONFIG
    # An export that was killed may have moved the header already.
    roots = output_directory, output_directory / BACKUP_NAME
    headers = (root / "stm32/src/midge_settings.h" for root in roots)
    return bool(_FILE_NAME.fullmatch(name)) and any(
        header.is_file() and header.read_bytes().startswith(SETTINGS_COMMENT.encode())
        for header in headers
    )
