"""The sequential slice iterator that every entry point uses: evidence, relaxation, hard labels, next slice."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streamtrack.method.dictionary import dictionary
from streamtrack.method.evidence import ANY_NORMAL, Rules, birth_prior, extend, weigh
from streamtrack.method.fields import POINT, displacements, drawn, points_of
from streamtrack.method.jit import f32, lean_kernel, unsigned
from streamtrack.method.measure import Crests
from streamtrack.method.model import Model
from streamtrack.method.relax import PASSES, relax

__all__ = ["POINT", "Carried", "Tracked", "sweep"]


class Carried(NamedTuple):
    """All that one slice hands to the next: its hard labels."""

    seeds: np.ndarray  # uint8; 0 for background, else the contour's normal
    outline: bool = False  # the seeds were drawn on the slice that they start, so they do not move

    @classmethod
    def from_outline(cls, mask: np.ndarray) -> "Carried":
        """The state that starts a slice from the outline of a filled mask. The image's own border is no outline."""
        inside = np.pad(np.asarray(mask) != 0, 1, mode="edge")
        enclosed = inside[:-2, 1:-1] & inside[2:, 1:-1] & inside[1:-1, :-2] & inside[1:-1, 2:]
        return cls((inside[1:-1, 1:-1] & ~enclosed) * np.uint8(ANY_NORMAL), outline=True)


class Tracked(NamedTuple):
    """One finished slice."""

    z: int
    carried: Carried
    fields: dict[str, np.ndarray]
    count: int  # type: ignore[assignment]
    carried_count: int  # contour pixels that lie where one of the previous slice was expected


def sweep(
    slices: Iterable[Crests],
    model: Model,
    *,
    carried: Carried | None = None,
    fields: Collection[str] = (),
    amend: Callable[[int, np.ndarray], None] | None = None,
) -> Iterator[Tracked]:
    """Label consecutive slices, starting from `carried` or from nothing.

    Each result has `contour` and the `fields` asked for: those of `settings.FIELDS`, `continued` (flags of the
    pixels in `carried_count`) and `points` (POINT records). `amend(z, seeds)` may change the seeds that slice z
    hands on.
    """
    settings, plane = model.settings, None
    codes, odds = np.empty(2**8, np.int64), np.empty(2**8, np.float32)
    for crests in slices:
        pixels, (height, width) = crests.pixels, crests.shape
        if plane is None:
            plane, places = (np.zeros((height + 2, width + 2), dtype) for dtype in (np.float32, np.int32))
        carried = carried or Carried(np.zeros(crests.shape, np.uint8))
        rules = Rules(
            birth_prior=f32(birth_prior(model.calibration.density) * settings.births),
            seeded=settings.prior != "none" or carried.outline,
            predicts=settings.prior == "surface" and not carried.outline,
            signed=settings.feature == "step",
        )
        evidence, labels = np.empty(len(pixels), np.float32), np.empty((3, len(pixels)), np.uint8)
        weigh(pixels, np.ascontiguousarray(carried.seeds), rules, evidence, labels)
        places[pixels["y"] + 1, pixels["x"] + 1] = np.arange(1, len(pixels) + 1)
        extend(pixels, labels[2], rules.signed, places, np.empty(len(pixels) + 1, np.int32), evidence)
        places[pixels["y"] + 1, pixels["x"] + 1] = 0
        probability = evidence.copy()
        if settings.relax:
            waiting = np.empty((PASSES, len(pixels) + 1), np.int32)
            relax(pixels, labels, dictionary(), crests.origin, plane, waiting, codes, odds, probability)
        contour, seeds = np.zeros(crests.shape, np.uint8), np.zeros(crests.shape, np.uint8)
        count, carried_count = harden(pixels, labels, probability, contour, seeds)
        if amend:
            amend(crests.z, seeds)
        carried = Carried(seeds)
        shown = _shown(fields, crests, model, evidence, probability, labels) if fields else {}
        yield Tracked(crests.z, carried, {"contour": contour, **shown}, count, carried_count)


@lean_kernel
def harden(
    crests: np.ndarray, labels: np.ndarray, probability: np.ndarray, contour: np.ndarray, seeds: np.ndarray
) -> tuple[int, int]:
    """The Bayes decision. Returns the number of contour pixels, and of those that inherit a label."""
    count = carried_count = 0
    for i in range(len(crests)):
        y, x, kept = unsigned(crests[i].y), unsigned(crests[i].x), probability[i] > 0.5
        shown = kept & (not crests[i].missing)
        seeds[y, x], contour[y, x] = labels[2, i] * kept, labels[0, i] * shown
        count += shown
        carried_count += shown & (labels[1, i] != 0)
    return count, carried_count


def _shown(
    names: Collection[str],
    crests: Crests,
    model: Model,
    evidence: np.ndarray,
    probability: np.ndarray,
    labels: np.ndarray,
) -> dict[str, np.ndarray]:
    pixels, spacing = crests.pixels, model.settings.spacing
    present = np.flatnonzero(~pixels["missing"])
    chosen = present[probability[present] > 0.5]
    if {"points", "normal", "offset", "displacement"}.intersection(names):
        points = points_of(pixels, chosen, crests.origin, spacing, model.calibration.span)
    makers: dict[str, Callable[[], np.ndarray]] = {
        "evidence": lambda: drawn(pixels, present, evidence[present], crests.shape),
        "probability": lambda: drawn(pixels, present, probability[present], crests.shape),
        "continued": lambda: drawn(pixels, chosen, np.minimum(labels[1, chosen], 1), crests.shape),
        "points": lambda: points,
        "normal": lambda: drawn(pixels, chosen, points["normal"], crests.shape),
        "offset": lambda: drawn(pixels, chosen, points["offset"], crests.shape),
        "displacement": lambda: drawn(pixels, chosen, displacements(points, spacing).astype(np.float32), crests.shape),
    }
    return {name: makers[name]() for name in names}
