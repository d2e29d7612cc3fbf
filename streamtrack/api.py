"""`track`, `track_slices` and `open_result`. The numerical libraries load only when one of them is called."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

from streamtrack.core.progress import Progress
from streamtrack.errors import InputError
from streamtrack.execute.keywords import takes_options
from streamtrack.method.settings import Feature, Prior

if TYPE_CHECKING:
    import xarray as xr
    from distributed import Client
    from numpy.typing import ArrayLike

    from streamtrack.execute.options import Options
    from streamtrack.execute.tracking import StoredTracking
    from streamtrack.method.calibration import Calibration


@takes_options
def track(
    source: Any,
    output: str | os.PathLike[str] | None = None,
    *,
    fields: str | Sequence[str] = (),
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
    sigma: float | Sequence[float] | None = None,
    noise: float | None = None,
    calibration: str | os.PathLike[str] | xr.Dataset | Calibration | None = None,
    strength: float = 0.0,
    contrast: float | None = None,
    axis: Literal["z", "y", "x"] = "z",
    initial: str | os.PathLike[str] | ArrayLike | None = None,
    births: bool = True,
    prior: Prior = "surface",
    relax: bool = True,
    workers: int | None = None,
    memory: float | str | None = None,
    scheduler: str | Client | None = None,
    block: Sequence[int] | None = None,
    progress: Progress | None = None,
) -> xr.Dataset:
    """Find the contours of a stack, each slice's with the help of the slice before.

    Everything given and returned is in z, y, x order, whichever axis is swept. The resources (`workers`, `memory`,
    `scheduler` and `block`) apply to a job with an output, and never change the result.

    Parameters
    ----------
    source
        A path or URL, or a numpy, zarr, dask or xarray array. Bare arrays are (z, y, x).
    output
        The path or URL of a zarr store to run into, in parallel. An unfinished store of the same job is resumed.
        Without it the Dataset is lazy, and a late slice needs the sweep up to it.
    {options}
    progress
        Called as ``progress(stage, done, total)`` while the call lasts. It may raise to cancel.

    Returns
    -------
    xarray.Dataset
        `contour` (uint8: 0 background, 1 along the slice's last axis, 2 across it) and the `fields`, over (z, y, x)
        with physical coordinates. Vectors have a leading `component` dimension, in z, y, x order.

    Examples
    --------
    >>> import numpy as np
    >>> z, y, x = np.ogrid[:8, :64, :64]
    >>> rod = np.hypot(y - 32, x - 32 + 0 * z) < 20
    >>> result = track(rod + np.random.default_rng(0).normal(0, 0.2, rod.shape))
    >>> bool(result.contour.any(["y", "x"]).all())
    True
    """
    from streamtrack.execute.graph import lazy_dataset
    from streamtrack.execute.job import Job
    from streamtrack.execute.options import Options
    from streamtrack.store.diagnosis import warnings_of

    options = Options.among(locals())
    if output is not None:
        result = stored_tracking(source, output, options, progress).run().result
        for warning in warnings_of(result):
            logging.getLogger(__name__).warning(warning)
        return result.to_dataset()
    _refuse_surface(options)
    return lazy_dataset(Job.open(source, options, progress))


@takes_options
def track_slices(
    slices: Iterable[ArrayLike],
    *,
    fields: str | Sequence[str] = (),
    spacing: Sequence[float] | None = None,
    unit: str | None = None,
    feature: Feature = "step",
    sigma: float | Sequence[float] | None = None,
    noise: float | None = None,
    calibration: str | os.PathLike[str] | xr.Dataset | Calibration | None = None,
    strength: float = 0.0,
    contrast: float | None = None,
    initial: str | os.PathLike[str] | ArrayLike | None = None,
    births: bool = True,
    prior: Prior = "surface",
    relax: bool = True,
) -> Iterator[xr.Dataset]:
    """Track (y, x) slices as they arrive, as from a microscope, and yield a 2D Dataset for each.

    Without a `calibration`, the first 32 slices that are not constant are gathered to calibrate on. With one, the
    results equal those of `track`. From then on, each result lags by the filter's radius along z and two slices
    more, which is 6 slices at a sigma of 1.5 slices.

    Parameters
    ----------
    slices
        Any iterable of 2D arrays of one shape. Each is copied, so its buffer may be used again. NaN is missing data.
    {options}

    Examples
    --------
    >>> import numpy as np
    >>> frames = np.random.default_rng(0).normal(0, 0.2, (8, 64, 64)) + (np.arange(64) > 30)
    >>> [float(result.z) for result in track_slices(frames, spacing=(2, 1, 1))][:3]
    [0.0, 2.0, 4.0]
    """
    from streamtrack.execute.options import Options
    from streamtrack.execute.stream import stream_datasets

    options = Options.among(locals())
    _refuse_surface(options)
    return stream_datasets(slices, options, options.given_calibration())


def open_result(path: str | os.PathLike[str]) -> xr.Dataset:
    """Open the store of a finished job, lazily. An unfinished one is refused, and a damaged chunk raises when read."""
    from streamtrack.store.results import Result

    return Result.open(path).to_dataset()


def stored_tracking(
    source: Any, output: str | os.PathLike[str], options: Options, progress: Progress | None = None
) -> StoredTracking:
    """The job of `track` with an output, ready to run, for callers that need no Dataset."""
    from streamtrack.execute.job import Job
    from streamtrack.execute.tracking import StoredTracking

    job = Job.open(source, options, progress)
    if "surface" not in options.fields:
        return StoredTracking(job, output)
    from streamtrack.objects.field import SurfaceField

    return StoredTracking(job, output, SurfaceField)


def _refuse_surface(options: Options) -> None:
    if "surface" in options.fields:
        raise InputError("the field 'surface' needs the whole result, and so a store; call track with an output")
