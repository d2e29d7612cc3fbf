"""Dictionary relaxation (eq. 1 and 2) over a slice's crests.

A crest is either background or has the one contour label that its normal gives it, and all other pixels are
background. So a plane of signed probabilities holds the whole state: positive for horizontal, negative for vertical.
"""

import numpy as np

from streamtrack.method.jit import f32, inline, lean_kernel, unsigned

ITERATIONS = 3
#: Updating all pixels at once would delete both of two rivals, so an iteration is four passes, by pixel parity.
PASSES = 4
REACH = ITERATIONS * PASSES
#: A probability this close to 0 or 1 becomes it, and is never updated again.
DECIDED = f32(2e-3)


@inline
def support(
    plane: np.ndarray, y: int, x: int, contour: np.ndarray, background: np.ndarray, codes: np.ndarray, odds: np.ndarray
) -> tuple[float, float]:
    """Eq. 2 for a pixel's contour label and for background, over the entries that its neighbours make possible."""
    codes[0], odds[0], count, certain, digit = 0, 1, 1, 0, 1
    for step_y, step_x in ((0, 0), (0, 1), (0, 2), (1, 2), (2, 2), (2, 1), (2, 0), (1, 0)):
        state = plane[unsigned(y + step_y), unsigned(x + step_x)]
        probability, code = abs(state), digit if state > 0 else 2 * digit
        certain += code if probability == 1 else 0
        if (probability > 0) & (probability < 1):
            for k in range(count):
                codes[count + k], odds[count + k] = codes[k] + code, odds[k] * probability
                odds[k] *= f32(1) - probability
            count *= 2
        digit *= 3
    for_contour = for_background = f32(0)
    for k in range(count):
        for_contour += odds[k] * contour[unsigned(certain + codes[k])]
        for_background += odds[k] * background[unsigned(certain + codes[k])]
    return for_contour, for_background


@inline
def update(probability: float, for_contour: float, for_background: float) -> float:
    """Eq. 1."""
    kept = probability * for_contour
    updated = kept / (kept + (f32(1) - probability) * for_background)
    return f32(0) if updated < DECIDED else f32(1) if updated > f32(1) - DECIDED else updated


@lean_kernel
def relax(
    crests: np.ndarray,
    labels: np.ndarray,
    dictionary: np.ndarray,
    corner: tuple[int, int],
    plane: np.ndarray,
    waiting: np.ndarray,
    codes: np.ndarray,
    odds: np.ndarray,
    probabilities: np.ndarray,
) -> None:
    """Relax `probabilities` in place.

    `labels` has each crest's own label and the one it inherits. Parity counts from the volume's corner, not the
    window's. `plane` is zero, with one extra pixel on every side, and is left so. The other arrays are scratch.
    """
    counts = waiting[:, len(crests)]
    for turn in range(PASSES):
        counts[turn] = 0
    for i in range(len(crests)):
        y, x = crests[i].y, crests[i].x
        if probabilities[i] < DECIDED:
            probabilities[i] = 0
            continue
        plane[y + 1, x + 1] = probabilities[i] if labels[0, i] == 1 else -probabilities[i]
        turn = 2 * ((corner[0] + y) & 1) + ((corner[1] + x) & 1)
        waiting[turn, counts[turn]] = i
        counts[turn] += 1
    for step in range(ITERATIONS * PASSES):
        turn, undecided = step % PASSES, 0
        for i in waiting[turn, : counts[turn]]:
            y, x, entries = crests[i].y, crests[i].x, dictionary[labels[1, i]]
            for_contour, for_background = support(plane, y, x, entries[labels[0, i]], entries[0], codes, odds)
            probability = probabilities[i] = update(probabilities[i], for_contour, for_background)
            plane[y + 1, x + 1] = probability if labels[0, i] == 1 else -probability
            waiting[turn, undecided] = i
            undecided += 0 < probability < 1
        counts[turn] = undecided
    for i in range(len(crests)):
        plane[crests[i].y + 1, crests[i].x + 1] = 0
