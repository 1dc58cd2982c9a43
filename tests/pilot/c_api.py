"""The internal C functions of the pilot and of `avoid`, for unit tests.

Unlike in midge.pilot.native, a `pilot_vector` is a struct here, so that it can be passed by value.
"""

import re
from functools import cache

import numpy as np
from cffi import FFI

from midge.pilot.loader import load_behaviour
from midge.pilot.sources import add_behaviour_sources, build_library, read_pilot_sources

_HEADER_NAMES = (
    *("signals", "inertial", "wind", "pilot_controller", "pilot", "pilot_internal"),
    *("parallax", "occupancy_grid", "avoid"),
)


def _read_declarations():
    files = add_behaviour_sources(read_pilot_sources(), load_behaviour("avoid"))
    text = "".join(files[f"{name}.h"].decode() for name in _HEADER_NAMES)
    return re.sub(r"^(#|static inline).*", "", text, flags=re.MULTILINE)


ffi = FFI()
ffi.cdef(_read_declarations() + "extern const pilot_controller *const host_controllers[8];")


@cache
def load_library():
    """Return the host library of the pilot with `avoid`."""
    return ffi.dlopen(str(build_library(load_behaviour("avoid"))))


def create_pointer(type_name, **fields):
    """Return a pointer to a new struct with `fields`. The other fields are zeros."""
    values = {name: x.tolist() if isinstance(x, np.ndarray) else x for name, x in fields.items()}
    return ffi.new(f"{type_name} *", values)


def to_array(vector):
    """Return the `pilot_vector` as a NumPy array."""
    return np.array([vector.x, vector.y, vector.z])
