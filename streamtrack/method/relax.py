"""Dictionary relaxation (eq. 1 and 2) over a slice's crests.

A crest is either background or has the one contour label that its normal gives it, and all other pixels are
background. Most crests are all but certain from the start, so one byte a pixel holds nearly the whole state.
"""

import numpy as np

from streamtrack.method.jit import f32, inline, lean_kernel, trailing_zeros, unsigned

ITERATIONS = 3
#: Updating all pixels at once would delete both of two rivals, so an iteration is four passes, by pixel parity.
PASSES = 4
REACH = ITERATIONS * PASSES
#: Neighbours take a probability this close to 0 or 1 as certain. Once an update leaves it so, it is final.
DECIDED = f32(2e-3)
#: A pixel's state is its label, plus this if it is undecided.
UNDECIDED = 4
#: What each neighbour's label counts in an entry's code.
DIGITS = 3 ** np.arange(8)


@inline
def state_of(probability: float, label: int) -> int:
    return (label + UNDECIDED * (probability <= f32(1) - DECIDED)) * (probability >= DECIDED)


@inline
def ring_of(place: int, stride: int) -> tuple[int, ...]:
    """The neighbours of a pixel in a flat plane, in the dictionary's order."""
    above, below = place - stride, place + stride
    return above - 1, above, above + 1, place + 1, below + 1, below, below - 1, place - 1


@inline
def support(
    ring: tuple[int, ...], planes: tuple[np.ndarray, np.ndarray], entries: np.ndarray, label: int, terms: np.ndarray
) -> tuple[float, float]:
    """Eq. 2 for a pixel's contour label and for background, over the entries that its neighbours make possible."""
    (states, chances), code, undecided = planes, 0, 0
    for k in range(8):
        state = states[unsigned(ring[k])]
        code += state % UNDECIDED * DIGITS[k]
        undecided |= state // UNDECIDED << k
    if not undecided:
        return entries[label, unsigned(code)], entries[0, unsigned(code)]
    terms[0].code, terms[0].weight, count = code, 1, 1
    while undecided:
        k, undecided = trailing_zeros(undecided), undecided & (undecided - 1)
        chance, digit = chances[unsigned(ring[k])], states[unsigned(ring[k])] % UNDECIDED * DIGITS[k]
        for term in range(count):
            terms[count + term].code = terms[term].code - digit
            terms[count + term].weight = terms[term].weight * (f32(1) - chance)
            terms[term].weight *= chance
        count *= 2
    for_contour = for_background = f32(0)
    for term in range(count):
        for_contour += terms[term].weight * entries[label, unsigned(terms[term].code)]
        for_background += terms[term].weight * entries[0, unsigned(terms[term].code)]
    return for_contour, for_background


@inline
def update(probability: float, for_contour: float, for_background: float) -> float:
    """Eq. 1."""
    kept = probability * for_contour
    updated = kept / (kept + (f32(1) - probability) * for_background)
    return max(updated * f32(updated >= DECIDED), f32(updated > f32(1) - DECIDED))


def scratch_for(size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Flat planes of states and of probabilities, and room for the terms of eq. 2."""
    return np.zeros(size, np.uint8), np.empty(size, np.float32), np.empty(2**8, [("code", "i4"), ("weight", "f4")])


@lean_kernel
def relax(
    crests: np.ndarray,
    places: np.ndarray,
    labels: tuple[np.ndarray, np.ndarray],
    dictionary: np.ndarray,
    corner: tuple[int, int],
    stride: int,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
    queues: np.ndarray,
    probabilities: np.ndarray,
) -> None:
    """Relax `probabilities` in place.

    `places` index the flat planes of `scratch`. `labels` are each crest's own and those it inherits. Parity counts
    from the volume's corner, not the window's.
    """
    (states, chances, terms), (own, inherited), counts = scratch, labels, queues[:, len(crests)]
    for turn in range(PASSES):
        counts[turn] = 0
    for i in range(len(crests)):
        probabilities[i] *= f32(probabilities[i] >= DECIDED)
        state = states[unsigned(places[i])] = state_of(probabilities[i], own[i])
        chances[unsigned(places[i] * (state > UNDECIDED))] = probabilities[i]  # the rest go to a spare pixel
        turn = unsigned(2 * ((corner[0] + crests[i].y) & 1) + ((corner[1] + crests[i].x) & 1))
        queues[turn, unsigned(counts[turn])] = i
        counts[turn] += state != 0
    for step in range(ITERATIONS * PASSES):
        queue, undecided = queues[step % PASSES], 0
        for number in queue[: counts[step % PASSES]]:
            i = unsigned(number)
            ring, label = ring_of(places[i], stride), unsigned(own[i])
            for_contour, for_background = support(ring, (states, chances), dictionary[inherited[i]], label, terms)
            probability = probabilities[i] = update(probabilities[i], for_contour, for_background)
            state = states[unsigned(places[i])] = state_of(probability, own[i])
            chances[unsigned(places[i] * (state > UNDECIDED))] = probability
            queue[unsigned(undecided)] = number
            undecided += state > UNDECIDED
        counts[step % PASSES] = undecided
    for place in places:
        states[unsigned(place)] = 0
