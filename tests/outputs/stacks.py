"""Small inputs for the tests of exports, reports and pipelines."""

import numpy as np


def noisy_ball(shape=(24, 40, 48), radius=9, centre=None, seed=0):
    """A uint16 ball whose step is twenty noise deviations."""
    centre = np.array(shape) / 2 if centre is None else np.array(centre)
    depth = radius - np.linalg.norm(np.moveaxis(np.indices(shape), 0, -1) - centre, axis=-1)
    return np.random.default_rng(seed).normal(1000 + 400 * np.clip(depth + 0.5, 0, 1), 20).astype(np.uint16)
