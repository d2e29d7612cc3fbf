"""The equations of docs/method.md, transcribed literally and slowly, in float64."""

import itertools

import numpy as np
from scipy import ndimage

from streamtrack.method.detect import response
from streamtrack.method.detect import zero_crossings as crossings
from streamtrack.method.track import evidence, relax
from streamtrack.method.track.dictionary import RING


def smooth(volume, sigmas, radii):
    return ndimage.gaussian_filter(volume.astype(float), sigmas, radius=radii)


def derivatives(smoothed):
    """The gradient (..., 3) and Hessian (..., 3, 3) by central differences."""
    gradient = np.gradient(smoothed)
    hessian = np.array([np.gradient(component) for component in gradient])
    for axis in range(3):
        hessian[axis, axis] = ndimage.correlate1d(smoothed, [1, -2, 1], axis)
    return np.stack(gradient, -1), np.moveaxis(hessian, (0, 1), (-2, -1))


def step_crest_value(gradient, hessian, sigmas):
    """The second derivative along the gradient plus a share of the tangential ones, with lengths in sigmas."""
    gradient, hessian = gradient * sigmas, hessian * np.outer(sigmas, sigmas)
    across = np.einsum("...i,...ij,...j", gradient, hessian, gradient) / (gradient**2).sum(-1)
    return across + response.CURVATURE_SHARE * (np.trace(hessian, axis1=-2, axis2=-1) - across)


def step_crests(gradient, value):
    """Flags of the pixels nearest to where the crossing value falls through zero along the gradient."""
    flags = np.zeros(value.shape, bool)
    for axis, other in ((1, 2), (2, 1)):
        along = np.moveaxis(gradient[..., axis], axis, 0)
        usable = abs(along) > crossings.LEAST_ALIGNMENT * abs(np.moveaxis(gradient[..., other], axis, 0))
        pull, out = np.moveaxis(value, axis, 0) * np.sign(along), np.moveaxis(flags, axis, 0)
        crossed = usable[:-1] & usable[1:] & (along[:-1] * along[1:] > 0) & (pull[:-1] > 0) & (pull[1:] <= 0)
        first = pull[:-1] <= -crossings.TIE * pull[1:]
        out[:-1] |= crossed & first
        out[1:] |= crossed & ~first
    return flags


def displacement(normal):
    """Eq. 5 and 6, for slices one unit apart."""
    fz, fy, fx = normal
    return -np.array([fy * fz, fx * fz]) / (fx**2 + fy**2)


def displacement_covariance(normal, variances):
    """Eq. 8 and 9."""
    fz, fy, fx = normal
    square = fx**2 + fy**2
    jacobian = (
        np.array(
            [
                [-fy * square, -fx * square],
                [fz * (fy**2 - fx**2), 2 * fx * fy * fz],
                [2 * fx * fy * fz, fz * (fx**2 - fy**2)],
            ]
        )
        / square**2
    )
    return jacobian.T @ np.diag(variances) @ jacobian


def gaussian(vector, covariance):
    density = np.exp(-0.5 * vector @ np.linalg.solve(covariance, vector))
    return density / np.sqrt(np.linalg.det(2 * np.pi * covariance))


def seed_normal(seed):
    return (np.array(divmod(int(seed), 16)) - 8) / 7


def odds_of(strength, prior):
    """Eq. 7 and 12."""
    response = np.array([strength, 0], float)
    ratio = gaussian(response, evidence.EDGE_VARIANCE * np.eye(2)) / gaussian(response, np.eye(2))
    return min(prior * ratio, evidence.GREATEST_ODDS)


def posterior(candidate, seeds, birth_prior):
    """Eq. 7 and 10 to 12, for one candidate at a step."""
    normal, position = candidate["response"].astype(float), np.array([candidate["y"], candidate["x"]])
    unit, moved = normal[1:] / np.hypot(*normal[1:]), displacement(normal)
    moved *= min(1, evidence.LONGEST_DISPLACEMENT / np.hypot(*moved))
    tangent = np.array([unit[1], -unit[0]])
    covariance = displacement_covariance(normal, candidate["variance"]) + evidence.TANGENT_VARIANCE * np.outer(
        tangent, tangent
    )
    covariance += (evidence.ROUNDING_VARIANCE + evidence.CURVATURE_VARIANCE * moved @ moved) * np.outer(unit, unit)
    prior = birth_prior
    for seed in np.argwhere(seeds):
        if np.hypot(*(position - np.rint(moved) - seed)) < evidence.KERNEL_RADIUS + 0.5:
            prior += max(seed_normal(seeds[*seed]) @ unit, 0) ** 4 * gaussian(position - seed - moved, covariance)
    odds = odds_of(candidate["strength"], prior)
    return odds / (1 + odds)


def relaxed(probabilities, inherited, dictionary, corner):
    """Eq. 1 and 2 over every entry of the dictionary, for probabilities (y, x, label) of all three labels."""
    state = np.pad(probabilities.astype(float), ((1, 1), (1, 1), (0, 0)))
    state[state[..., 1:].sum(-1) < relax.DECIDED] = 1, 0, 0
    entries = np.array(list(itertools.product(range(3), repeat=8)))[:, ::-1]
    waiting = state[..., 0] < 1

    def rounded(chances):
        return chances.round() if chances.max() > 1 - relax.DECIDED else chances

    for _, parity in itertools.product(range(relax.ITERATIONS), itertools.product((0, 1), repeat=2)):
        for y, x in np.argwhere(waiting):
            if ((y - 1 + corner[0]) % 2, (x - 1 + corner[1]) % 2) == parity:
                chances = [rounded(state[y + dy, x + dx])[entries[:, k]] for k, (dy, dx) in enumerate(RING)]
                updated = state[y, x] * (dictionary[inherited[y - 1, x - 1]] @ np.prod(chances, axis=0))
                state[y, x] = rounded(updated / updated.sum())
                waiting[y, x] = 0 < state[y, x, 0] < 1
    return 1 - state[1:-1, 1:-1, 0]
