"""The array types in use."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.signedinteger[Any]]
Places: TypeAlias = NDArray[np.uint8]
"""For each row, which of a few slots or leaves it is in."""
Flags: TypeAlias = NDArray[np.bool_]
Records: TypeAlias = NDArray[Any]


def for_kernel(array: ArrayLike) -> Floats:
    """Row-major writable floats, copied only if need be. Any other layout would compile each kernel once more."""
    floats = np.asarray(array, np.float64, "C")  # Several times as quick as np.require, which counts for one row.
    return floats if floats.flags.writeable else floats.copy()
