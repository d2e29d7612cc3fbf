"""Curves along the sweep, as SVG paths. One unit across is one slice, and the height is 100."""

from dataclasses import dataclass
from typing import Self

import numpy as np

#: Columns of a chart. Where there are more slices, a column spans the lowest and highest value of several.
COLUMNS = 1000


@dataclass(frozen=True)
class Chart:
    title: str
    top_label: str
    path: str

    @classmethod
    def of(cls, title: str, values: np.ndarray, top: float, top_label: str) -> Self:
        """A curve of a value for each slice, from 0 to `top`, with gaps at NaN."""
        starts = np.arange(0, len(values), -(-len(values) // COLUMNS))
        lows = 100 - 100 * np.fmin.reduceat(values, starts) / top
        highs = 100 - 100 * np.fmax.reduceat(values, starts) / top
        strokes = []
        pen = "M"
        for start, low, high in zip(starts, lows, highs, strict=True):
            if not np.isnan(low):
                strokes.append(f"{pen}{start + 0.5},{low:.1f}V{high:.1f}")
            pen = "M" if np.isnan(low) else "L"
        return cls(title, top_label, "".join(strokes))
