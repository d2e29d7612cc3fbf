"""Regions from a stack: objects of a given diameter, cells between walls, and phases."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from streamtrack.core.progress import Progress
from streamtrack.execute.keywords import takes_options
from streamtrack.method.settings import Feature

if TYPE_CHECKING:
    import xarray as xr
    from distributed import Client
    from numpy.typing import ArrayLike


@takes_options
def segment(
    source: Any,
    output: str | os.PathLike[str] | None = None,
    *,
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
    feature: Feature = "step",
    diameter: float | None = None,
    dark: bool = False,
    phases: int | None = None,
    calibrate_uncropped: bool = False,
    workers: int | None = None,
    memory: float | str | None = None,
    scheduler: str | Client | None = None,
    block: Sequence[int] | None = None,
    progress: Progress | None = None,
) -> xr.Dataset:
    """Divide a stack into labelled regions, with no training and no thresholds.

    With a `diameter`, the regions are bright objects (or `dark` ones), split where they touch. With a line `feature`,
    they are the cells between the walls. With neither, they are the connected pieces of each material or tissue.

    Parameters
    ----------
    source
        A path or URL, or a numpy, zarr, dask or xarray array. Bare arrays are (z, y, x).
    output
        The path or URL of a zarr store to write. An unfinished store of the same job is resumed. Without it the job
        runs on this machine during the call, and the result is held in memory.
    {options}
    progress
        Called as ``progress(stage, done, total)`` while the call lasts. It may raise to cancel.

    Returns
    -------
    xarray.Dataset
        `region` (uint32 ids from 1, and 0 for background or missing data) and, for phases, `phase` (uint8, from 1 by
        rising intensity), over (z, y, x) with physical coordinates. ``attrs["streamtrack"]["segmentation"]`` says what
        was chosen and found.

    Examples
    --------
    >>> import numpy as np
    >>> z, y, x = np.ogrid[-16:16, -24:24, -32:32]
    >>> touching = z**2 + y**2 + (abs(x) - 9) ** 2 < 10**2
    >>> image = touching + np.random.default_rng(0).normal(0, 0.3, touching.shape)
    >>> int(segment(image, diameter=20).region.max())
    2
    >>> int(segment(image).phase.max())
    2
    """
    from streamtrack.execute.job import Job
    from streamtrack.execute.options import Options
    from streamtrack.segmenting.job import StoredSegmenting, segment_in_memory

    job = Job.open(source, Options.among(locals()), progress)
    result = segment_in_memory(job) if output is None else StoredSegmenting(job, output).run().result.to_dataset()
    for warning in result.attrs["streamtrack"]["segmentation"]["warnings"]:
        logging.getLogger(__name__).warning(warning)
    return result
