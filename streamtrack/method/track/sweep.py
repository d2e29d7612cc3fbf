"""The sequential slice iterator that every entry point uses: evidence, relaxation, hard labels, next slice."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streamtrack._simd.jit import f32, i64, lean_kernel
from streamtrack._simd.lanes import LANES, append, indices, integers, run, where
from streamtrack.core.boxes import whole
from streamtrack.method.detect.candidates import Crests, X, Y, pixels_of
from streamtrack.method.model import Model
from streamtrack.method.track.dictionary import dictionary
from streamtrack.method.track.evidence import BORDER, INHERITED, OWN, SEED, Rules, birth_prior, weigh
from streamtrack.method.track.hysteresis import extend
from streamtrack.method.track.labels import ANY_NORMAL, Seeds
from streamtrack.method.track.points import DISPLACEMENT, NORMAL, OFFSET, points_of
from streamtrack.method.track.relax import PASSES, SCRATCH_ROWS, Field, Relaxed, relax
from streamtrack.method.track.sparse import Sparse, drawn

#: The fields that are rows of the table of points.
POINT_FIELDS: dict[str, slice | int] = {
    "points": slice(None),
    "normal": slice(NORMAL, NORMAL + 3),
    "displacement": slice(DISPLACEMENT, DISPLACEMENT + 3),
    "offset": OFFSET,
}
#: What is listed of a contour pixel: where it is, its place among the crests, its label, and those that it inherited.
ROW, COLUMN, NUMBER, LABEL, CONTINUED, LISTED = range(6)
INSIDE = (slice(BORDER, -BORDER),) * 2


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
    fields: dict[str, Sparse]
    continued: Sparse  # for each contour pixel: not 0 if it lies where one of the previous slice was expected
    blank: bool = False  # whether the slice holds one value, or none

    def plane(self, field: str) -> np.ndarray:
        return drawn([self.fields[field]], whole(self.carried.seeds.shape))[..., 0, :, :]


def sweep(
    slices: Iterable[Crests],
    model: Model,
    *,
    carried: Carried | None = None,
    fields: Collection[str] = (),
    amend: Callable[[int, np.ndarray], None] | None = None,
) -> Iterator[Tracked]:
    """Label consecutive slices, starting from `carried` or from nothing.

    Each result has `contour` and the `fields` asked for: those of `settings.FIELDS`, and `points`, the table of the
    module `fields`. `amend(z, seeds)` may change the seeds that slice z hands on.
    """
    labeller = None
    for crests in slices:
        labeller = labeller or _Labeller(model, crests.shape, carried)
        evidence, probability, contour = labeller.label(crests)
        seeds = labeller.seeds[INSIDE]
        if amend:
            amend(crests.z, seeds)
        if crests.missing is not None:
            contour = contour.without(crests.missing[contour.values[NUMBER]])
        shown = {"contour": contour._replace(values=contour.values[LABEL].astype(np.uint8))}
        if wanted := POINT_FIELDS.keys() & fields:
            points = points_of(crests.table, contour.values[NUMBER], model.settings.spacing, model.calibration.span)
            shown |= {name: contour._replace(values=points[POINT_FIELDS[name]]) for name in wanted}
        for name, values in ("evidence", evidence), ("probability", probability):
            if name in fields:
                shown[name] = Sparse(*pixels_of(crests.table), values).without(crests.missing)
        yield Tracked(crests.z, Carried(seeds), shown, contour._replace(values=contour.values[CONTINUED]), crests.blank)


class _Labeller:
    """Labels the slices of one window in turn. Its planes have a border."""

    def __init__(self, model: Model, shape: tuple[int, int], carried: Carried | None) -> None:
        self.settings, self.outline = model.settings, bool(carried and carried.outline)
        self.birth_prior = f32(birth_prior(model.calibration.density) if model.settings.births else 0)
        self.seeds = np.pad(carried.seeds if carried else np.zeros(shape, np.uint8), BORDER)
        self.likely = Seeds(np.zeros(self.seeds.size, np.uint8), self.seeds.shape[1])
        self.numbers, self.field = np.zeros(self.seeds.size, np.int32), Field.of(self.seeds.shape)

    def label(self, crests: Crests) -> tuple[np.ndarray, np.ndarray, Sparse]:
        """Each crest's probability before and after relaxation, and the contour with all that is listed of it."""
        settings, table, count = self.settings, crests.table, crests.table.shape[1]
        ignored = settings.prior == "none" and not self.outline
        previous = self.likely if ignored else self.likely._replace(pixels=self.seeds.ravel())  # `likely` is empty now
        rules = Rules(
            self.birth_prior,
            predicts=settings.prior == "surface" and not self.outline,
            signed=settings.feature == "step",
        )
        places, evidence = np.empty(count, np.int32), np.empty(count, np.float32)
        labels = np.empty((3, count), np.uint8)
        queues, scratch, listed = (
            np.empty((rows, count + 2 * LANES), np.int32) for rows in (PASSES, SCRATCH_ROWS, LISTED)
        )
        weigh(table, previous, rules, queues[0], places, labels, evidence)
        extend(table, places, labels[SEED], rules.signed, self.likely, self.numbers, queues, evidence)
        relaxed = Relaxed(places, labels[OWN], labels[INHERITED], evidence.copy())
        if settings.relax:
            relax(table, relaxed, dictionary(), crests.origin, self.field, queues, scratch)
        self.seeds, self.outline = np.zeros(self.seeds.shape, np.uint8), False
        listed = listed[:, : harden(table, relaxed, labels[SEED], self.seeds.ravel(), listed)]
        return evidence, relaxed.probabilities, Sparse(listed[ROW], listed[COLUMN], listed)


@lean_kernel
def harden(table: np.ndarray, crests: Relaxed, seeds: np.ndarray, plane: np.ndarray, out: np.ndarray) -> int:
    """Draw the likely crests' seeds on a flat plane, and list those crests. Returns how many there are."""
    count = i64(0)
    for first in range(0, len(seeds), LANES):
        at = run(first, len(seeds) - first)
        chosen = crests.probabilities[at] > 0.5
        plane[crests.places[at]] = where(chosen, seeds[at], 0)
        append(out[ROW], count, integers(table[Y][at]), chosen)
        append(out[COLUMN], count, integers(table[X][at]), chosen)
        append(out[LABEL], count, crests.own[at], chosen)
        append(out[CONTINUED], count, crests.inherited[at], chosen)
        count = append(out[NUMBER], count, indices(at), chosen)
    return count
