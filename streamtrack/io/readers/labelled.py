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
    letter = axis_letter(text_of(name))
    if values is None or not values.size or letter == "t":
        return Axis(letter)
    if letter == "c" or values.dtype.kind not in "iuf":
        return Axis(letter, labels=tuple(map(text_of, values.tolist())))
    unit = length_unit(text_of(attrs.get("units", attrs.get("unit"))))
    values = packed_coding(attrs, None).decode(values)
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
    marks = [mark for given in (fill, attrs.get("missing_value", 0)) for mark in np.ravel(given).tolist()]
    return Coding(
        slope=np.asarray(attrs.get("scale_factor", 1.0)).item(),
        intercept=np.asarray(attrs.get("add_offset", 0.0)).item(),
        missing=tuple((mark, mark) for mark in marks if mark and np.isfinite(mark)),
        unsigned=text_of(attrs.get("_Unsigned")).lower() == "true",
    )


def text_of(attribute: object) -> str:
    """An attribute as text. HDF5 gives fixed-length strings as bytes, and Imaris writes arrays of single letters."""
    if isinstance(attribute, np.ndarray):
        attribute = attribute.tobytes() if attribute.dtype.kind == "S" else "".join(map(text_of, attribute.flat))
    return attribute.decode(errors="replace").rstrip("\0") if isinstance(attribute, bytes) else str(attribute)
