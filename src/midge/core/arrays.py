"""Type aliases for NumPy arrays."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.floating[Any]]
Ints: TypeAlias = NDArray[np.integer[Any]]
Gray: TypeAlias = NDArray[Any]
"""An 8-bit image, height by width. The dtype is Any because OpenCV's return types declare none."""
