"""Dictionary relaxation (eq. 1 and 2) over a slice's candidates.

A candidate is either background or has the one contour label that its normal gives it, and all other pixels are
background. Most candidates are all but certain from the start, so one byte a pixel holds nearly the whole state.
"""

from typing import NamedTuple

import numpy as np

from streamtrack._simd.jit import f32, i64, inline, lean_kernel, trailing_zeros, unsigned
from streamtrack._simd.lanes import (
    LANES,
    Index,
    bits,
    broadcast,
    compress_store,
    fetch,
    flat,
    indices,
    integers,
    mask_of,
    run,
    square_around,
    tail_load,
    where,
)
from streamtrack.method.detect.candidates import X, Y
from streamtrack.method.track.constants import DECIDED, ITERATIONS

#: Updating all pixels at once would delete both of two rivals, so an iteration is four passes, by pixel parity.
PASSES = 4
REACH = ITERATIONS * PASSES
#: A pixel's state is its label, plus this if it is undecided.
UNDECIDED = 4
#: What each neighbour's label counts in an entry's code.
DIGITS = 3 ** np.arange(8)
CODES = 3**8
#: The chances around a candidate are fetched from memory this many candidates before they are needed.
FETCHED_AHEAD = 6
#: What a pass notes of each candidate in its queue; and the list of those that have undecided neighbours.
PLACE, LABEL, CODE, FOR_CONTOUR, FOR_BACKGROUND, MIXED, SCRATCH_ROWS = range(7)


class Relaxed(NamedTuple):
    """The candidates of a slice."""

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
        states = np.zeros(shape[0] * shape[1], np.uint8)
        terms = np.empty(2**8, [("code", "i4"), ("weight", "f4")])
        return cls(states, np.empty(len(states), np.float32), shape[1], terms)


@inline
def state_of(probability: float, label: int) -> int:
    return where(probability < DECIDED, 0, where(probability > f32(1) - DECIDED, label, label + UNDECIDED))


@inline
def neighbourhood(field: Field, place: Index) -> tuple[int, int]:
    """The code of the labels around a pixel, and a bit for each of them that is undecided."""
    north_west, north, north_east, west, _, east, south_west, south, south_east = square_around(
        field.states, place, field.stride
    )
    code = undecided = broadcast(0)
    # The dictionary's ring, from its highest digit.
    for state in west, south_west, south, south_east, east, north_east, north, north_west:
        code = 3 * code + (state & (UNDECIDED - 1))
        undecided = 2 * undecided + (state >= UNDECIDED)
    return code, undecided


@inline
def support(
    field: Field, place: int, code: int, undecided: int, contour: np.ndarray, background: np.ndarray
) -> tuple[float, float]:
    """Eq. 2 for a pixel's contour label and for background, over the entries that its neighbours make possible."""
    terms = field.terms
    above = place - field.stride
    below = place + field.stride
    ring = above - 1, above, above + 1, place + 1, below + 1, below, below - 1, place - 1
    terms[0].code = code
    terms[0].weight = 1
    count = 1
    while undecided:
        k = trailing_zeros(undecided)
        undecided = undecided & (undecided - 1)
        chance = field.chances[unsigned(ring[k])]
        digit = field.states[unsigned(ring[k])] % UNDECIDED * DIGITS[k]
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
    field: Field, candidates: Relaxed, dictionary: np.ndarray, queue: np.ndarray, queued: int, scratch: np.ndarray
) -> None:
    """Eq. 2 for the first `queued` in a queue. Where all neighbours are decided, it is one entry of the dictionary."""
    entries = flat(dictionary)
    codes = scratch[CODE]
    mixed = scratch[MIXED]
    count = i64(0)
    for_contour = scratch[FOR_CONTOUR].view(np.float32)
    for_background = scratch[FOR_BACKGROUND].view(np.float32)
    for first in range(0, queued, LANES):
        at = run(first, LANES)
        i = tail_load(queue, first, queued)
        place = candidates.places[i]
        own = candidates.own[i]
        scratch[PLACE][at] = place
        scratch[LABEL][at] = own
        code, undecided = neighbourhood(field, place)
        entry = candidates.inherited[i] * (3 * CODES) + code
        for_contour[at] = entries[entry + own * CODES]
        for_background[at] = entries[entry]
        codes[at] = (entry << 8) | undecided
        count = compress_store(mixed, count, indices(at), undecided != 0)
    for turn in range(count):
        later = scratch[PLACE, mixed[min(turn + FETCHED_AHEAD, count - 1)]]
        for row in (-field.stride, 0, field.stride):
            fetch(field.chances, later + row)
        k = mixed[turn]
        contour = entries[scratch[LABEL, k] * CODES :]
        for_contour[k], for_background[k] = support(
            field, scratch[PLACE, k], codes[k] >> 8, codes[k] & 255, contour, entries
        )


@inline
def update_all(field: Field, probabilities: np.ndarray, queue: np.ndarray, queued: int, scratch: np.ndarray) -> int:
    """Eq. 1 for the first `queued` in a queue. The undecided stay in it, and their number is returned."""
    for_contour = scratch[FOR_CONTOUR].view(np.float32)
    for_background = scratch[FOR_BACKGROUND].view(np.float32)
    left = i64(0)
    for first in range(0, queued, LANES):
        at = run(first, LANES)
        i = tail_load(queue, first, queued)
        probability = probabilities[i] = update(probabilities[i], for_contour[at], for_background[at])
        state = show(field, scratch[PLACE][at], probability, scratch[LABEL][at])
        left = compress_store(queue, left, i, mask_of(run(first, queued - first)) & (state > UNDECIDED))
    return left


@lean_kernel
def relax(
    table: np.ndarray,
    candidates: Relaxed,
    dictionary: np.ndarray,
    corner: tuple[int, int],
    field: Field,
    queues: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Relax the candidates' probabilities in place. Parity counts from the volume's corner, not the window's.

    `queues` has a row for each pass and `scratch` SCRATCH_ROWS, each with two runs to spare.
    """
    counts = queues[:, -1]
    probabilities = candidates.probabilities
    for turn in range(PASSES):
        counts[turn] = 0
    for first in range(0, len(probabilities), LANES):
        at = run(first, len(probabilities) - first)
        probability = probabilities[at] = where(probabilities[at] >= DECIDED, probabilities[at], f32(0))
        state = show(field, candidates.places[at], probability, candidates.own[at])
        parity = 2 * ((corner[0] + integers(table[Y][at])) & 1) + ((corner[1] + integers(table[X][at])) & 1)
        for turn in range(PASSES):
            counts[turn] = compress_store(queues[turn], counts[turn], indices(at), (parity == turn) & (state != 0))
    for step in range(ITERATIONS * PASSES):
        turn = step % PASSES
        find_supports(field, candidates, dictionary, queues[turn], counts[turn], scratch)
        counts[turn] = update_all(field, probabilities, queues[turn], counts[turn], scratch)
    for place in candidates.places:
        field.states[unsigned(place)] = 0
