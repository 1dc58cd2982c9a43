"""The pilot's C declarations as cffi types. It imports nothing slow, for the worker."""

import re
from pathlib import Path
from typing import Any, TypeAlias

from cffi import FFI

CData: TypeAlias = Any
"""A cffi struct, array or pointer."""
SOURCE_DIRECTORY = Path(__file__).parent
_HEADER_NAMES = ("signals", "inertial", "wind", "pilot_controller", "pilot", "pilot_internal")
_VECTOR_TYPEDEF = "typedef struct { float x, y, z; } pilot_vector;"


def _read_declarations() -> str:
    text = "".join((SOURCE_DIRECTORY / f"{name}.h").read_text() for name in _HEADER_NAMES)
    # An array has the same layout, and Python can index it. No such value is passed to a function.
    text = text.replace(_VECTOR_TYPEDEF, "typedef float pilot_vector[3];")
    declarations = re.sub(r"^#.*", "", text, flags=re.MULTILINE)
    return declarations + "extern const pilot_controller *const host_controllers[8];"


ffi = FFI()
ffi.cdef(_read_declarations())
constants = ffi.dlopen(None)
"""The headers' enumerators, as attributes."""


def create_struct(type_name: str, values: object = ()) -> CData:
    """Return a new C struct from `values`: a dict of fields, a list in their order, or a struct.

    Fields that are left out are zeros.
    """
    return ffi.new(f"{type_name} *", values)[0]


def to_lists(value: CData) -> Any:
    """Return the struct or array `value` as nested lists, in the order of its fields."""
    if not isinstance(value, ffi.CData):
        return value
    value_type = ffi.typeof(value)
    if value_type.kind == "array":
        return list(value)
    return [to_lists(getattr(value, name)) for name, _ in value_type.fields]
