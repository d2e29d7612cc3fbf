"""What is learnt from the data once, before tracking: the filter scale and the noise."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Calibration:
    """Scale and noise of a stack. The noise holds for any sigma and feature.

    Attributes
    ----------
    sigma
        Filter scale along each axis, in the units of the spacing.
    centre, span
        Typical intensity, and the range of intensities.
    levels, deviations
        Noise as a function of local intensity: the deviation of the white noise which, blurred by `grain`, would
        disturb the filters as much.
    grain
        Gaussian blur of the noise along each axis, in voxels; 0 for white noise.
    spike
        How far a voxel may lie beyond its neighbours before it counts as a hot or dead pixel, in intensity units.
    blank
        Whether every sample was constant or missing, so that the noise was taken as absent.
    """

    sigma: tuple[float, ...]
    centre: float
    span: float
    levels: tuple[float, ...]
    deviations: tuple[float, ...]
    grain: tuple[float, ...]
    spike: float
    blank: bool = False

    @property
    def noise_level(self) -> float:
        """The typical noise deviation, in intensity units."""
        return sorted(self.deviations)[len(self.deviations) // 2]

    def permuted(self, order: Sequence[int]) -> "Calibration":
        """The calibration of the stack transposed to that order of axes."""
        return replace(self, sigma=tuple(self.sigma[a] for a in order), grain=tuple(self.grain[a] for a in order))

    def to_dict(self) -> dict[str, Any]:
        return {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(self).items()}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Calibration":
        values: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in stored.items()}
        return cls(**values)
