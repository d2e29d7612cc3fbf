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


def open_reader(location: Location, selection: Selection) -> Reader:
    selection.expect_one(location.name, "dataset", "level")
    block = read_head(location, dtypes.HEADER_DTYPE.itemsize)
    if len(block) < dtypes.HEADER_DTYPE.itemsize:
        raise InputError(f"{location.name} is truncated: it ends inside its MRC header")
    is_big_endian = np.frombuffer(block, dtypes.HEADER_DTYPE)["machst"][0, 0] == _BIG_ENDIAN_STAMP
    header = np.recarray((), dtypes.HEADER_DTYPE.newbyteorder(">" if is_big_endian else "<"), buf=block)
    dtype = utils.data_dtype_from_header(header)
    if dtype == np.int8 and header.dmin >= 0 and header.dmax > 127:  # bytes were unsigned before MRC2014
        dtype = np.dtype(np.uint8)
    shape = (int(header.nz), int(header.ny), int(header.nx))
    axes = _axes(header)
    if utils.spacegroup_is_volume_stack(header.ispg):
        shape, axes = utils.data_shape_from_header(header), [Axis("t"), *axes]
    return RawReader(location, shape, dtype, axes, len(block) + int(header.nsymbt), compression_of(location))


def _axes(header: Any) -> list[Axis]:
    """Sections, rows and columns may each run along any of the cell's axes."""
    mapping = [int(header.maps), int(header.mapr), int(header.mapc)]
    letters = ["xyz"[number - 1] for number in mapping] if sorted(mapping) == [1, 2, 3] else ["z", "y", "x"]
    has_origin = any(header.origin.item())
    axes = []
    for letter, start in zip(letters, (header.nzstart, header.nystart, header.nxstart), strict=True):
        length, intervals = decimal(header.cella[letter]), int(header[f"m{letter}"])
        if length > 0 and intervals > 0:
            step = float(f"{length / intervals:.7g}")
            axes.append(
                Axis(letter, step, decimal(header.origin[letter]) if has_origin else int(start) * step, "angstrom")
            )
        else:
            axes.append(Axis(letter))
    return axes
