"""An image layer as the input of a job."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from napari.components import ViewerModel
from napari.layers import Image, Layer

import streamtrack
from streamtrack.napari_plugin.layers import SOURCE
from streamtrack.napari_plugin.slabs import SlabCache

Box = tuple[slice, ...]

#: A preview is at most this many pixels high and wide, and as deep as this many voxels allow.
PREVIEW_SIDE = 512
PREVIEW_VOXELS = 32 * 512 * 512
#: The height and width of the sample by which a stack is recognised.
SAMPLE_SIDE = 512


@dataclass(frozen=True)
class Stack:
    """The volume that a layer shows now.

    Attributes
    ----------
    voxels
        The (z, y, x) array.
    path, options
        The file that holds the same voxels, if there is one, and the keywords of `track` that read them.
    spacing, unit
        The voxel size (z, y, x) that jobs use.
    to_world
        The 4 x 4 matrix from a voxel's index to its place in the viewer.
    """

    name: str
    voxels: Any
    path: str | None
    options: dict[str, Any]
    spacing: tuple[float, ...]
    unit: str | None
    to_world: np.ndarray

    @classmethod
    def of(cls, layer: Image, viewer: ViewerModel) -> Self:
        """A layer with more than three dimensions gives the volume that the other sliders are at."""
        data = layer.data[0] if layer.multiscale else layer.data
        data = data.array if isinstance(data, SlabCache) else data
        position = np.rint(layer.world_to_data(viewer.dims.point)).astype(int)
        before = tuple(np.clip(position, 0, np.subtract(data.shape, 1))[:-3].tolist())
        voxels = data[before] if before else data
        scale = tuple(np.abs(layer.scale[-3:]).tolist())
        in_memory = cls(layer.name, voxels, None, {}, (1.0, 1.0, 1.0), None, world_matrix(layer))
        stack = in_memory._in_file(layer, before) or in_memory
        # napari's own reader leaves the scale at 1, whatever the file says.
        return stack if scale == (1, 1, 1) else stack.with_spacing(scale)

    def _in_file(self, layer: Image, before: tuple[int, ...]) -> Self | None:
        """This stack as a part of the file that the layer was opened from, if that holds the same middle slice."""
        source = layer.metadata.get(SOURCE) or {"path": layer.source.path, "options": {}}
        if source["path"] is None:
            return None
        options = dict(source["options"])
        opening = {name: value for name, value in options.items() if name not in ("time", "channel")}
        try:
            stored = streamtrack.open_stack(source["path"], **opening)
        except streamtrack.StreamtrackError:
            return None
        sliders = [name for name in ("time", "channel") if stored.sizes[name] > 1 and name not in options]
        if len(sliders) != len(before) or stored.shape[-3:] != self.shape:
            return None
        options |= dict(zip(sliders, before, strict=True))
        if not isinstance(layer.data[0] if layer.multiscale else layer.data, SlabCache):
            middle = self.shape[0] // 2
            in_file = stored.isel(time=options.get("time", 0), channel=options.get("channel", 0), z=middle)
            if not np.array_equal(in_file, self.voxels[middle], equal_nan=True):
                return None
        return replace(self, path=source["path"], options=options, spacing=stored.spacing, unit=stored.unit)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.voxels.shape)

    @property
    def source(self) -> Any:
        """What a job is given. A path is read faster, and its result names it and lies on it in any viewer."""
        return self.voxels if self.path is None else self.path

    @property
    def identity(self) -> str:
        """A digest of the shape and of the middle of the middle slice. It outlasts a move of the file."""
        depth, *sides = self.shape
        middle = [slice(max(side - SAMPLE_SIDE, 0) // 2, (side + SAMPLE_SIDE) // 2) for side in sides]
        sample = np.asarray(self.voxels[depth // 2, *middle], float)
        return hashlib.sha256(repr(self.shape).encode() + sample.tobytes()).hexdigest()[:16]

    def with_spacing(self, spacing: tuple[float, ...]) -> Self:
        if np.allclose(spacing, self.spacing, rtol=1e-5, atol=0):
            return self
        return replace(self, spacing=spacing, options=self.options | {"spacing": spacing})

    def placement(self, start: tuple[int, ...] = (0, 0, 0)) -> dict[str, Any]:
        """The keywords that lay a layer on this stack, with its first voxel at the index `start`."""
        matrix = self.to_world.copy()
        matrix[:, 3] = matrix @ (*start, 1)
        return placement_of(matrix)


def world_matrix(layer: Layer) -> np.ndarray:
    """The 4 x 4 matrix from an index along a layer's last three axes to the viewer's last three."""
    origin = np.array(layer.data_to_world(np.zeros(layer.ndim)))[-3:]
    steps = [np.array(layer.data_to_world(step))[-3:] - origin for step in np.eye(layer.ndim)[-3:]]
    return np.vstack([np.column_stack([*steps, origin]), [0, 0, 0, 1]])


def placement_of(matrix: np.ndarray) -> dict[str, Any]:
    """A 4 x 4 matrix as a layer's keywords: a plain scale if it can be, as other plugins look only at that."""
    scale = np.diag(matrix)[:3]
    if np.allclose(matrix[:3, :3], np.diag(scale), atol=0):
        return {"scale": scale, "translate": matrix[:3, 3]}
    return {"affine": matrix}


def viewed_axis(viewer: ViewerModel) -> str:
    """The axis that the viewer steps along: "z", unless the user has turned the stack."""
    hidden = [dim - viewer.dims.ndim for dim in viewer.dims.not_displayed]
    return next(("zyx"[dim] for dim in hidden if dim >= -3), "z")


def preview_box(layer: Image, viewer: ViewerModel) -> Box:
    """What is in view and the slices around it, cut down about its centre to the size of a preview."""
    shape = np.array(layer.level_shapes[0][-3:])
    centre = np.array(layer.world_to_data(viewer.dims.point))[-3:]
    size = shape.copy()
    across = "zyx".index(viewed_axis(viewer))
    in_plane = [axis for axis in range(3) if axis != across]
    if viewer.dims.ndisplay == 2:
        first, last = layer.corner_pixels[:, -3:]
        factors = layer.downsample_factors[layer.data_level][-3:]
        centre[in_plane] = ((first + last + 1) / 2 * factors)[in_plane]
        size[in_plane] = np.ceil((last + 1 - first) * factors)[in_plane]
    size = np.minimum(size, PREVIEW_SIDE)
    size[across] = PREVIEW_VOXELS // size[in_plane].prod()
    size = np.minimum(size, shape)
    start = np.clip(np.rint(centre - size / 2).astype(int), 0, shape - size)
    return tuple(map(slice, start.tolist(), (start + size).tolist()))
