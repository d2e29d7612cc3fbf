"""Arrays of records, which numpy copies a field at a time unless they go as bytes."""

from collections.abc import Sequence

import numpy as np


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """Arrays of one record type in one new array."""
    return np.concatenate([part.view(np.uint8) for part in parts]).view(parts[0].dtype)
