"""Copying an array into another order of axes."""

import itertools

import numpy as np

#: Items of a result's row that are copied together.
RUN = 64


def contiguous(array: np.ndarray, dtype: np.dtype | None = None) -> np.ndarray:
    """As `np.ascontiguousarray`, which is five times slower when a large volume's fastest axis becomes its first."""
    is_large = (array.ndim == 3) and (min(array.shape) >= 4) and (array.shape[0] * array.shape[2] >= RUN**2)
    if not is_large or np.argmin(np.abs(array.strides)) != 0:
        return np.ascontiguousarray(array, dtype)
    out = np.empty(array.shape, dtype or array.dtype)
    for row, start in itertools.product(range(array.shape[1]), range(0, array.shape[2], RUN)):
        out[:, row, start : start + RUN] = array[:, row, start : start + RUN]  # what it reads stays in the cache
    return out
