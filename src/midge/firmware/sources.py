"""The apps' C files, and their build for this machine."""

import re
from pathlib import Path

from midge.core import toolchain
from midge.core.cache import compute_digest, get_or_build
from midge.pilot.sources import C_OPTIONS, Files

_C_DIRECTORY = Path(__file__).with_name("c")


def read_c_files(subdirectory: str) -> Files:
    """Return the files of `subdirectory` of c/ by name. "." is the message codec."""
    paths = sorted((_C_DIRECTORY / subdirectory).glob("*.[ch]"))
    return {path.name: path.read_bytes() for path in paths}


def list_included_headers(subdirectory: str) -> list[str]:
    """Return the headers that the files below `subdirectory` include in quotes."""
    text = "".join(path.read_text() for path in (_C_DIRECTORY / subdirectory).rglob("*.[ch]"))
    return sorted(set(re.findall(r'#include "(.+)"', text)))


def build_host_library(files: Files) -> Path:
    """Return the path of the cached shared library that is compiled from `files`."""
    options = [*toolchain.HOST_LIBRARY, *C_OPTIONS, "-I."]
    key = compute_digest(*files, *files.values(), *options, toolchain.get_host_identity())
    return get_or_build(f"firmware/{key}", ".so", lambda: toolchain.compile_sources(files, options))


def strip_directives(header: str) -> str:
    """Return the C text `header` without its preprocessor lines, which cffi does not parse."""
    return re.sub(r"^#.*", "", header, flags=re.MULTILINE)
