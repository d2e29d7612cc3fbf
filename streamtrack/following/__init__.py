"""Follow painted objects through a stack, reading only their neighbourhood."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from streamtrack.following.job import FollowJob

if TYPE_CHECKING:
    import xarray as xr


def follow(
    source: Any,
    seed: Any,
    output: str | os.PathLike[str] | None = None,
    *,
    spacing: Sequence[float] | None = None,
    **options: Any,
) -> xr.Dataset:
    """Follow each painted object both ways from its painted slices, until it ends.

    Parameters
    ----------
    source
        A path or URL, or a numpy, zarr, dask or xarray array. Bare arrays are (z, y, x).
    seed
        `{slice index: 2D integer array or path}`, or an integer volume that is painted on some slices. Each object is
        filled with a value of its own, on zeros. Shapes and indices are those of the uncropped input.
    output
        The path or URL of a zarr store to write. Without it the objects are followed all the same, and kept as
        outlines from which the lazy variables are drawn.
    spacing
        Voxel size (z, y, x). The default is the file's own, else 1.

    Other Parameters
    ----------------
    axis : {"z", "y", "x"}
        The axis that the painted slices are counted along. Everything given and returned stays in z, y, x order.
    sigma : float or (z, y, x)
        Filter scale in the units of `spacing`. The default is chosen for each object.
    noise : float
        Deviation of white voxel noise, in intensity units. The default is measured beside each object.
    channel, time, dataset, level, crop, mask, nodata, dims
        The part of the input to read; see docs/inputs.md.
    overwrite : bool
        Replace the streamtrack result that `output` holds. Nothing else is ever replaced.
    workers, memory, scheduler, block
        Resources; see docs/scaling.md. None of them changes the result.

    Returns
    -------
    xarray.Dataset
        `region` (the seed's values, 0 elsewhere) and `contour` (its outermost pixels in each slice: 1 along the
        slice's last axis, 2 across it), over (z, y, x) with physical coordinates.

    Examples
    --------
    >>> import numpy as np
    >>> z, y, x = np.ogrid[-16:16, -24:24, -24:24]
    >>> ball = z**2 + y**2 + x**2 < 12**2
    >>> image = ball + np.random.default_rng(0).normal(0, 0.3, ball.shape)
    >>> region = follow(image, {16: 7 * ball[16]}).region.values
    >>> bool(np.mean((region == 7) == ball) > 0.99)
    True
    """
    from streamtrack.execute.dataset import stored_dataset
    from streamtrack.following.lazy import lazy_dataset

    job = FollowJob.open(source, seed, {"spacing": spacing, **options})
    if output is None:
        return lazy_dataset(*job.compute())
    return stored_dataset(job.store(output)[1])
