"""An app's own C on this machine, with Python callbacks in place of its platform."""

import shutil
import tempfile
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from cffi import FFI

from midge.firmware.sources import build_host_library, list_included_headers, strip_directives
from midge.pilot.native import CData
from midge.pilot.sources import Files

_STUB_DIRECTORY = Path(__file__).with_name("stubs")


class HostApp:
    """The app `files` of `chip`, "gap8" or "stm32", loaded with static variables of its own."""

    def __init__(self, chip: str, files: Files) -> None:
        self.ffi: CData = _parse_stub_header(chip)
        path = build_host_library(add_stub_headers(chip, files))
        # The dynamic loader shares one instance among all who open the same path.
        with tempfile.TemporaryDirectory(dir=path.parent) as directory:
            self.library: CData = self.ffi.dlopen(shutil.copy(path, directory))
        self._callbacks: list[CData] = []
        self._errors: list[BaseException] = []

    def register_callbacks(self, functions: Mapping[str, Callable[..., Any]]) -> None:
        """Implement each stub that is named in `functions`. Its signature is the stub header's."""
        for name, function in functions.items():
            function_type = self.ffi.typeof(getattr(self.library, name))
            callback = self.ffi.callback(function_type, function, onerror=self._store_error)
            self._callbacks.append(callback)
            setattr(self.library, name, callback)

    def call_function(self, name: str) -> None:
        """Call the app's function `name`, and raise the first exception of a callback."""
        getattr(self.library, name)()
        if self._errors:
            raise self._errors.pop(0)

    def _store_error(self, error_type: type, error: BaseException, traceback: object) -> None:
        self._errors.append(error)


def add_stub_headers(chip: str, files: Files) -> Files:
    """Return `files` with the stub header of `chip` in place of each of its platform's headers."""
    stub = (_STUB_DIRECTORY / f"{chip}.h").read_bytes()
    return dict.fromkeys(list_included_headers(chip), stub) | files


@cache
def _parse_stub_header(chip: str) -> FFI:
    ffi = FFI()
    text = strip_directives((_STUB_DIRECTORY / f"{chip}.h").read_text())
    ffi.cdef(text.replace("STUB ", "extern "))
    return ffi
