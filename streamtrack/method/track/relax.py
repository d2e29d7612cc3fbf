"""Dictionary relaxation (eq. 1 and 2) over a slice's crests.

A crest is either background or has the one contour label that its normal gives it, and all other pixels are
background. Most crests are all but certain from the start, so one byte a pixel holds nearly the whole state.
"""

from typing import NamedTuple

import numpy as np

from streamtrack._simd.jit import f32, i64, inline, lean_kernel, trailing_zeros, unsigned
from streamtrack._simd.lanes import (
    LANES,
    Index,
    append,
    bits,
    flat,
    indices,
    integers,
    live,
    padded,
    run,
    spread,
    square_around,
    where,
)
from streamtrack.method.detect.candidates import X, Y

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
#: What a pass notes of each crest in its queue; and the list of those that have undecided neighbours.
PLACE, LABEL, CODE, FOR_CONTOUR, FOR_BACKGROUND, MIXED, SCRATCH_ROWS = range(7)


class Relaxed(NamedTuple):
    """The crests of a slice."""

    places: np.ndarray  # in the field's planes
    own: np.ndarray  # the label that each would take
    inherited: np.ndarray  # the labels near where it came from, as bits
    probabilities: np.ndarray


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
    a, b, c, h, _, d, g, f, e = square_around(field.states, place, field.stride)
    code = undecided = spread(0)
    for state in h, g, f, e, d, c, b, a:  # the dictionary's ring, from its highest digit
        code, undecided = 3 * code + (state & UNDECIDED - 1), 2 * undecided + (state >= UNDECIDED)
    return code, undecided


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
def show(field: Field, place: Index, probability: float, label: int) -> int:
    """Show pixels to their neighbours. Returns their states."""
    state = field.states[place] = state_of(probability, label)
    if bits(state > UNDECIDED):
        field.chances[where(state > UNDECIDED, place, 0)] = probability  # the rest go to a spare pixel
    return state


@inline
def find_supports(
    field: Field, crests: Relaxed, dictionary: np.ndarray, queue: np.ndarray, scratch: np.ndarray
) -> None:
    """Eq. 2 for the crests in a queue. Where all neighbours are decided, it is one entry of the dictionary."""
    entries, codes, mixed, count = flat(dictionary), scratch[CODE], scratch[MIXED], i64(0)
    for_contour, for_background = scratch[FOR_CONTOUR].view(np.float32), scratch[FOR_BACKGROUND].view(np.float32)
    for first in range(0, len(queue), LANES):
        at, i = run(first, LANES), padded(queue, first, len(queue))
        place, own = scratch[PLACE][at], scratch[LABEL][at] = crests.places[i], crests.own[i]
        code, undecided = neighbourhood(field, place)
        entry = crests.inherited[i] * (3 * CODES) + code
        for_contour[at] = entries[entry + own * CODES]
        for_background[at] = entries[entry]
        codes[at] = entry << 8 | undecided
        count = append(mixed, count, indices(at), undecided != 0)
    for k in mixed[:count]:
        contour = entries[scratch[LABEL, k] * CODES :]
        for_contour[k], for_background[k] = support(
            field, scratch[PLACE, k], codes[k] >> 8, codes[k] & 255, contour, entries
        )


@inline
def update_all(field: Field, probabilities: np.ndarray, queue: np.ndarray, scratch: np.ndarray) -> int:
    """Eq. 1 for the crests in a queue. Those that are still undecided stay in it, and their number is returned."""
    for_contour, for_background = scratch[FOR_CONTOUR].view(np.float32), scratch[FOR_BACKGROUND].view(np.float32)
    left = i64(0)
    for first in range(0, len(queue), LANES):
        at, i = run(first, LANES), padded(queue, first, len(queue))
        probability = probabilities[i] = update(probabilities[i], for_contour[at], for_background[at])
        state = show(field, scratch[PLACE][at], probability, scratch[LABEL][at])
        left = append(queue, left, i, live(run(first, len(queue) - first)) & (state > UNDECIDED))
    return left


@lean_kernel
def relax(
    table: np.ndarray,
    crests: Relaxed,
    dictionary: np.ndarray,
    corner: tuple[int, int],
    field: Field,
    queues: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Relax the crests' probabilities in place. Parity counts from the volume's corner, not the window's.

    `queues` has a row for each pass and `scratch` SCRATCH_ROWS, each with two runs to spare.
    """
    counts, probabilities = queues[:, -1], crests.probabilities
    for turn in range(PASSES):
        counts[turn] = 0
    for first in range(0, len(probabilities), LANES):
        at = run(first, len(probabilities) - first)
        probability = probabilities[at] = where(probabilities[at] >= DECIDED, probabilities[at], f32(0))
        state = show(field, crests.places[at], probability, crests.own[at])
        parity = 2 * (corner[0] + integers(table[Y][at]) & 1) + (corner[1] + integers(table[X][at]) & 1)
        for turn in range(PASSES):
            counts[turn] = append(queues[turn], counts[turn], indices(at), (parity == turn) & (state != 0))
    for step in range(ITERATIONS * PASSES):
        queue = queues[step % PASSES][: counts[step % PASSES]]
        find_supports(field, crests, dictionary, queue, scratch)
        counts[step % PASSES] = update_all(field, probabilities, queue, scratch)
    for place in crests.places:
        field.states[unsigned(place)] = 0
