"""Axes and packing as xarray, netCDF and ilastik describe them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamtrack.core.geometry import Axis, decimal, length_unit
from streamtrack.io.readers.base import Coding, axis_letter

#: How far a coordinate may lie from an even grid, in steps.
_JITTER = 0.01


def labelled_axis(name: object, values: np.ndarray | None, attrs: Mapping[Any, Any]) -> Axis:
    """The axis of a named dimension, given its coordinates, if it has any, and their attributes."""
    letter = axis_letter(name)
    if values is None or not values.size or letter == "t":
        return Axis(letter)
    if letter == "c" or values.dtype.kind not in "iuf":
        return Axis(letter, labels=tuple(map(str, values.tolist())))
    unit = length_unit(attrs.get("units", attrs.get("unit")))
    first, last = (decimal(end) if values.dtype == np.float32 else float(end) for end in values[[0, -1]])
    if values.size == 1:
        return Axis(letter, None, first, unit)
    step = (last - first) / (values.size - 1)
    if not step > 0:
        return Axis(letter, fault=f"its {name} coordinates do not increase; sort them, as with .sortby({name!r})")
    rounding = float(np.spacing(np.abs(values).max()))
    if not np.abs(values - np.linspace(first, last, values.size)).max() <= _JITTER * step + rounding:
        steps = np.diff(values.astype(float))
        return Axis(letter, fault=f"its {name} coordinates advance by {steps.min():g} to {steps.max():g}; resample it")
    return Axis(letter, step, first, unit)


def packed_coding(attrs: Mapping[Any, Any], fill: Any) -> Coding:
    """The coding that CF attributes state. A fill value of 0 is data: zarr 2 gives it to every array by default."""
    slope, intercept, missing = (
        np.asarray(value).item()
        for value in (attrs.get("scale_factor", 1.0), attrs.get("add_offset", 0.0), attrs.get("missing_value", fill))
    )
    return Coding(slope, intercept, (missing, missing) if missing and np.isfinite(missing) else None)
