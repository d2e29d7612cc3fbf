"""Follow marked objects through a stack, reading only their neighbourhood."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from streamtrack.core.progress import Progress
from streamtrack.execute.keywords import takes_options

if TYPE_CHECKING:
    import xarray as xr
    from distributed import Client
    from numpy.typing import ArrayLike

    from streamtrack.method.settings import Feature


@takes_options
def follow(
    source: Any,
    seed: Any = None,
    output: str | os.PathLike[str] | None = None,
    *,
    points: ArrayLike | Mapping[int, ArrayLike] | None = None,
    background: int | None = None,
    ends: ArrayLike | Mapping[int, ArrayLike] | None = None,
    feature: Feature = "step",
    overwrite: bool = False,
    spacing: Sequence[float] | None = None,
    unit: str | None = None,
    channel: int | str | None = None,
    time: int | None = None,
    dataset: int | str | None = None,
    level: int | None = None,
    dims: str | None = None,
    crop: str | Sequence[slice | tuple[int | None, int | None]] | None = None,
    mask: str | os.PathLike[str] | ArrayLike | None = None,
    nodata: float | None = None,
    sigma: float | Sequence[float] | None = None,
    noise: float | None = None,
    axis: Literal["z", "y", "x"] = "z",
    workers: int | None = None,
    memory: float | str | None = None,
    scheduler: str | Client | None = None,
    block: Sequence[int] | None = None,
    progress: Progress | None = None,
) -> xr.Dataset:
    """Grow each object in three dimensions from a click, a dab or an outline, until it ends.

    Scale and noise are measured for each object. Everything given and returned is in z, y, x order. In a later call on
    the same input, only the objects whose marks have changed are followed again.

    Parameters
    ----------
    source
        A path or URL, or a numpy, zarr, dask or xarray array. Bare arrays are (z, y, x).
    seed
        `{slice index: 2D integer array or path}`, or an integer volume that is painted on some slices. Each object has
        a value of its own, on zeros. A full outline is kept as painted, and a dab or a scribble grows to the outline
        around it. Shapes and indices are those of the uncropped input.
    output
        The path or URL of a zarr store to write. Without it the objects are followed all the same, and kept as
        compressed masks from which the lazy variables are drawn.
    {options}
    progress
        Called as ``progress(stage, done, total)`` while the call lasts. It may raise to cancel.

    Returns
    -------
    xarray.Dataset
        `region` (the seed's values, 0 elsewhere) and `contour` (its outermost pixels in each slice: 1 along the
        slice's last axis, 2 across it), over (z, y, x) with physical coordinates. For each object,
        ``attrs["streamtrack"]["regions"]`` says why it `ended`, its `confidence`, and the slice to `paint_next`.

    Examples
    --------
    >>> import numpy as np
    >>> z, y, x = np.ogrid[-16:16, -24:24, -24:24]
    >>> ball = z**2 + y**2 + x**2 < 12**2
    >>> image = ball + np.random.default_rng(0).normal(0, 0.3, ball.shape)
    >>> region = follow(image, {16: 7 * ball[16]}).region.values
    >>> bool(np.mean((region == 7) == ball) > 0.99)
    True
    >>> follow(image, points=[(16, 20, 28)]).attrs["streamtrack"]["regions"][0]["ended"]
    'edge'
    """
    from streamtrack.execute.options import Options
    from streamtrack.following.job import Following, StoredFollowing

    following = Following.open(source, seed, Options.among(locals()), progress)
    if output is None:
        return following.lazy_dataset()
    return StoredFollowing(following, output).run().result.to_dataset()
