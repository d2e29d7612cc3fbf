"""The sequential slice iterator that every entry point uses: evidence, relaxation, hard labels, next slice."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streamtrack._simd.jit import f32, i64, lean_kernel
from streamtrack._simd.lanes import LANES, compress_store, indices, integers, run, where
from streamtrack.core.boxes import whole
from streamtrack.method.detect.candidates import Candidates, X, Y, pixels_of
from streamtrack.method.model import Model
from streamtrack.method.track.dictionary import dictionary
from streamtrack.method.track.evidence import BORDER, HARD, INHERITED, OWN, PriorOptions, birth_prior, evidential_field
from streamtrack.method.track.hysteresis import hysteresis
from streamtrack.method.track.labels import ANY_NORMAL, HardLabels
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
#: The rows of the list of contour pixels: the pixel, its number as a candidate, its label, and those that it inherited.
ROW, COLUMN, NUMBER, LABEL, CONTINUED, LISTED = range(6)
INSIDE = (slice(BORDER, -BORDER),) * 2


class Carried(NamedTuple):
    """All that one slice hands to the next: its hard labels."""

    hard_labels: np.ndarray  # uint8; 0 for background, else the contour's normal
    outline: bool = False  # the hard labels were drawn on the slice that they start, so they do not move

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
        return drawn([self.fields[field]], whole(self.carried.hard_labels.shape))[..., 0, :, :]


def sweep(
    slices: Iterable[Candidates],
    model: Model,
    *,
    carried: Carried | None = None,
    fields: Collection[str] = (),
    amend: Callable[[int, np.ndarray], None] | None = None,
) -> Iterator[Tracked]:
    """Label consecutive slices, starting from `carried` or from nothing.

    Each result has `contour` and the `fields` asked for: those of `settings.FIELDS`, and `points`, the table of the
    module `points`. `amend(z, hard_labels)` may change the hard labels that slice z hands on.
    """
    labeller = None
    for candidates in slices:
        labeller = labeller or _Labeller(model, candidates.shape, carried)
        evidence, probability, contour = labeller.label(candidates)
        hard_labels = labeller.hard_labels[INSIDE]
        if amend:
            amend(candidates.z, hard_labels)
        if candidates.missing is not None:
            contour = contour.without(candidates.missing[contour.values[NUMBER]])
        shown = {"contour": contour._replace(values=contour.values[LABEL].astype(np.uint8))}
        if wanted := POINT_FIELDS.keys() & fields:
            points = points_of(candidates.table, contour.values[NUMBER], model.settings.spacing, model.calibration.span)
            shown |= {name: contour._replace(values=points[POINT_FIELDS[name]]) for name in wanted}
        for name, values in ("evidence", evidence), ("probability", probability):
            if name in fields:
                shown[name] = Sparse(*pixels_of(candidates.table), values).without(candidates.missing)
        continued = contour._replace(values=contour.values[CONTINUED])
        yield Tracked(candidates.z, Carried(hard_labels), shown, continued, candidates.blank)


class _Labeller:
    """Labels the slices of one window in turn. Its planes have a border."""

    def __init__(self, model: Model, shape: tuple[int, int], carried: Carried | None) -> None:
        self.settings = model.settings
        self.outline = bool(carried and carried.outline)
        self.birth_prior = f32(birth_prior(model.calibration.density) if model.settings.births else 0)
        self.hard_labels = np.pad(carried.hard_labels if carried else np.zeros(shape, np.uint8), BORDER)
        self.likely = HardLabels(np.zeros(self.hard_labels.size, np.uint8), self.hard_labels.shape[1])
        self.waiting = np.zeros(self.hard_labels.size, np.uint8)
        self.field = Field.of(self.hard_labels.shape)

    def label(self, candidates: Candidates) -> tuple[np.ndarray, np.ndarray, Sparse]:
        """Each candidate's probability before and after relaxation, and the contour with all that is listed of it."""
        settings = self.settings
        table = candidates.table
        count = candidates.table.shape[1]
        ignored = settings.prior == "none" and not self.outline
        # `likely` is empty between slices, so it can stand for a previous slice without contours.
        previous = self.likely if ignored else self.likely._replace(pixels=self.hard_labels.ravel())
        options = PriorOptions(
            self.birth_prior,
            predicts=settings.prior == "surface" and not self.outline,
            signed=settings.feature == "step",
        )
        places = np.empty(count, np.int32)
        evidence = np.empty(count, np.float32)
        labels = np.empty((3, count), np.uint8)
        queues, scratch, listed = (
            np.empty((rows, count + 2 * LANES), np.int32) for rows in (PASSES, SCRATCH_ROWS, LISTED)
        )
        evidential_field(table, previous, options, queues[0], places, labels, evidence)
        hysteresis(table, places, labels[HARD], options.signed, self.likely, self.waiting, queues, evidence)
        relaxed = Relaxed(places, labels[OWN], labels[INHERITED], evidence.copy())
        if settings.relax:
            relax(table, relaxed, dictionary(), candidates.origin, self.field, queues, scratch)
        self.hard_labels = np.zeros(self.hard_labels.shape, np.uint8)
        self.outline = False
        listed = listed[:, : assign_labels(table, relaxed, labels[HARD], self.hard_labels.ravel(), listed)]
        return evidence, relaxed.probabilities, Sparse(listed[ROW], listed[COLUMN], listed)


@lean_kernel
def assign_labels(
    table: np.ndarray, candidates: Relaxed, hard_labels: np.ndarray, plane: np.ndarray, out: np.ndarray
) -> int:
    """Draw the likely candidates' hard labels on a flat plane, list them in `out`, and return their number."""
    count = i64(0)
    for first in range(0, len(hard_labels), LANES):
        at = run(first, len(hard_labels) - first)
        chosen = candidates.probabilities[at] > 0.5
        plane[candidates.places[at]] = where(chosen, hard_labels[at], 0)
        compress_store(out[ROW], count, integers(table[Y][at]), chosen)
        compress_store(out[COLUMN], count, integers(table[X][at]), chosen)
        compress_store(out[LABEL], count, candidates.own[at], chosen)
        compress_store(out[CONTINUED], count, candidates.inherited[at], chosen)
        count = compress_store(out[NUMBER], count, indices(at), chosen)
    return count
