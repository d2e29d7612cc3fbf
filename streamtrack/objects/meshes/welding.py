"""Vertex merging: numbers the vertices of successive meshes, so that those where two meet are written once."""

import numpy as np

from streamtrack.core.boxes import Box
from streamtrack.objects.arrays import bounds_of, starts_of
from streamtrack.objects.meshes.patches import Mesh
from streamtrack.objects.tasks import LAYER


class Welder:
    """Meshes must come a layer of slices at a time, as the rims of earlier layers are forgotten."""

    def __init__(self) -> None:
        self.count = 0
        self._bounds = np.empty((0, 3, 2), int)
        self._rims: list[tuple[np.ndarray, np.ndarray]] = []  # sorted keys, and their vertices' numbers

    @property
    def nbytes(self) -> int:
        return sum(keys.nbytes + numbers.nbytes for keys, numbers in self._rims)

    def add(self, mesh: Mesh) -> tuple[np.ndarray, np.ndarray]:
        """Which of the mesh's vertices are new, and each one's number among all vertices so far."""
        bounds = np.array(bounds_of(mesh.box))
        self._forget_before(bounds[0, 0] // LAYER * LAYER)
        numbers = np.full(len(mesh.ids), -1)
        touching = ((self._bounds[..., 0] <= bounds[:, 1]) & (self._bounds[..., 1] >= bounds[:, 0])).all(axis=1)
        for keys, earlier in map(self._rims.__getitem__, np.flatnonzero(touching)):
            places = np.searchsorted(keys, mesh.rim_keys).clip(max=len(keys) - 1)
            is_shared = keys[places] == mesh.rim_keys
            numbers[mesh.rim[is_shared]] = earlier[places[is_shared]]
        is_new = numbers < 0
        numbers[is_new] = self.count + np.arange(is_new.sum())
        self.count += int(is_new.sum())
        if len(mesh.rim):
            order = np.argsort(mesh.rim_keys)
            self._rims.append((mesh.rim_keys[order], numbers[mesh.rim[order]]))
            self._bounds = np.concatenate([self._bounds, bounds[None]])
        return is_new, numbers

    def _forget_before(self, first_slice: int) -> None:
        is_kept = self._bounds[:, 0, 1] >= first_slice
        if not is_kept.all():
            self._rims = [self._rims[at] for at in np.flatnonzero(is_kept)]
            self._bounds = self._bounds[is_kept]


def concatenated(meshes: list[Mesh], box: Box) -> Mesh:
    """The meshes of different objects within a box, as one."""
    firsts = starts_of(np.array([len(mesh.ids) for mesh in meshes])).tolist()
    return Mesh(
        box,
        np.concatenate([mesh.ids for mesh in meshes]),
        np.concatenate([mesh.positions for mesh in meshes]),
        np.concatenate([mesh.faces + first for mesh, first in zip(meshes, firsts, strict=True)]),
        np.concatenate([mesh.rim + first for mesh, first in zip(meshes, firsts, strict=True)]),
        np.concatenate([mesh.rim_keys for mesh in meshes]),
    )
