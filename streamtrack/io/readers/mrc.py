"""MRC and CCP4 maps, plain or gzipped."""

from typing import Any

import numpy as np
from mrcfile import dtypes, utils

from streamtrack.core.geometry import Axis, decimal
from streamtrack.core.locations import Location
from streamtrack.errors import InputError
from streamtrack.io.readers.base import Reader
from streamtrack.io.readers.raw import RawReader, compression_of, read_head
from streamtrack.io.selection import Selection

_BIG_ENDIAN_STAMP = 0x11

#: IMOD signs its headers with a stamp, which is followed by flags. The lowest says that bytes are signed.
_IMOD_OFFSET = 152
_IMOD_STAMP = 1146047817


def open_reader(location: Location, selection: Selection) -> Reader:
    selection.expect_one(location.name, "dataset", "level")
    block = read_head(location, dtypes.HEADER_DTYPE.itemsize)
    if len(block) < dtypes.HEADER_DTYPE.itemsize:
        raise InputError(f"{location.name} is truncated: it ends inside its MRC header")
    is_big_endian = np.frombuffer(block, dtypes.HEADER_DTYPE)["machst"][0, 0] == _BIG_ENDIAN_STAMP
    byte_order = ">" if is_big_endian else "<"
    header = np.recarray((), dtypes.HEADER_DTYPE.newbyteorder(byte_order), buf=block)
    stamp, flags = np.frombuffer(block, f"{byte_order}i4", 2, _IMOD_OFFSET)
    is_imod = stamp == _IMOD_STAMP
    dtype = utils.data_dtype_from_header(header)
    # Bytes were unsigned before MRC2014, which in other programs' files only their range shows.
    is_unsigned = not (flags & 1) if is_imod else (header.dmin >= 0 and header.dmax > 127)
    if dtype == np.int8 and is_unsigned:
        dtype = np.dtype(np.uint8)
    shape = (int(header.nz), int(header.ny), int(header.nx))
    axes = _axes(header)
    if utils.spacegroup_is_volume_stack(header.ispg):
        shape = utils.data_shape_from_header(header)
        axes = [Axis("t"), *axes]
    reader = RawReader(location, shape, dtype, axes, len(block) + int(header.nsymbt), compression_of(location))
    if is_imod and dtype == np.int8:
        reader.blank = -128
    return reader


def _axes(header: Any) -> list[Axis]:
    """Sections, rows and columns may each run along any of the cell's axes."""
    mapping = [int(header.maps), int(header.mapr), int(header.mapc)]
    letters = ["xyz"[number - 1] for number in mapping] if sorted(mapping) == [1, 2, 3] else ["z", "y", "x"]
    has_origin = any(header.origin.item())
    angles = header.cellb.item()
    if any(angle and abs(angle - 90) > 0.01 for angle in angles):
        listed = ", ".join(f"{angle:g}" for angle in angles)
        return [Axis(letter, fault=f"its cell's angles are {listed} degrees; resample it") for letter in letters]
    axes = []
    for letter, start in zip(letters, (header.nzstart, header.nystart, header.nxstart), strict=True):
        length = decimal(header.cella[letter])
        intervals = int(header[f"m{letter}"])
        if length > 0 and intervals > 0:
            step = float(f"{length / intervals:.7g}")
            origin = decimal(header.origin[letter]) if has_origin else int(start) * step
            axes.append(Axis(letter, step, origin, "angstrom"))
        else:
            axes.append(Axis(letter))
    return axes
