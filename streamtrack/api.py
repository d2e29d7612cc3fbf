"""The Python interface. xarray and dask load only when a Dataset is asked for."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from streamtrack.errors import InputError
from streamtrack.execute.job import Job
from streamtrack.execute.options import TrackOptions, names_of, refuse_unknown
from streamtrack.execute.progress import Progress, silent
from streamtrack.execute.stored import StoredRun, Summary
from streamtrack.method.settings import Settings
from streamtrack.store.results import StoredResult

if TYPE_CHECKING:
    import xarray as xr


def track(
    source: Any,
    output: str | os.PathLike[str] | None = None,
    *,
    spacing: Sequence[float] | None = None,
    sigma: float | Sequence[float] | None = None,
    fields: str | Sequence[str] = (),
    **options: Any,
) -> xr.Dataset:
    """Find the contours of a stack, each slice's with the help of the slice before.

    Parameters
    ----------
    source
        A path or URL, or a numpy, zarr, dask or xarray array. Bare arrays are (z, y, x).
    output
        The path or URL of a zarr store to run into, in parallel. An unfinished store of the same job is resumed.
        Without it the Dataset is lazy, and a late slice needs the sweep up to it.
    spacing
        Voxel size (z, y, x). The default is the file's own, else 1.
    sigma
        Filter scale in the units of `spacing`: one number, or (z, y, x). The default is chosen from the data.
    fields
        Variables to add: "evidence", "probability", "displacement", "normal", "offset", and, with an `output`,
        "surface".

    Other Parameters
    ----------------
    feature : {"step", "bright-line", "dark-line"}
        Steps between regions (the default), or thin walls.
    strength, contrast : float
        Keep only edges of at least this many noise deviations, or at least this high in intensity units.
    noise : float
        Deviation of white voxel noise, in intensity units. The default is measured.
    calibration : Dataset, path or Calibration
        Take scale and noise from an earlier result.
    axis : {"z", "y", "x"}
        The axis to sweep along. Everything given and returned stays in z, y, x order.
    initial : 2D array or path
        A filled mask whose outline starts the first slice.
    births : bool
        Whether contours may also start anywhere else (the default).
    prior : {"surface", "proximity", "none"}
        What the previous slice contributes.
    relax : bool
        Whether to refine the evidence by relaxation (the default).
    channel, time, dataset, level, crop, mask, nodata, dims
        The part of the input to read; see docs/inputs.md.
    overwrite : bool
        Replace the streamtrack result that `output` holds. Nothing else is ever replaced.
    workers, memory, scheduler, block
        Resources of a job with an `output`; see docs/scaling.md. None of them changes the result.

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
    from streamtrack.execute.dataset import stored_dataset
    from streamtrack.execute.lazy import lazy_dataset

    checked = TrackOptions.of(spacing=spacing, sigma=sigma, fields=fields, **options)
    if output is not None:
        return stored_dataset(track_to_store(source, output, checked).result)
    _refuse_surface(checked)
    return lazy_dataset(Job.open(source, checked))


def track_slices(
    slices: Iterable[Any],
    *,
    spacing: Sequence[float] | None = None,
    sigma: float | Sequence[float] | None = None,
    fields: str | Sequence[str] = (),
    **options: Any,
) -> Iterator[xr.Dataset]:
    """Track (y, x) slices as they arrive, as from a microscope, and yield a 2D Dataset for each.

    Without a `calibration`, the first 32 slices that are not constant are gathered to calibrate on. With one, the
    results equal those of `track`. From then on, each result lags by the filter's radius along z and two slices
    more, which is 6 slices at a sigma of 1.5 slices.

    Parameters
    ----------
    slices
        Any iterable of 2D arrays of one shape. Each is copied, so its buffer may be used again. NaN is missing data.
    spacing, sigma, fields, feature, strength, contrast, noise, calibration, initial, births, prior, relax
        As for `track`. The field "surface" is not available.

    Examples
    --------
    >>> import numpy as np
    >>> frames = np.random.default_rng(0).normal(0, 0.2, (8, 64, 64)) + (np.arange(64) > 30)
    >>> [float(result.z) for result in track_slices(frames, spacing=(2, 1, 1))][:3]
    [0.0, 2.0, 4.0]
    """
    from streamtrack.execute.stream import stream_datasets

    refuse_unknown(options, [*names_of(Settings), "calibration", "initial"])
    checked = TrackOptions.of(spacing=spacing, sigma=sigma, fields=fields, **options)
    _refuse_surface(checked)
    return stream_datasets(slices, checked, checked.given_calibration())


def open_result(path: str | os.PathLike[str]) -> xr.Dataset:
    """Open the store of a finished job, lazily. An unfinished one is refused, and a damaged chunk raises when read."""
    from streamtrack.execute.dataset import stored_dataset

    return stored_dataset(StoredResult.open(path))


def track_to_store(
    source: Any, output: str | os.PathLike[str], options: TrackOptions, progress: Progress | None = None
) -> Summary:
    """`track` with an output, for callers that need no Dataset."""
    return prepare_run(source, output, options, progress).run()


def prepare_run(
    source: Any, output: str | os.PathLike[str], options: TrackOptions, progress: Progress | None = None
) -> StoredRun:
    surfaces = None
    if "surface" in options.fields:
        from streamtrack.objects.field import SurfaceField

        surfaces = SurfaceField
    return StoredRun.of(Job.open(source, options), output, progress or silent, surfaces)


def _refuse_surface(options: TrackOptions) -> None:
    if "surface" in options.fields:
        raise InputError("the field 'surface' needs the whole result, and so a store; call track with an output")
