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
    waiting: np.ndarray,
    queues: np.ndarray,
    evidence: np.ndarray,
) -> None:
    """Lift doubtful candidates that continue a likely contour, a pixel a round.

    `places`, `hard_labels` and `evidence` have an entry for each candidate, and `queues` three rows of at least as
    many. `likely` and `waiting` are planes of zeros, and are left so. The second shows the doubtful not yet reached.
    """
    stride = likely.stride
    doubtful = queues[0]
    front_places = queues[1]
    front_labels = queues[2]
    count = done = reached = i64(0)
    for first in range(0, len(places), LANES):
        at = run(first, len(places) - first)
        likely.pixels[places[at]] = where(evidence[at] > 0.5, hard_labels[at], 0)
        count = compress_store(doubtful, count, indices(at), mask_of(at) & (evidence[at] <= 0.5))
    for first in range(0, count, LANES):  # the first round looks outward from the doubtful, which are the fewer
        i = tail_load(doubtful, first, count)
        place = places[i]
        label = hard_labels[i]
        touches = broadcast(False)
        for neighbour in square_around(likely.pixels, place, stride):
            touches = touches | in_line(label, neighbour, signed)
        waiting[place] = where(touches, 0, label)
        touches = touches & mask_of(run(first, count - first))
        compress_store(front_labels, reached, label, touches)
        reached = compress_store(front_places, reached, place, touches)
    for _ in range(1, HYSTERESIS_REACH):
        front = range(done, reached)
        done = reached
        for k in front:
            for step in -stride - 1, -stride, -stride + 1, -1, 1, stride - 1, stride, stride + 1:
                other = unsigned(front_places[k] + step)
                if waiting[other] and in_line(i64(waiting[other]), front_labels[k], signed):
                    front_places[reached] = other
                    front_labels[reached] = waiting[other]
                    waiting[other] = 0
                    reached += 1
    for first in range(0, count, LANES):
        i = tail_load(doubtful, first, count)
        lifted = max(evidence[i], posterior(HYSTERESIS_PRIOR, likelihood_ratio(candidates[STRENGTH][i])))
        evidence[i] = where(waiting[places[i]] == 0, lifted, evidence[i])
    for place in places:
        likely.pixels[unsigned(place)] = waiting[unsigned(place)] = 0
