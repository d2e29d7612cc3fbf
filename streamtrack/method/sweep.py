"""The sequential slice iterator that every entry point uses: evidence, relaxation, hard labels, next slice."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streamtrack.method.crests import Crests, X, Y
from streamtrack.method.dictionary import dictionary
from streamtrack.method.evidence import (
    ANY_NORMAL,
    BORDER,
    INHERITED,
    OWN,
    SEED,
    Rules,
    Seeds,
    birth_prior,
    extend,
    weigh,
)
from streamtrack.method.fields import POINT, displacements, drawn, points_of
from streamtrack.method.jit import f32, lean_kernel, unsigned
from streamtrack.method.lanes import LANES
from streamtrack.method.model import Model
from streamtrack.method.relax import PASSES, Field, relax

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
    labeller = None
    for crests in slices:
        labeller = labeller or _Labeller(model, crests.shape)
        evidence, probability, labels = labeller.label(crests, carried)
        chosen = probability > 0.5
        contour, seeds = np.zeros(crests.shape, np.uint8), np.zeros(crests.shape, np.uint8)
        shown = chosen if crests.missing is None else chosen & ~crests.missing
        harden(crests.table, labels[OWN] * shown, labels[SEED] * chosen, contour, seeds)
        if amend:
            amend(crests.z, seeds)
        carried = Carried(seeds)
        asked = _shown(fields, crests, model, evidence, probability, labels, shown) if fields else {}
        counts = np.count_nonzero(shown), np.count_nonzero(labels[INHERITED] * shown)
        yield Tracked(crests.z, carried, {"contour": contour, **asked}, int(counts[0]), int(counts[1]))


class _Labeller:
    """The planes that the kernels need for one window."""

    def __init__(self, model: Model, shape: tuple[int, int]) -> None:
        self.settings = model.settings
        self.birth_prior = f32(birth_prior(model.calibration.density) if model.settings.births else 0)
        self.planes = np.zeros((2, shape[0] + 2 * BORDER, shape[1] + 2 * BORDER), np.uint8)
        self.previous, self.likely = (Seeds(plane.ravel(), plane.shape[1]) for plane in self.planes)
        self.numbers, self.field = np.zeros(self.planes[0].size, np.int32), Field.of(self.planes[0].shape)

    def label(self, crests: Crests, carried: Carried | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each crest's probability before and after relaxation, and its labels."""
        settings, table, outline = self.settings, crests.table, bool(carried and carried.outline)
        ignored = settings.prior == "none" and not outline
        self.planes[0, BORDER:-BORDER, BORDER:-BORDER] = 0 if carried is None or ignored else carried.seeds
        rules = Rules(
            self.birth_prior, predicts=settings.prior == "surface" and not outline, signed=settings.feature == "step"
        )
        count = table.shape[1]
        places, evidence, labels = (
            np.empty(count, np.int32),
            np.empty(count, np.float32),
            np.empty((3, count), np.uint8),
        )
        queues, scratch = np.empty((2, PASSES, count + 2 * LANES), np.int32)
        weigh(table, self.previous, rules, queues[0], places, labels, evidence)
        extend(table, places, labels, rules.signed, self.likely, self.numbers, queues, evidence)
        probability = evidence.copy()
        if settings.relax:
            known = labels[OWN], labels[INHERITED]
            relax(table, places, known, dictionary(), crests.origin, self.field, queues, scratch, probability)
        return evidence, probability, labels


@lean_kernel
def harden(crests: np.ndarray, labels: np.ndarray, normals: np.ndarray, contour: np.ndarray, seeds: np.ndarray) -> None:
    for i in range(len(labels)):
        y, x = unsigned(np.int32(crests[Y, i])), unsigned(np.int32(crests[X, i]))
        seeds[y, x], contour[y, x] = normals[i], labels[i]


def _shown(
    names: Collection[str],
    crests: Crests,
    model: Model,
    evidence: np.ndarray,
    probability: np.ndarray,
    labels: np.ndarray,
    shown: np.ndarray,
) -> dict[str, np.ndarray]:
    table, spacing = crests.table, model.settings.spacing
    present = np.arange(len(shown)) if crests.missing is None else np.flatnonzero(~crests.missing)
    chosen = np.flatnonzero(shown)
    if {"points", "normal", "offset", "displacement"}.intersection(names):
        points = points_of(table, chosen, crests.origin, spacing, model.calibration.span)
    makers: dict[str, Callable[[], np.ndarray]] = {
        "evidence": lambda: drawn(table, present, evidence[present], crests.shape),
        "probability": lambda: drawn(table, present, probability[present], crests.shape),
        "continued": lambda: drawn(table, chosen, np.minimum(labels[INHERITED, chosen], 1), crests.shape),
        "points": lambda: points,
        "normal": lambda: drawn(table, chosen, points["normal"], crests.shape),
        "offset": lambda: drawn(table, chosen, points["offset"], crests.shape),
        "displacement": lambda: drawn(table, chosen, displacements(points, spacing).astype(np.float32), crests.shape),
    }
    return {name: makers[name]() for name in names}
