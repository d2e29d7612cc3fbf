"""Pictures of results: one slice for a notebook, or an HTML page for a whole stack."""

import os
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from streamtrack.core.boxes import whole
from streamtrack.core.orientation import Orientation
from streamtrack.errors import InputError
from streamtrack.io.volume import open_volume
from streamtrack.report.overlay import draw_plane
from streamtrack.report.stack import Stack, open_input
from streamtrack.store.results import Result

if TYPE_CHECKING:
    import xarray


def plot(
    result: "str | os.PathLike[str] | xarray.Dataset",
    source: Any = None,
    *,
    index: int | None = None,
    axis: str | None = None,
    size: int = 768,
) -> Image.Image:
    """Draw one slice's contours or regions over the input, with its rows and columns as the arrays have them.

    Parameters
    ----------
    result
        A result or its path. To zoom in, cut a Dataset with ``isel``.
    source
        What was tracked. The default is the file that the result names. For a slice from `track_slices`, its image.
    index
        The slice, counted in voxels along `axis`. The default is the middle one.
    axis
        "z", "y" or "x". The default is the swept axis, unless the result was cut to one slice of another.
    size
        The picture's longer side, in pixels. Its proportions are physical.

    Returns
    -------
    PIL.Image.Image
        A notebook shows it as it is, and its ``save`` method writes it to a file.

    Examples
    --------
    >>> import numpy as np, streamtrack
    >>> stack = np.random.default_rng(0).normal(0, 0.2, (8, 32, 64)) + (np.arange(64) > 30)
    >>> plot(streamtrack.track(stack), stack, index=4).size
    (768, 384)
    """
    opened = Result.of(result)
    flat = [name for name, size in zip("zyx", opened.shape, strict=True) if size == 1]
    orientation = Orientation(axis or (*flat, opened.provenance.axis)[0])
    stack = _beside_input(opened, source, orientation)
    depth = stack.shape[0]
    index = depth // 2 if index is None else index
    if not isinstance(index, Integral) or not -depth <= index < depth:
        raise InputError(f"index is {index!r}; give a slice from 0 to {depth - 1} along {orientation.axis}")
    if not isinstance(size, Integral) or size < 1:
        raise InputError(f"size is {size!r}; give a number of pixels, 1 or more")
    box = (slice(index % depth, index % depth + 1), *whole(stack.shape)[1:])
    plane = stack.plane(box, 0)
    height, width = np.multiply(stack.shape, stack.spacing)[1:]
    return draw_plane(plane.image, plane.layers, width / height, size)


def _beside_input(opened: Result, source: Any, orientation: Orientation) -> Stack:
    if opened.provenance.input.name == "stream":
        if np.shape(source) != opened.shape[1:]:
            raise InputError("the result is one slice of a stream; give that slice's 2D image as `source`")
        return Stack(replace(opened, start=(0, 0, 0)), open_volume(np.asarray(source)[None]), orientation)
    try:
        return Stack(opened, open_input(opened, source), orientation)
    except InputError as error:
        raise InputError(f"{error}; give what was tracked as `source`") from None
