"""Which module reads which file. Each is imported only when a file needs it, as its library is."""

import importlib
from typing import Any

from streamtrack.core.extras import require
from streamtrack.core.locations import Location

SUFFIXES = {
    "tiff": (".tif", ".tiff", ".btf", ".tf8"),
    "pictures": (".png", ".bmp", ".jpg", ".jpeg"),
    "nifti": (".nii", ".nii.gz"),
    "mrc": (".mrc", ".mrcs", ".map", ".rec", ".mrc.gz", ".map.gz"),
    "hdf5": (".h5", ".hdf5", ".hdf", ".nxs", ".nc"),
    "nrrd": (".nrrd", ".nhdr"),
    "dicom": (".dcm", ".dicom", ".ima"),
}

#: The optional library of each module that has one. Its extra has the module's name.
_LIBRARIES = {"mrc": "mrcfile", "hdf5": "h5py", "nrrd": "nrrd", "dicom": "pydicom"}

_DICOM_PREAMBLE = 128


def format_of(filename: str) -> str | None:
    """The format that a file's name announces."""
    return next((name for name, suffixes in SUFFIXES.items() if filename.lower().endswith(suffixes)), None)


def is_dicom(location: Location) -> bool:
    """Scanners often give DICOM files no extension."""
    return (
        location.fs.isfile(location.path) and location.read_range(0, _DICOM_PREAMBLE + 4)[_DICOM_PREAMBLE:] == b"DICM"
    )


def is_zarr(location: Location) -> bool:
    return any(location.fs.isfile((location / name).path) for name in ("zarr.json", ".zarray", ".zgroup"))


def load(name: str) -> Any:
    """The module of a format."""
    if name in _LIBRARIES:
        require(_LIBRARIES[name], name)
    return importlib.import_module(f"{__package__}.{name}")
