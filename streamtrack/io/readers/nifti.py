"""NIfTI-1 and NIfTI-2, plain or gzipped."""

import logging
import math
from dataclasses import replace

import nibabel
import numpy as np

from streamtrack.core.geometry import Axis, NiftiForms, convert, decimal
from streamtrack.core.locations import Location
from streamtrack.errors import InputError
from streamtrack.io.readers.base import Coding, Reader
from streamtrack.io.readers.raw import RawReader, compression_of, read_head
from streamtrack.io.selection import Selection

#: The codes in the low three bits of `xyzt_units`.
_UNITS = {1: "meter", 2: "millimeter", 3: "micrometer"}

# nibabel mends harmless slips in a header and raises for the others; it would also print both.
_QUIET = logging.Logger(__name__, level=logging.CRITICAL + 1)


def open_reader(location: Location, selection: Selection) -> Reader:
    selection.expect_one(location.name, "dataset", "level")
    header = _read_header(location)
    shape = header.get_data_shape()
    unit = _UNITS.get(int(header["xyzt_units"]) & 7)
    affine = header.get_best_affine()
    axes = [*(_spatial_axis(header, affine, i, unit) for i in range(3)), *map(Axis, "tc??")][: len(shape)]
    reader = RawReader(
        location,
        shape[::-1],
        header.get_data_dtype(),
        axes[::-1],
        max(header.get_data_offset(), header.single_vox_offset),
        compression_of(location),
    )
    to_millimetres = convert(1.0, unit, "millimeter")
    codes = int(header["qform_code"]), int(header["sform_code"])
    # Without either code the header places nothing, and nibabel's matrix is a guess.
    if any(codes):
        reader.position = (affine[:3, 3] * to_millimetres).tolist()
    qform = (header.get_qform() if header["qform_code"] else np.eye(4))[:, [2, 1, 0, 3]]
    qform[:3] *= to_millimetres
    reader.nifti = NiftiForms(*codes, qform.tolist(), unit)
    slope, intercept = header.get_slope_inter()
    reader.coding = Coding(slope or 1.0, intercept or 0.0)
    return reader


def _read_header(location: Location) -> nibabel.Nifti1Header:
    block = read_head(location, nibabel.Nifti2Header.sizeof_hdr)
    for kind in (nibabel.Nifti1Header, nibabel.Nifti2Header):
        if kind.may_contain_header(block):
            header = kind(block[: kind.sizeof_hdr], check=False)
            header.check_fix(logger=_QUIET)
            return header
    raise InputError(f"{location.name} has no NIfTI header: it is truncated, or of another format than its name says")


def _spatial_axis(header: nibabel.Nifti1Header, affine: np.ndarray, index: int, unit: str | None) -> Axis:
    axis = Axis.oriented("xyz"[index], affine[:3, index], affine[:3, 3], unit)
    # The affine rules, but pixdim is free of the rounding that a rotation adds.
    stated = float(header["pixdim"][index + 1])
    step = stated if axis.step is None or math.isclose(axis.step, stated, rel_tol=1e-5) else axis.step
    is_placed = header["sform_code"] or header["qform_code"]
    return replace(axis, step=decimal(step), origin=decimal(axis.origin) if is_placed else 0.0)
