"""One variable as a NIfTI or OME-TIFF file, written a slice at a time."""

import itertools
import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from streamtrack.core.geometry import MILLIMETRES, Geometry
from streamtrack.export.files import MARK
from streamtrack.export.variables import Variable

#: Bytes of a variable to read at once, unless one row of its chunks is larger.
READ_BYTES = 2**27
#: NIfTI-1 holds each length in 16 bits, and classic TIFF each offset in 32, of which the tags need some.
NIFTI1_LONGEST, TIFF_BYTES = 2**15 - 1, 2**32 - 2**28
NIFTI_UNITS = {None: "unknown", "meter": "meter", "millimeter": "mm", "micrometer": "micron"}
OME_UNITS = {
    None: "reference frame",
    "picometer": "pm",
    "angstrom": "Å",
    "nanometer": "nm",
    "micrometer": "µm",
    "millimeter": "mm",
    "centimeter": "cm",
    "inch": "in",
    "meter": "m",
    "kilometer": "km",
}


def write_nifti(array: Variable, geometry: Geometry, path: Path) -> None:
    """Write x, y, z voxels where the input's affine puts them. A vector's z, y and x components are three volumes."""
    import nibabel

    unit = geometry.unit
    if unit and unit not in NIFTI_UNITS:
        unit = "micrometer" if MILLIMETRES[unit] < 1 else "millimeter"
    affine = _affine_in_millimetres(geometry)[:, [2, 1, 0, 3]]
    affine[:3] /= MILLIMETRES[unit or "millimeter"]
    header = nibabel.Nifti1Header() if max(array.shape) <= NIFTI1_LONGEST else nibabel.Nifti2Header()
    header.set_data_shape(array.shape[::-1])
    header.set_data_dtype(array.dtype)
    header.set_xyzt_units(NIFTI_UNITS[unit])
    header.set_sform(affine, "scanner")
    header.set_qform(affine, "scanner")
    if not np.allclose(header.get_qform()[:3, :3], affine[:3, :3], atol=1e-3 * min(header.get_zooms()[:3])):
        header["qform_code"] = 0  # a quaternion cannot hold the shear of a tilted gantry
    header["descrip"] = MARK
    with nibabel.openers.Opener(str(path), "wb") as file:
        header.write_to(file)
        for plane in planes(array, path.parent):
            file.write(plane.tobytes())


def write_ome_tiff(array: Variable, geometry: Geometry, path: Path) -> None:
    """Write compressed slices with their voxel size and position. A vector's components are the channels z, y, x."""
    import tifffile

    is_vector = len(array.shape) == 4
    metadata: dict[str, Any] = {"axes": "CZYX", "Channel": {"Name": list("zyx")}} if is_vector else {"axes": "ZYX"}
    indices = np.tile(np.arange(array.shape[-3]), math.prod(array.shape[:-3]))
    metadata["Plane"] = {}
    for name, origin, step in zip("ZYX", geometry.origin, geometry.spacing, strict=True):
        unit = OME_UNITS[geometry.unit]
        if name.lower() not in geometry.assumed:
            metadata |= {f"PhysicalSize{name}": step, f"PhysicalSize{name}Unit": unit}
        positions = origin + step * indices * (name == "Z")
        metadata["Plane"] |= {f"Position{name}": positions.tolist(), f"Position{name}Unit": [unit] * len(indices)}
    tifffile.imwrite(
        path,
        planes(array, path.parent),
        shape=array.shape,
        dtype=array.dtype,
        bigtiff=math.prod(array.shape) * array.dtype.itemsize > TIFF_BYTES,
        ome=True,
        photometric="minisblack",
        compression="zlib",
        compressionargs={"level": 1},
        software=MARK,
        metadata=metadata,
    )


def planes(array: Variable, scratch_folder: Path) -> Iterator[np.ndarray]:
    """Each whole slice in turn, component by component, without decoding a chunk again for every slice in it.

    One layer of chunks can be larger than memory, so it is read in bands of rows and regrouped in a scratch file.
    """
    *components, depth, height, width = array.shape
    row_bytes = width * array.dtype.itemsize
    thickness = _whole_chunks(READ_BYTES // (height * row_bytes), array.chunks[-3])
    rows = _whole_chunks(READ_BYTES // (thickness * row_bytes), array.chunks[-2])
    with tempfile.TemporaryFile(dir=scratch_folder) as scratch:
        for component, z in itertools.product(np.ndindex(*components), range(0, depth, thickness)):
            layer = (*(slice(at, at + 1) for at in component), slice(z, min(z + thickness, depth)))
            count = layer[-1].stop - z
            for y in range(0, height, rows):
                band = array.read((*layer, slice(y, min(y + rows, height)), slice(0, width)))
                for index, part in enumerate(band.reshape(count, -1)):
                    scratch.seek((index * height + y) * row_bytes)
                    scratch.write(part.data)
            scratch.seek(0)
            for _ in range(count):
                yield np.frombuffer(scratch.read(height * row_bytes), array.dtype).reshape(height, width)


def _whole_chunks(most: int, chunk: int) -> int:
    return max(most // chunk, 1) * chunk


def _affine_in_millimetres(geometry: Geometry) -> np.ndarray:
    """From a z, y, x index to x, y, z: the input's own affine, or else its spacing and origin."""
    if geometry.affine is not None:
        return geometry.affine
    placement = np.column_stack([np.diag(geometry.spacing), geometry.origin])[::-1]
    return np.vstack([placement * MILLIMETRES[geometry.unit or "millimeter"], [0, 0, 0, 1]])
