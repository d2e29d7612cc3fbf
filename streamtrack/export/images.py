"""One variable as a NIfTI or OME-TIFF file, written a strip at a time."""

import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from streamtrack.core.boxes import BoxReader
from streamtrack.core.geometry import MILLIMETRES, NIFTI_SCANNER, RAS_TO_LPS, Geometry
from streamtrack.execute.pool import Pool
from streamtrack.export.files import MARK
from streamtrack.export.rows import strip_rows, strips

#: NIfTI-1 holds each length in 16 bits, and classic TIFF each offset in 32, of which the tags need some.
NIFTI1_LONGEST = 2**15 - 1
TIFF_BYTES = 2**32 - 2**28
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
IMAGEJ_UNITS = OME_UNITS | {None: "unit", "angstrom": "\\u00C5", "micrometer": "micron", "inch": "inch"}


def write_nifti(array: BoxReader, geometry: Geometry, path: Path, pool: Pool) -> None:
    """Write x, y, z voxels where the input's header puts them. A vector's z, y and x components are three volumes."""
    import nibabel

    header = nibabel.Nifti1Header() if max(array.shape) <= NIFTI1_LONGEST else nibabel.Nifti2Header()
    header.set_data_shape(array.shape[::-1])
    header.set_data_dtype(array.dtype)
    header["descrip"] = MARK
    _place_nifti(header, geometry)
    with nibabel.openers.Opener(str(path), "wb") as file:
        header.write_to(file)
        for strip in strips(array, path.parent, pool):
            file.write(strip)


def _place_nifti(header: Any, geometry: Geometry) -> None:
    """Give a header the input's own forms and unit, or for other formats the matrix by which ITK places them."""
    forms = geometry.nifti
    is_placed = geometry.affine is not None
    unit = forms.unit if forms and is_placed else geometry.unit
    if unit and unit not in NIFTI_UNITS:
        unit = "micrometer" if MILLIMETRES[unit] < 1 else "millimeter"
    header.set_xyzt_units(NIFTI_UNITS[unit])

    def in_header(affine: Any) -> np.ndarray:
        matrix = np.array(affine)[:, [2, 1, 0, 3]]
        matrix[:3] /= MILLIMETRES[unit or "millimeter"]
        return matrix

    if geometry.affine is not None:
        affine = in_header(geometry.affine)
    else:
        # ITK takes the axes of an image that has no orientation for LPS.
        own = geometry.placement() * MILLIMETRES[geometry.unit or "millimeter"]
        affine = in_header(np.vstack([own * RAS_TO_LPS[:, None], [0, 0, 0, 1]]))
    # An input with neither form is placed by each program's own guess, which an export must leave them to repeat.
    if forms and (is_placed or not any(geometry.origin)):
        header.set_sform(affine, forms.sform_code)
        header.set_qform(in_header(forms.qform) if forms.qform_code else affine, forms.qform_code)
        return
    header.set_sform(affine, NIFTI_SCANNER)
    header.set_qform(affine, NIFTI_SCANNER)
    if not np.allclose(header.get_qform()[:3, :3], affine[:3, :3], atol=1e-3 * min(header.get_zooms()[:3])):
        header["qform_code"] = 0  # a quaternion cannot hold the shear of a tilted gantry


def write_ome_tiff(array: BoxReader, geometry: Geometry, path: Path, pool: Pool) -> None:
    """Write compressed slices with their voxel size and position. A vector's components are the channels z, y, x."""
    import tifffile

    _, height, width = geometry.spacing
    tifffile.imwrite(
        path,
        (zlib.compress(strip, level=1) for strip in strips(array, path.parent, pool)),
        rowsperstrip=strip_rows(array),
        shape=array.shape,
        dtype=array.dtype,
        bigtiff=math.prod(array.shape) * array.dtype.itemsize > TIFF_BYTES,
        ome=True,
        photometric="minisblack",
        compression="zlib",
        software=MARK,
        metadata=_ome_metadata(array.shape, geometry),
        resolution=(1 / width, 1 / height),
        resolutionunit="none",
        # OME readers take the first of two descriptions, and plain ImageJ the last. Micro-Manager writes the same pair.
        extratags=[("ImageDescription", "s", 0, _imagej_description(array.shape, geometry), True)],
    )


def _ome_metadata(shape: tuple[int, ...], geometry: Geometry) -> dict[str, Any]:
    is_vector = len(shape) == 4
    metadata: dict[str, Any] = {"axes": "CZYX", "Channel": {"Name": list("zyx")}} if is_vector else {"axes": "ZYX"}
    slices = np.tile(np.arange(shape[-3]), math.prod(shape[:-3]))
    unit = OME_UNITS[geometry.unit]
    metadata["Plane"] = {}
    for name, origin, step in zip("ZYX", geometry.origin, geometry.spacing, strict=True):
        if name.lower() not in geometry.assumed:
            metadata |= {f"PhysicalSize{name}": step, f"PhysicalSize{name}Unit": unit}
        positions = origin + step * slices if name == "Z" else np.full(len(slices), origin)
        if name == "Z" and "z" in geometry.falling:
            positions = -positions
        metadata["Plane"] |= {f"Position{name}": positions.tolist(), f"Position{name}Unit": [unit] * len(slices)}
    return metadata


def _imagej_description(shape: tuple[int, ...], geometry: Geometry) -> str:
    """ImageJ's calibration. It counts through channels first, so a vector's components must be its frames."""
    fields: dict[str, object] = {"ImageJ": "1.11a", "images": math.prod(shape[:-2]), "slices": shape[-3]}
    if len(shape) == 4:
        fields |= {"frames": shape[0], "hyperstack": "true"}
    if "x" not in geometry.assumed:
        fields["unit"] = IMAGEJ_UNITS[geometry.unit]
    if "z" not in geometry.assumed:
        fields["spacing"] = geometry.spacing[0]
    for letter, origin, step in zip("zyx", geometry.origin, geometry.spacing, strict=True):
        if origin:
            fields[f"{letter}origin"] = -origin / step  # the pixel at which the coordinate is 0
    return "".join(f"{key}={value}\n" for key, value in fields.items())
