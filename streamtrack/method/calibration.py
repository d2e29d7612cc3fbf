"""What is learnt from the data once, before tracking: the filter scale and the noise."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

NOISE_BINS = 8192


class NoiseTable(NamedTuple):
    """The variance of a voxel's noise in even bins of intensity. Both are in spans from the centre."""

    variances: np.ndarray
    lowest_level: np.float32
    bins_a_unit: np.float32


class Padding(NamedTuple):
    """A value that fills parts of a stack and lies far from its data, and the nearer one that stands in for it."""

    value: float
    stand_in: float

    def replaced_in(self, image: np.ndarray) -> np.ndarray:
        return np.where(image == self.value, image.dtype.type(self.stand_in), image)


@dataclass(frozen=True)
class Calibration:
    """Scale and noise of a stack. The noise is most exact near its own sigma, and holds for any feature.

    Attributes
    ----------
    sigma
        Filter scale along each axis, in the units of the spacing.
    centre, span
        Typical intensity, and the range of intensities without outliers.
    levels, deviations
        Noise as a function of local intensity: the deviation of the white noise which, blurred by `grain`, would
        disturb the filters as much.
    grain
        Gaussian blur of the noise along each axis, in voxels; 0 for white noise.
    roughness
        Pixel-to-pixel roughness of the raw slices, for each unit of `deviations`. Where it is higher, so is the noise.
        None if the noise was given, and so holds everywhere.
    spike
        How far a voxel may lie beyond its neighbours before it counts as a hot or dead pixel, in intensity units.
    density
        Share of the sampled voxels that lie on clear contours. The more there are, the likelier a new one.
    weak_share
        Share of those that are barely clear of the noise. If there are few, still weaker candidates are mostly noise.
    blank
        Whether every sample was constant or missing, so that the noise was taken as absent.
    end_share
        Share of the sampled contours' pixels that are loose ends.
    texture
        The height of the edges that are taken for texture, in intensity units. None if it was not measured.
    padding
        Padding that nobody declared, if it lies so far from the data that its outline would outshine them.
    layer_axis
        The swept axis, if most edges face along it, and so leave no contour in the slices.
    """

    sigma: tuple[float, ...]
    centre: float
    span: float
    levels: tuple[float, ...]
    deviations: tuple[float, ...]
    grain: tuple[float, ...]
    roughness: float | None
    spike: float
    density: float = 0.0
    weak_share: float = 1.0
    blank: bool = False
    end_share: float = 0.0
    texture: float | None = None
    padding: Padding | None = None
    layer_axis: int | None = None

    @property
    def noise_level(self) -> float:
        """The typical noise deviation, in intensity units."""
        return float(np.interp(self.centre, self.levels, self.deviations))

    def noise_table(self) -> NoiseTable:
        levels = (np.array(self.levels) - self.centre) / self.span
        extent = max(levels[-1] - levels[0], 1e-9)
        bins = levels[0] + (np.arange(NOISE_BINS) + 0.5) * extent / NOISE_BINS
        variances = np.interp(bins, levels, (np.array(self.deviations) / self.span) ** 2)
        return NoiseTable(variances.astype(np.float32), np.float32(levels[0]), np.float32(NOISE_BINS / extent))

    def permuted(self, order: Sequence[int]) -> "Calibration":
        """The calibration of the stack transposed to that order of axes."""
        return replace(
            self,
            sigma=tuple(self.sigma[axis] for axis in order),
            grain=tuple(self.grain[axis] for axis in order),
            layer_axis=None if self.layer_axis is None else list(order).index(self.layer_axis),
        )

    def to_dict(self) -> dict[str, Any]:
        return {name: list(value) if isinstance(value, tuple) else value for name, value in vars(self).items()}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Calibration":
        values: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in stored.items()}
        padding = values.pop("padding", None)
        return cls(**values, padding=padding and Padding(*padding))
