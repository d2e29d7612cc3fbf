"""Smooth changes of brightness across a volume, such as beam hardening or a bias field, as a polynomial."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import legendre

from streamtrack.core.boxes import Box

#: The polynomial's degree along the longest axis. Shorter axes get less, by the root of their length.
DEGREE = 6
#: Shading never leaves less than this share of the contrast, which keeps phases apart where it is extrapolated.
LEAST_GAIN = 0.25
#: Ridge regression: the share by which each term is held back where few readings bear on it.
RIDGE = 1e-4
#: Rounds of reweighted least squares.
ROUNDS = 5


@dataclass(frozen=True)
class Shading:
    """A voxel of true value u reads as u + field * (offset + slope * u).

    So shading may add to all phases alike, or scale them about any value.

    Attributes
    ----------
    shape
        Of the volume, over which each coordinate runs from -1 to 1.
    terms
        The field, as (z degree, y degree, x degree, coefficient) of Legendre polynomials.
    start
        Where windows count from, if they are those of a crop of the volume.
    """

    shape: tuple[int, ...]
    terms: tuple[tuple[float, ...], ...]
    offset: float = 1.0
    slope: float = 0.0
    start: tuple[int, ...] = (0, 0, 0)

    def gain(self, field: np.ndarray) -> np.ndarray:
        return np.maximum(1 + np.float32(self.slope) * field, np.float32(LEAST_GAIN))

    def corrected(self, values: np.ndarray, field: np.ndarray) -> np.ndarray:
        """The true values of voxels at which the polynomial is `field`."""
        if self.slope:
            least = np.float32((LEAST_GAIN - 1) / self.slope)
            field = np.maximum(field, least) if self.slope > 0 else np.minimum(field, least)
        return (values - np.float32(self.offset) * field) / self.gain(field)

    def correct(self, image: np.ndarray, window: Box) -> None:
        """Take the shading out of the float32 image of a window, in place."""
        coefficients = np.zeros((DEGREE + 1,) * 3)
        for *degrees, coefficient in self.terms:
            coefficients[tuple(map(int, degrees))] = coefficient
        along_z, along_y, along_x = (
            _polynomials(start + np.arange(part.start, part.stop), size)
            for part, start, size in zip(window, self.start, self.shape, strict=True)
        )
        across = np.ascontiguousarray(along_x.T, np.float32)
        # einsum sums in one order on every machine, which a matrix product does not.
        for plane, at_z in zip(image, along_z, strict=True):
            rows = np.einsum("yj,jk->yk", along_y, np.einsum("i,ijk->jk", at_z, coefficients)).astype(np.float32)
            plane[...] = self.corrected(plane, np.einsum("yk,kx->yx", rows, across))


class Basis:
    """The polynomial's terms at some (3, n) voxels of a volume, and the fits of shading to readings there.

    Fits use the first `fitted` voxels, which must be spread like the rest.
    """

    def __init__(self, voxels: np.ndarray, shape: Sequence[int], spacing: Sequence[float], fitted: int) -> None:
        self.shape = tuple(shape)
        self.fitted = slice(0, fitted)
        lengths = np.multiply(shape, spacing)
        degrees = np.indices((DEGREE + 1,) * 3).reshape(3, -1).T
        wanted = (degrees @ np.sqrt(lengths.max() / lengths) <= DEGREE + 1e-6) & (degrees < shape).all(axis=1)
        self.degrees = degrees[wanted][1:]  # a constant is no shading
        factors = []
        slopes = []
        for at, size, length, column in zip(voxels, shape, lengths, self.degrees.T, strict=True):
            table = _polynomials(np.arange(size), size)
            derivatives = table[:, :-1] @ legendre.legder(np.eye(DEGREE + 1)) * (2 / length)
            factors.append(table[:, column].astype(np.float32)[at])
            slopes.append(derivatives[:, column].astype(np.float32)[at[self.fitted]])
        self.values = factors[0] * factors[1] * factors[2]
        z, y, x = (factor[self.fitted] for factor in factors)
        self.gradients = np.stack([slopes[0] * y * x, z * slopes[1] * x, z * y * slopes[2]])

    def field(self, shading: Shading, count: int) -> np.ndarray:
        """The polynomial at the first `count` voxels."""
        return _product(self.values[:count], np.array([term[-1] for term in shading.terms], np.float32))

    def fit_gradients(self, gradients: np.ndarray) -> Shading:
        """The added field that explains the gentle ones of (3, n) gradients, as in retinex. It needs no phases."""
        gradients = gradients[:, self.fitted]
        coefficients = np.zeros(len(self.degrees), np.float32)
        for _ in range(ROUNDS):
            misfits = np.square(gradients - _product(self.gradients, coefficients)).sum(axis=0)
            weights = _cauchy_weights(misfits)
            design = (self.gradients * weights[:, None]).reshape(-1, len(coefficients))
            coefficients = _least_squares(design, (gradients * weights).ravel())
        return self._shading(coefficients, 1.0, 0.0)

    def fit_values(self, start: Shading, values: np.ndarray, phases: np.ndarray, weights: np.ndarray) -> Shading:
        """One round of alternating least squares, for readings of known phases, from 0, and weights."""
        values, phases, weights = (each[self.fitted] for each in (values, phases, weights))
        members = np.eye(phases.max() + 1, dtype=np.float32)[phases]
        weighted = members * np.square(weights)[:, None]
        corrected = start.corrected(values, self.field(start, len(values)))
        levels = _product(weighted.T, corrected) / (weighted.sum(axis=0) + 1e-20)
        sensitivity = (start.offset + start.slope * levels[phases]).astype(np.float32)
        design = np.hstack([self.values[self.fitted] * sensitivity[:, None], members])
        solution = _least_squares(design * weights[:, None], (values - levels[phases]) * weights)
        coefficients = solution[: len(self.degrees)]
        levels = levels + solution[len(self.degrees) :]
        field = _product(self.values[self.fitted], coefficients)
        design = np.column_stack([field, field * levels[phases], members])
        offset, slope = _least_squares(design * weights[:, None], (values - levels[phases]) * weights)[:2]
        return self._shading(coefficients, float(offset), float(slope))

    def _shading(self, coefficients: np.ndarray, offset: float, slope: float) -> Shading:
        pairs = zip(self.degrees.tolist(), coefficients.tolist(), strict=True)
        return Shading(self.shape, tuple((*degrees, coefficient) for degrees, coefficient in pairs), offset, slope)


def _cauchy_weights(squares: np.ndarray) -> np.ndarray:
    """Weights that fall as squared sizes exceed their median."""
    return 1 / (1 + squares / max(np.median(squares), 1e-6 * squares.mean(), np.finfo(np.float32).tiny))


def _polynomials(positions: np.ndarray, size: int) -> np.ndarray:
    return legendre.legvander((2 * positions + 1) / size - 1, DEGREE)


def _product(matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """Unlike BLAS, einsum sums in one order however many threads a process has."""
    return np.einsum("...k,k->...", matrix, vector)


def _least_squares(design: np.ndarray, targets: np.ndarray) -> np.ndarray:
    columns = np.ascontiguousarray(design.T)
    normal = np.zeros((len(columns),) * 2)
    for index, column in enumerate(columns):
        normal[index, index:] = normal[index:, index] = _product(columns[index:], column)
    diagonal = np.diag(normal)
    normal += np.diag(RIDGE * (diagonal + np.median(diagonal)) + 1e-30)
    return np.linalg.solve(normal, _product(columns, targets)).astype(np.float32)
