"""One variable as a NRRD, MRC or HDF5 file."""

import gzip
from pathlib import Path

import numpy as np

from streamtrack.core.boxes import BoxReader
from streamtrack.core.extras import require
from streamtrack.core.geometry import Geometry, convert
from streamtrack.errors import InputError
from streamtrack.execute.pool import Pool
from streamtrack.export.files import MARK
from streamtrack.export.rows import reads_of_array, strips

NRRD_TYPES = {"float32": "float", "float64": "double"}
NRRD_UNITS = {
    "picometer": "pm",
    "nanometer": "nm",
    "micrometer": "um",
    "millimeter": "mm",
    "centimeter": "cm",
    "meter": "m",
}
#: MRC has no integers of more than 16 bits. Single precision holds all whole numbers up to this one.
LARGEST_EXACT_FLOAT = 2**24
HDF5_CHUNK = (16, 128, 128)


def write_nrrd(array: BoxReader, geometry: Geometry, path: Path, pool: Pool) -> None:
    """Write gzipped voxels where ITK and 3D Slicer put the input."""
    *directions, origin = (f"({','.join(map(repr, column))})" for column in geometry.placement().T.tolist())
    fields = {
        "type": NRRD_TYPES.get(array.dtype.name, array.dtype.name),
        "dimension": 3,
        "sizes": " ".join(map(str, array.shape[::-1])),
        "kinds": "domain domain domain",
        "endian": "little",
        "encoding": "gzip",
    }
    if geometry.assumed != "zyx" or geometry.frame() or any(geometry.origin):
        fields |= {
            "space": "left-posterior-superior",
            "space directions": " ".join(directions[::-1]),
            "space origin": origin,
        }
        if unit := "millimeter" if geometry.frame() else geometry.unit:
            fields["space units"] = " ".join([f'"{NRRD_UNITS.get(unit, unit)}"'] * 3)
    with path.open("wb") as file:
        lines = ["NRRD0004", f"# {MARK}", *(f"{name}: {value}" for name, value in fields.items())]
        file.write(("\n".join(lines) + "\n\n").encode())
        with gzip.GzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as packed:
            packed.writelines(strips(array, path.parent, pool))


def write_mrc(array: BoxReader, geometry: Geometry, path: Path, pool: Pool) -> None:
    """Write an MRC2014 map, in 16-bit integers if the values allow, and else in single precision."""
    mrcfile = require("mrcfile", "mrc")
    reads = reads_of_array(array, pool)
    ranges = np.array([(np.nanmin(part), np.nanmax(part)) for part in map(array.read, map(reads.box, reads))], float)
    lowest = np.nanmin(ranges)
    highest = np.nanmax(ranges)
    is_whole = array.dtype.kind in "iu"
    if is_whole and highest > LARGEST_EXACT_FLOAT:
        raise InputError(f"MRC cannot hold labels above {LARGEST_EXACT_FLOAT:,}; write .nrrd, .h5 or .ome.zarr")
    dtype = np.dtype(np.uint16 if is_whole and 0 <= lowest <= highest < 2**16 else np.float32)
    with mrcfile.new_mmap(path, array.shape, mrcfile.utils.mode_from_dtype(dtype)) as file:
        if geometry.assumed != "zyx":
            file.voxel_size = tuple(convert(step, geometry.unit, "angstrom") for step in geometry.spacing[::-1])
            file.header.origin = tuple(convert(first, geometry.unit, "angstrom") for first in geometry.origin[::-1])
        file.header.dmin = lowest
        file.header.dmax = highest
        file.header.dmean = lowest - 1  # which says that it is unknown
        file.header.label[0] = MARK
        start = file.header.nbytes
    # Not through the memory map, whose pages would count as this process's memory.
    with path.open("r+b") as file:
        file.seek(start)
        file.writelines(
            np.frombuffer(strip, array.dtype).astype(dtype).data for strip in strips(array, path.parent, pool)
        )


def write_hdf5(array: BoxReader, geometry: Geometry, path: Path, pool: Pool, name: str) -> None:
    """Write one compressed dataset, with its coordinates as netCDF has them, and its voxel size as Fiji does."""
    h5py = require("h5py", "hdf5")
    reads = reads_of_array(array, pool)
    with h5py.File(path, "w") as file:
        file.attrs["comment"] = MARK
        chunks = tuple(map(min, HDF5_CHUNK, array.shape))
        dataset = file.create_dataset(
            name, array.shape, array.dtype, chunks=chunks, compression="gzip", compression_opts=1
        )
        if geometry.unit and not geometry.assumed:
            dataset.attrs["element_size_um"] = [convert(step, geometry.unit, "micrometer") for step in geometry.spacing]
        for axis, letter in enumerate("zyx"):
            dataset.dims[axis].label = letter
            if letter not in geometry.assumed:
                positions = geometry.origin[axis] + geometry.spacing[axis] * np.arange(array.shape[axis])
                scale = file.create_dataset(letter, data=convert(1.0, geometry.unit, "micrometer") * positions)
                scale.attrs.update({"units": "um"} if geometry.unit else {})
                scale.make_scale(letter)
                dataset.dims[axis].attach_scale(scale)
        for done, box in enumerate(map(reads.box, reads), 1):
            dataset[box] = array.read(box)
            pool.progress("writing", done, len(reads))
