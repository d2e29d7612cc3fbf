"""Hysteresis, as in Canny's detector: a likely contour supports its continuation in the slice. The paper has none."""

import numpy as np

from streamtrack._simd.jit import i64, inline, lean_kernel, unsigned
from streamtrack._simd.lanes import (
    LANES,
    broadcast,
    compress_store,
    indices,
    mask_of,
    run,
    square_around,
    tail_load,
    where,
)
from streamtrack.method.detect.candidates import STRENGTH
from streamtrack.method.track.constants import HYSTERESIS_PRIOR, HYSTERESIS_REACH, LEAST_AGREEMENT
from streamtrack.method.track.evidence import likelihood_ratio, posterior
from streamtrack.method.track.labels import HardLabels, agreement, decode_normal


@inline
def in_line(hard_label: int, neighbour: int, signed: bool) -> bool:
    return agreement(neighbour, decode_normal(hard_label), signed) > LEAST_AGREEMENT


@lean_kernel
def hysteresis(
    candidates: np.ndarray,
    places: np.ndarray,
    hard_labels: np.ndarray,
    signed: bool,
    likely: HardLabels,
    numbers: np.ndarray,
    queues: np.ndarray,
    evidence: np.ndarray,
) -> None:
    """Lift doubtful candidates that continue a likely contour, a pixel a round.

    `places`, `hard_labels` and `evidence` have an entry for each candidate, and `queues` two rows of at least as many.
    `likely` and `numbers` are planes of zeros, and are left so. The second finds the doubtful that are still waiting.
    """
    stride = likely.stride
    doubtful = queues[0]
    queue = queues[1]
    waiting = done = lifted = i64(0)
    for first in range(0, len(places), LANES):
        at = run(first, len(places) - first)
        likely.pixels[places[at]] = where(evidence[at] > 0.5, hard_labels[at], 0)
        waiting = compress_store(doubtful, waiting, indices(at), mask_of(at) & (evidence[at] <= 0.5))
    for first in range(0, waiting, LANES):  # the first round looks outward from the doubtful, which are the fewer
        i = tail_load(doubtful, first, waiting)
        touches = broadcast(False)
        for neighbour in square_around(likely.pixels, places[i], stride):
            touches = touches | in_line(hard_labels[i], neighbour, signed)
        numbers[places[i]] = where(touches, 0, i + 1)
        lifted = compress_store(queue, lifted, i, touches & mask_of(run(first, waiting - first)))
    for _ in range(1, HYSTERESIS_REACH):
        front = queue[done:lifted]
        done = lifted
        for i in front:
            for step in -stride - 1, -stride, -stride + 1, -1, 1, stride - 1, stride, stride + 1:
                other = numbers[unsigned(places[i] + step)] - 1
                if other >= 0 and in_line(hard_labels[other], hard_labels[i], signed):
                    numbers[unsigned(places[other])] = 0
                    queue[lifted] = other
                    lifted += 1
    for i in doubtful[:waiting]:
        numbers[unsigned(places[i])] = 0
    for place in places:
        likely.pixels[unsigned(place)] = 0
    for first in range(0, lifted, LANES):
        i = tail_load(queue, first, lifted)
        evidence[i] = max(evidence[i], posterior(HYSTERESIS_PRIOR, likelihood_ratio(candidates[STRENGTH][i])))
