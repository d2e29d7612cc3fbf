"""Dictionary relaxation (eq. 1 and 2) over a slice's crests.

A crest is either background or has the one contour label that its normal gives it, and all other pixels are
background. Most crests are all but certain from the start, so one byte a pixel holds nearly the whole state.
"""

from typing import NamedTuple

import numpy as np

from streamtrack.method.crests import X, Y
from streamtrack.method.jit import f32, inline, lean_kernel, trailing_zeros, unsigned
from streamtrack.method.lanes import LANES, Index, append, four_bytes, indices, integers, live, run, where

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
CODES = 3**8


class Field(NamedTuple):
    """Flat planes that hold a slice's state, and room for the terms of eq. 2."""

    states: np.ndarray
    chances: np.ndarray  # of the undecided pixels
    stride: int
    terms: np.ndarray

    @classmethod
    def of(cls, shape: tuple[int, ...]) -> "Field":
        states, terms = np.zeros(shape[0] * shape[1], np.uint8), np.empty(2**8, [("code", "i4"), ("weight", "f4")])
        return cls(states, np.empty(len(states), np.float32), shape[1], terms)


@inline
def state_of(probability: float, label: int) -> int:
    return where(probability < DECIDED, 0, where(probability > f32(1) - DECIDED, label, label + UNDECIDED))


@inline
def neighbourhood(field: Field, place: Index) -> tuple[int, int]:
    """The code of the labels around a pixel, and a bit for each of them that is undecided."""
    above, level, below = (
        four_bytes(field.states, place - field.stride - 1),
        four_bytes(field.states, place - 1),
        four_bytes(field.states, place + field.stride - 1),
    )
    ring = above, above >> 8, above >> 16, level >> 16, below >> 16, below >> 8, below, level
    code = undecided = place & 0
    for k in range(7, -1, -1):
        code, undecided = 3 * code + (ring[k] & UNDECIDED - 1), undecided | (ring[k] & UNDECIDED) << k
    return code, undecided >> 2


@inline
def support(
    field: Field, place: int, code: int, undecided: int, contour: np.ndarray, background: np.ndarray
) -> tuple[float, float]:
    """Eq. 2 for a pixel's contour label and for background, over the entries that its neighbours make possible."""
    terms, above, below = field.terms, place - field.stride, place + field.stride
    ring = above - 1, above, above + 1, place + 1, below + 1, below, below - 1, place - 1
    terms[0].code, terms[0].weight, count = code, 1, 1
    while undecided:
        k, undecided = trailing_zeros(undecided), undecided & (undecided - 1)
        chance, digit = field.chances[unsigned(ring[k])], field.states[unsigned(ring[k])] % UNDECIDED * DIGITS[k]
        for term in range(count):
            terms[count + term].code = terms[term].code - digit
            terms[count + term].weight = terms[term].weight * (f32(1) - chance)
            terms[term].weight *= chance
        count *= 2
    for_contour = for_background = f32(0)
    for term in range(count):
        for_contour += terms[term].weight * contour[unsigned(terms[term].code)]
        for_background += terms[term].weight * background[unsigned(terms[term].code)]
    return for_contour, for_background


@inline
def update(probability: float, for_contour: float, for_background: float) -> float:
    """Eq. 1."""
    kept = probability * for_contour
    updated = kept / (kept + (f32(1) - probability) * for_background)
    return where(updated > f32(1) - DECIDED, f32(1), where(updated >= DECIDED, updated, f32(0)))


@inline
def note(field: Field, place: Index, probability: float, label: int) -> int:
    """Show pixels to their neighbours. Returns their states."""
    state = field.states[place] = state_of(probability, label)
    field.chances[where(state > UNDECIDED, place, 0)] = probability  # the rest go to a spare pixel
    return state


@lean_kernel
def relax(
    crests: np.ndarray,
    places: np.ndarray,
    labels: tuple[np.ndarray, np.ndarray],
    dictionary: np.ndarray,
    corner: tuple[int, int],
    field: Field,
    queues: np.ndarray,
    scratch: np.ndarray,
    probabilities: np.ndarray,
) -> None:
    """Relax `probabilities` in place.

    `places` index the field's planes. `labels` are each crest's own and those it inherits. Parity counts
    from the volume's corner, not the window's.
    """
    (own, inherited), counts, entries = labels, queues[:, -1], dictionary.reshape(-1)
    codes, mixed, supports = scratch[0], scratch[1], scratch[2:].view(np.float32)
    for turn in range(PASSES):
        counts[turn] = 0
    for first in range(0, len(places), LANES):
        at = run(first, len(places) - first)
        probability = probabilities[at] = where(probabilities[at] >= DECIDED, probabilities[at], f32(0))
        state = note(field, places[at], probability, own[at])
        parity = 2 * (corner[0] + integers(crests[Y][at]) & 1) + (corner[1] + integers(crests[X][at]) & 1)
        for turn in range(PASSES):
            counts[turn] = append(queues[turn], counts[turn], indices(at), (parity == turn) & (state != 0))
    for step in range(ITERATIONS * PASSES):
        queue, count, doubtful, left = queues[step % PASSES], counts[step % PASSES], 0, 0
        if count:
            queue[run(count, LANES)] = queue[count - 1]  # so that spare lanes repeat the last crest
        for first in range(0, count, LANES):
            at = run(first, LANES)
            code, undecided = neighbourhood(field, places[queue[at]])
            entry = inherited[queue[at]] * (3 * CODES) + code
            supports[0][at], supports[1][at] = entries[entry + own[queue[at]] * CODES], entries[entry]
            codes[at] = code << 8 | undecided
            doubtful = append(mixed, doubtful, indices(at), undecided != 0)
        for k in mixed[:doubtful]:
            i = unsigned(queue[k])
            partition = dictionary[inherited[i]]
            supports[0, k], supports[1, k] = support(
                field, places[i], codes[k] >> 8, codes[k] & 255, partition[own[i]], partition[0]
            )
        for first in range(0, count, LANES):
            at, i = run(first, count - first), queue[run(first, LANES)]
            probability = probabilities[i] = update(
                probabilities[i], supports[0][run(first, LANES)], supports[1][run(first, LANES)]
            )
            state = note(field, places[i], probability, own[i])
            left = append(queue, left, i, live(at) & (state > UNDECIDED))
        counts[step % PASSES] = left
    for place in places:
        field.states[unsigned(place)] = 0
