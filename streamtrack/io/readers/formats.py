"""Which module reads which file. Each is imported only when a file needs it, as its library is."""

import importlib
from contextlib import suppress
from typing import Any

from streamtrack.core.extras import require
from streamtrack.core.locations import Location

SUFFIXES = {
    "tiff": (".tif", ".tiff", ".btf", ".tf2", ".tf8"),
    "pictures": (".png", ".bmp", ".jpg", ".jpeg"),
    "nifti": (".nii", ".nii.gz", ".nii.bz2"),
    "mrc": (".mrc", ".mrcs", ".map", ".ccp4", ".rec", ".st", ".ali", ".preali", ".mrc.gz", ".map.gz", ".ccp4.gz"),
    "hdf5": (".h5", ".hdf5", ".hdf", ".he5", ".nxs", ".nx", ".nc", ".nc4", ".ims"),
    "bigdataviewer": (".xml",),
    "nrrd": (".nrrd", ".nhdr"),
    "dicom": (".dcm", ".dicom", ".ima"),
    "nd2": (".nd2",),
    "czi": (".czi",),
    "lif": (".lif",),
    "zarr_layouts": (".zarr.zip", ".ozx", ".zip"),
}

#: The optional library of each module that has one, and the extra that installs it.
_LIBRARIES = {
    "mrc": ("mrcfile", "mrc"),
    "hdf5": ("h5py", "hdf5"),
    "bigdataviewer": ("h5py", "hdf5"),
    "nrrd": ("nrrd", "nrrd"),
    "dicom": ("pydicom", "dicom"),
    "nd2": ("nd2", "nd2"),
    "czi": ("czifile", "czi"),
    "lif": ("liffile", "lif"),
}

_DICOM_PREAMBLE = 128


def format_of(filename: str) -> str | None:
    """The format that a file's name announces."""
    return next((name for name, suffixes in SUFFIXES.items() if filename.lower().endswith(suffixes)), None)


def is_dicom(location: Location) -> bool:
    """Scanners often give DICOM files no extension."""
    return location.is_file() and location.read_range(0, _DICOM_PREAMBLE + 4)[_DICOM_PREAMBLE:] == b"DICM"


def is_zarr(location: Location) -> bool:
    for name in ("zarr.json", ".zarray", ".zgroup"):
        # A signed link is refused for any other name. If the location itself is forbidden, its next use says so.
        with suppress(PermissionError):
            if (location / name).is_file():
                return True
    return False


def load(name: str) -> Any:
    """The module of a format."""
    if name in _LIBRARIES:
        require(*_LIBRARIES[name])
    return importlib.import_module(f"{__package__}.{name}")
