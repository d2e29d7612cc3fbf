"""What tables, meshes and fills need of a set of objects, whether they are labels or tracked surfaces."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamtrack.core.boxes import BoxReader
from streamtrack.core.geometry import Geometry
from streamtrack.core.locations import Location
from streamtrack.core.orientation import Orientation
from streamtrack.execute.pool import Pool
from streamtrack.objects.meshes.patches import Mesh, Points

Columns = dict[str, np.ndarray]

#: A slant below this share of a step is rounding in a header.
LEAST_SHEAR = 1e-3


@dataclass
class Objects(ABC):
    """The objects of a result or of a label file.

    Their *rows* are records in order of `id`, with the half-open bounds `low` and `high`, `voxels`, `area`, `volume`,
    `contrast`, `closed` and `twisted` (non-orientable). Rows, and all that is made of them, have the swept axis first.

    Attributes
    ----------
    name
        The path or URL, for messages.
    noun
        What one object is called: a surface, a region or a phase.
    array
        The (z, y, x) volume of ids.
    locations
        The files and folders that measuring reads.
    identity
        Gives plain data that changes when the objects do.
    """

    name: str
    noun: str
    array: BoxReader
    orientation: Orientation
    geometry: Geometry
    locations: list[Location]
    identity: Callable[[], object]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.orientation.swept(self.array.shape)

    @property
    def spacing(self) -> tuple[float, ...]:
        return tuple(map(float, self.orientation.swept(self.geometry.spacing)))

    @cached_property
    def steps(self) -> np.ndarray:
        """The 3 x 3 matrix from a step in voxels to a physical one: the spacing, and the slant of a tilted gantry."""
        slant = np.eye(3)
        if self.geometry.affine is not None:
            # The spacing is the diagonal of this triangle, which counts from x to z.
            triangle = np.linalg.qr(self.geometry.affine[:3, [2, 1, 0]]).R
            triangle[abs(triangle) < LEAST_SHEAR * np.linalg.norm(triangle, axis=0)] = 0
            slant = (triangle / np.diag(triangle)[:, None])[::-1, ::-1]
        return (np.diag(self.geometry.spacing) @ slant)[np.ix_(self.orientation.order, self.orientation.order)]

    @property
    def is_sheared(self) -> bool:
        return bool(np.count_nonzero(self.steps) > 3)

    @abstractmethod
    def measure(self, pool: Pool, sizes: bool) -> np.ndarray:
        """A row for each object. Without `sizes`, `area` and `volume` may be missing, or estimates."""

    @abstractmethod
    def add_sizes(self, rows: np.ndarray, pool: Pool) -> None:
        """Give some of the rows the sizes that they were measured without."""

    @abstractmethod
    def centroids(self, rows: np.ndarray) -> np.ndarray:
        """(rows, 3), in voxels."""

    @abstractmethod
    def describer(self, rows: np.ndarray, pool: Pool, brief: bool) -> Callable[[slice], Columns]:
        """Measure what only the table of these objects has. Returns what gives those columns for a run of the rows.

        `brief` leaves empty those that would take another reading of the volume.
        """

    @abstractmethod
    def meshes(self, rows: np.ndarray, pool: Pool) -> Iterator[Mesh]:
        """The objects' triangles, a layer of slices at a time."""

    @abstractmethod
    def sides(self, rows: np.ndarray, pool: Pool) -> Iterator[np.ndarray]:
        """The SIDEs of the objects' outlines."""

    @abstractmethod
    def points(self, rows: np.ndarray, pool: Pool) -> Iterator[Points]:
        """Points on the objects' surfaces. Their normals face outward, where there is an outside."""

    @abstractmethod
    def sections(self, rows: np.ndarray, pool: Pool) -> Iterator[np.ndarray]:
        """Records of `id`, `slice` and a vector of `sums`, which add up to the cut of an object by a slice."""

    @abstractmethod
    def section_columns(self, rows: np.ndarray, sums: np.ndarray) -> Columns:
        """`voxels`, `perimeter`, `area`, `contrast`, and `y` and `x` in voxels, from the sums of each row's cut."""

    @abstractmethod
    def forks(self, rows: np.ndarray, pool: Pool) -> Iterator[np.ndarray]:
        """An EVENT for each split and merge."""

    @abstractmethod
    def filled(self, rows: np.ndarray, pool: Pool) -> BoxReader:
        """The (z, y, x) volume in which each of these closed objects is filled with its id."""
