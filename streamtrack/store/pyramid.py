"""Coarser copies of a large result, so that a viewer can show it whole."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from streamtrack.core.geometry import Geometry

#: Voxels along z, y and x that a viewer takes at once: a slice for the screen, and a 3D texture's depth.
VIEWABLE_SHAPE = (2048, 1024, 1024)
#: An axis this short is never halved: a thin stack keeps all its slices.
SHORT_AXIS = 256


@dataclass(frozen=True)
class Level:
    """One resolution of a result. Each voxel covers `factors` voxels of the full result, counted from index 0."""

    group: str
    shape: tuple[int, ...]
    factors: tuple[int, ...]

    def path(self, variable: str) -> str:
        return f"{self.group}/{variable}" if self.group else variable

    def spacing(self, full_spacing: Sequence[float]) -> list[float]:
        return [float(step * factor) for step, factor in zip(full_spacing, self.factors, strict=True)]

    def origin(self, full_origin: Sequence[float], full_spacing: Sequence[float]) -> list[float]:
        """The centre of the first voxel, which is the middle of the full voxels that it covers."""
        return [
            float(start + step * (factor - 1) / 2)
            for start, step, factor in zip(full_origin, full_spacing, self.factors, strict=True)
        ]

    def coordinates(self, geometry: Geometry) -> dict[str, tuple[np.ndarray, dict[str, str]]]:
        """The physical position of each voxel centre along z, y and x, with its attributes."""
        origin = self.origin(geometry.origin, geometry.spacing)
        attributes = {"units": geometry.unit} if geometry.unit else {}
        axes = zip("zyx", origin, self.spacing(geometry.spacing), self.shape, strict=True)
        return {name: (start + step * np.arange(size), attributes) for name, start, step, size in axes}


def plan_levels(shape: Sequence[int], spacing: Sequence[float]) -> list[Level]:
    """The full resolution, then levels `s1`, `s2`, ... until one can be viewed whole. Small results get no more.

    A level halves the long axes, except those whose voxels are already twice as large as the finest.
    """
    levels = [Level("", tuple(shape), (1, 1, 1))]
    while np.greater(levels[-1].shape, VIEWABLE_SHAPE).any():
        last = levels[-1]
        sizes = np.array(last.shape)
        steps = np.array(last.spacing(spacing))
        long = sizes > SHORT_AXIS
        halving = np.where(long & (steps < 2 * steps[long].min()), 2, 1)
        halved_shape = -(-sizes // halving)
        factors = halving * np.array(last.factors)
        levels.append(Level(f"s{len(levels)}", tuple(halved_shape.tolist()), tuple(factors.tolist())))
    return levels


def downsample(labels: np.ndarray, factors: Sequence[int]) -> np.ndarray:
    """Max pooling over `factors` voxels, so that no contour is lost. The last voxels may cover fewer."""
    # Leading axes first: their rows are contiguous, which leaves little data for the strided pass along x.
    for axis, factor in enumerate(factors):
        if factor > 1:
            labels = _pooled(labels.swapaxes(0, axis), factor).swapaxes(0, axis)
    return labels


def _pooled(labels: np.ndarray, factor: int) -> np.ndarray:
    pooled = labels[::factor].copy(order="K")
    for start in range(1, factor):
        others = labels[start::factor]
        np.maximum(pooled[: len(others)], others, out=pooled[: len(others)])
    return pooled
