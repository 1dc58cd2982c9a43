"""The C files of the pilot and of a behaviour, and their build for this machine."""

import re
from functools import cache
from pathlib import Path

from midge.core import toolchain
from midge.core.cache import compute_digest, get_or_build
from midge.core.errors import MidgeError
from midge.pilot.behaviour import Behaviour
from midge.pilot.native import SOURCE_DIRECTORY, CData, ffi

Files = dict[str, bytes]
C_OPTIONS = [
    "-std=gnu11",
    # Every machine must round alike, so no multiplication is fused with an addition.
    "-ffp-contract=off",
    "-Werror=return-type",
    "-Werror=incompatible-pointer-types",
    "-Werror=uninitialized",
    "-lm",
]
_C_TYPES = {float: "float", int: "int32_t", bool: "bool"}


def read_pilot_sources() -> Files:
    """Return the pilot's own C files by name."""
    return {path.name: path.read_bytes() for path in sorted(SOURCE_DIRECTORY.glob("*.[ch]"))}


def list_c_controllers(behaviour: Behaviour) -> list[str]:
    """Return the C names of the controllers of `behaviour`'s presets."""
    controllers = (preset.controller for preset in behaviour.all_presets.values())
    return list(dict.fromkeys(name for name in controllers if isinstance(name, str)))


def add_behaviour_sources(files: Files, behaviour: Behaviour) -> Files:
    """Return `files` with the C files of `behaviour` and its generated header, in one directory."""
    paths = sorted({x for pattern in behaviour.sources for x in behaviour.directory.glob(pattern)})
    result = files | {f"{behaviour.name}_behaviour.h": _generate_header(behaviour).encode()}
    for path in (path for path in paths if not path.name.startswith(".")):
        if not re.fullmatch(r"\w[\w-]*\.[ch]", path.name, re.ASCII):
            raise MidgeError(
                f"{path}: a source's name must be letters, digits, _ or -, and .c or .h"
            )
        if path.name.lower() in map(str.lower, result):
            raise MidgeError(f"{path}: midge or the behaviour has another file of this name")
        result[path.name] = path.read_bytes()
    return result


def build_library(behaviour: Behaviour | None) -> Path:
    """Return the cached host library of the pilot, with the C controllers of `behaviour` if given.

    Raises MidgeError with the compiler's first error if the behaviour does not build.
    """
    files = read_pilot_sources()
    if behaviour:
        addresses = ", ".join(f"&{name}" for name in list_c_controllers(behaviour))
        files["host-controllers.c"] = (
            f'#include "{behaviour.name}_behaviour.h"\n'
            f"const pilot_controller *const host_controllers[8] = {{{addresses}}};\n"
        ).encode()
        files = add_behaviour_sources(files, behaviour)
    options = [*toolchain.HOST_LIBRARY, "-Wl,-z,defs", *C_OPTIONS]
    key = compute_digest(*files, *files.values(), *options, toolchain.get_host_identity())
    try:
        return get_or_build(
            f"pilot/{key}", ".so", lambda: toolchain.compile_sources(files, options)
        )
    except RuntimeError as error:
        if not behaviour:
            raise
        raise MidgeError(_describe_build_error(str(error), behaviour.directory)) from error


def load_pilot_library(behaviour: Behaviour) -> CData:
    """Return the pilot's functions for this process. Only midge's own controllers are included."""
    return _open_library(build_library(behaviour if behaviour.is_builtin else None))


@cache
def _open_library(path: Path) -> CData:
    return ffi.dlopen(str(path))


def _describe_build_error(output: str, directory: Path) -> str:
    errors = [line.strip() for line in output.splitlines() if "error: " in line] or [output]
    more = f" (and {len(errors) - 1} more errors)" if len(errors) > 1 else ""
    return f"the controller in {directory} does not build: {errors[0]}{more}"


def _generate_header(behaviour: Behaviour) -> str:
    name = behaviour.name
    members = [f"    {_C_TYPES[entry.type]} {entry.name};" for entry in behaviour.parameter_list]
    indices = {column.upper(): span.start for column, span in behaviour.log_slices.items()}
    lines = [
        "/* Written by midge from behaviour.py. */",
        "#pragma once",
        '#include "pilot_controller.h"',
        "typedef struct {",
        *(members or ["    bool unused;"]),
        f"}} {name}_parameters;",
        *(f"enum {{ {name.upper()}_{column} = {index} }};" for column, index in indices.items()),
        *(f"extern const pilot_controller {symbol};" for symbol in list_c_controllers(behaviour)),
    ]
    return "".join(f"{line}\n" for line in lines)
