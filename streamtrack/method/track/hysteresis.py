"""A likely contour also supports the crests that continue it within its slice. The paper has no such step."""

import numpy as np

from streamtrack._simd.jit import f32, i64, inline, lean_kernel, unsigned
from streamtrack._simd.lanes import LANES, append, indices, live, padded, run, spread, square_around, where
from streamtrack.method.detect.candidates import STRENGTH
from streamtrack.method.track.evidence import likelihood_ratio, posterior
from streamtrack.method.track.labels import Seeds, agreement, normal_of

#: It does so for this many pixels, with a prior that makes 2.8 deviations just likely, and as long as their normals
#: agree this well. Relaxation settles the rest.
REACH = 16
PRIOR = f32(0.42)
LEAST_AGREEMENT = f32(0.4)


@inline
def in_line(seed: int, neighbour: int, signed: bool) -> bool:
    return agreement(neighbour, normal_of(seed), signed) > LEAST_AGREEMENT


@lean_kernel
def extend(
    crests: np.ndarray,
    places: np.ndarray,
    seeds: np.ndarray,
    signed: bool,
    likely: Seeds,
    numbers: np.ndarray,
    queues: np.ndarray,
    evidence: np.ndarray,
) -> None:
    """Lift doubtful crests that continue a likely contour, a pixel a round.

    `likely` and `numbers` are planes of zeros, and are left so. The second finds the doubtful that are still waiting.
    """
    stride, doubtful, queue = likely.stride, queues[0], queues[1]
    waiting = done = lifted = i64(0)
    for first in range(0, len(places), LANES):
        at = run(first, len(places) - first)
        likely.pixels[places[at]] = where(evidence[at] > 0.5, seeds[at], 0)
        waiting = append(doubtful, waiting, indices(at), live(at) & (evidence[at] <= 0.5))
    for first in range(0, waiting, LANES):  # the first round looks outward from the doubtful, which are the fewer
        i, touches = padded(doubtful, first, waiting), spread(False)
        for neighbour in square_around(likely.pixels, places[i], stride):
            touches = touches | in_line(seeds[i], neighbour, signed)
        numbers[places[i]] = where(touches, 0, i + 1)
        lifted = append(queue, lifted, i, touches & live(run(first, waiting - first)))
    for _ in range(1, REACH):
        front, done = queue[done:lifted], lifted
        for i in front:
            for step in -stride - 1, -stride, -stride + 1, -1, 1, stride - 1, stride, stride + 1:
                other = numbers[unsigned(places[i] + step)] - 1
                if other >= 0 and in_line(seeds[other], seeds[i], signed):
                    numbers[unsigned(places[other])], queue[lifted] = 0, other
                    lifted += 1
    for i in doubtful[:waiting]:
        numbers[unsigned(places[i])] = 0
    for place in places:
        likely.pixels[unsigned(place)] = 0
    for first in range(0, lifted, LANES):
        i = padded(queue, first, lifted)
        evidence[i] = max(evidence[i], posterior(PRIOR, likelihood_ratio(crests[STRENGTH][i])))
