"""Time and peak memory of `streamtrack track` on one volume in every format, beside zarr and one plain read.

    python scripts/formats.py 4096 512 512 [--formats tiff hdf5] [--folder SCRATCH]

A format passes if it stays under 1.5 GB and takes at most 1.5 times the zarr time plus one read of the whole file by
its usual library. The tests use the writers too. Each takes a sliceable uint16 volume, and holds a slab at a time.
"""

import argparse
import gzip
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import h5py
import mrcfile
import nibabel
import nrrd
import numpy as np
import pydicom
import tifffile
import zarr
from PIL import Image

#: In z, y, x order. Each format states them in its usual unit.
SPACING = (1.5, 0.75, 0.5)
ORIGIN = (3.0, -6.0, 10.0)
SLAB = 32
MEMORY_LIMIT = 1.5e9
TIME_LIMIT = 1.5


def slabs(volume):
    for z in range(0, volume.shape[0], SLAB):
        yield np.s_[z : z + SLAB], np.asarray(volume[z : z + SLAB])


def planes(volume):
    for _, slab in slabs(volume):
        yield from slab


def write_zarr(path, volume):
    transforms = [{"type": "scale", "scale": SPACING}, {"type": "translation", "translation": ORIGIN}]
    multiscale = {
        "axes": [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"],
        "datasets": [{"path": "0", "coordinateTransformations": transforms}],
    }
    group = zarr.create_group(path, attributes={"ome": {"version": "0.5", "multiscales": [multiscale]}})
    array = group.create_array("0", shape=volume.shape, dtype=volume.dtype, chunks=(SLAB, 256, 256))
    for part, slab in slabs(volume):
        array[part] = slab


def write_tiff(path, volume, **options):
    metadata = {"axes": "ZYX", "Plane": {}}
    for name, step, first in zip("ZYX", SPACING, ORIGIN, strict=True):
        metadata[f"PhysicalSize{name}"] = step
        metadata["Plane"][f"Position{name}"] = [first + z * step * (name == "Z") for z in range(volume.shape[0])]
    options |= {"shape": volume.shape, "dtype": volume.dtype, "photometric": "minisblack"}
    tifffile.imwrite(path, planes(volume), ome=True, bigtiff=True, metadata=metadata, **options)


def write_tiff_slices(path, volume):
    path.mkdir()
    metadata = {"unit": "um", "spacing": SPACING[0]}
    metadata |= {f"{name}origin": -first / step for name, step, first in zip("zyx", SPACING, ORIGIN, strict=True)}
    for z, plane in enumerate(planes(volume), 1):
        resolution = (1 / SPACING[2], 1 / SPACING[1])
        tifffile.imwrite(path / f"s{z}.tif", plane, imagej=True, resolution=resolution, metadata=metadata)


def write_png_slices(path, volume):
    path.mkdir()
    for z, plane in enumerate(planes(volume), 1):
        Image.fromarray(plane).save(path / f"s{z}.png", compress_level=1)


def write_hdf5(path, volume, **options):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("raw", volume.shape, volume.dtype, **options)
        for part, slab in slabs(volume):
            dataset[part] = slab
        for dim, name, step, first, size in zip(dataset.dims, "zyx", SPACING, ORIGIN, volume.shape, strict=True):
            file[name] = first + step * np.arange(size)
            file[name].make_scale()
            dim.attach_scale(file[name])


def write_nifti(path, volume):
    header = nibabel.Nifti1Header()
    header.set_data_shape(volume.shape[::-1])
    header.set_data_dtype(volume.dtype)
    header.set_qform(nibabel.affines.from_matvec(np.diag(SPACING[::-1]), ORIGIN[::-1]), code=1)
    with gzip.open(path, "wb", compresslevel=1) if path.suffix == ".gz" else path.open("wb") as file:
        header.write_to(file)
        file.writelines(plane.tobytes() for plane in planes(volume))


def write_mrc(path, volume):
    with mrcfile.new_mmap(path, volume.shape, mrc_mode=mrcfile.utils.mode_from_dtype(volume.dtype)) as file:
        for part, slab in slabs(volume):
            file.data[part] = slab
        file.voxel_size = SPACING[::-1]
        file.header.origin = ORIGIN[::-1]


def write_nrrd(path, volume, encoding="raw"):
    fields = {
        "type": "uint16",
        "dimension": 3,
        "space": "left-posterior-superior",
        "sizes": nrrd.format_number_list(volume.shape[::-1]),
        "space directions": nrrd.format_matrix(np.diag(SPACING[::-1])),
        "space origin": nrrd.format_vector(ORIGIN[::-1]),
        "endian": sys.byteorder,
        "encoding": encoding,
    }
    path.write_text("NRRD0005\n" + "".join(f"{key}: {value}\n" for key, value in fields.items()) + "\n", newline="")
    with gzip.open(path, "ab", compresslevel=1) if encoding == "gzip" else path.open("ab") as file:
        file.writelines(plane.tobytes() for plane in planes(volume))


def dicom_slice(plane, z, **tags):
    """Slice `z` of a CT series."""
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = pydicom.uid.CTImageStorage
    dataset.SeriesInstanceUID = "2.25.1"
    dataset.ImagePositionPatient = [ORIGIN[2], ORIGIN[1], ORIGIN[0] + z * SPACING[0]]
    dataset.ImageOrientationPatient = [1, 0, 0, 0, 1, 0]
    dataset.PixelSpacing = list(SPACING[1:])
    dataset.set_pixel_data(plane, "MONOCHROME2", 16)
    dataset.update(tags)
    return dataset


def write_dicom(path, volume):
    path.mkdir()
    for z, plane in enumerate(planes(volume)):
        dicom_slice(plane, z).save_as(path / f"IM{volume.shape[0] - z}", enforce_file_format=True)


def read_hdf5(path):
    with h5py.File(path) as file:
        return file["raw"][:]


def read_nifti(path):
    return np.asarray(nibabel.load(path, mmap=False).dataobj)


def read_each(read):
    return lambda path: [read(file) for file in path.iterdir()]


#: Each format's file name, writer and plain read.
FORMATS = {
    "zarr": ("in.zarr", write_zarr, lambda path: zarr.open_array(path / "0")[:]),
    "tiff": ("in.tif", write_tiff, tifffile.imread),
    "tiff-zlib": ("zlib.tif", partial(write_tiff, compression="zlib"), tifffile.imread),
    "tiff-slices": ("tiff", write_tiff_slices, read_each(tifffile.imread)),
    "png-slices": ("png", write_png_slices, read_each(lambda file: np.asarray(Image.open(file)))),
    "hdf5": ("in.h5", write_hdf5, read_hdf5),
    "hdf5-gzip": ("gzip.h5", partial(write_hdf5, compression="gzip", compression_opts=1), read_hdf5),
    "nifti": ("in.nii", write_nifti, read_nifti),
    "nifti-gzip": ("in.nii.gz", write_nifti, read_nifti),
    "mrc": ("in.mrc", write_mrc, mrcfile.read),
    "nrrd": ("in.nrrd", write_nrrd, lambda path: nrrd.read(str(path))),
    "nrrd-gzip": ("gzip.nrrd", partial(write_nrrd, encoding="gzip"), lambda path: nrrd.read(str(path))),
    "dicom": ("dicom", write_dicom, read_each(pydicom.pixels.pixel_array)),
}


def write(name, folder, volume):
    """Write a volume into a folder in the named format, and return its path."""
    filename, writer, _ = FORMATS[name]
    writer(folder / filename, volume)
    return folder / filename


class Gyroid:
    """A noisy two-phase labyrinth of any size, made a slab at a time."""

    dtype = np.dtype(np.uint16)

    def __init__(self, shape, period=120.0):
        self.shape = tuple(shape)
        self._period = period

    def __getitem__(self, part):
        z, y, x = np.ix_(*(np.arange(size, dtype="f4") * (2 * np.pi / self._period) for size in self.shape))
        z = z[part]
        inside = np.sin(x) * np.cos(y) + np.sin(y) * np.cos(z) + np.sin(z) * np.cos(x) > 0
        noise = np.random.default_rng(part.start or 0).standard_normal(inside.shape, "f4")
        return (1000 + 300 * inside + 60 * noise).astype(self.dtype)


def prepare(name, folder, shape):
    """Write the input, and return its path and the seconds that a plain read takes."""
    path = write(name, folder, Gyroid(shape))
    began = time.perf_counter()
    FORMATS[name][2](path)
    return path, time.perf_counter() - began


def track(path, output):
    """The seconds and the peak bytes of one whole command."""
    command = [sys.executable, "-m", "streamtrack", "track", path, output, "--spacing", *map(str, SPACING)]
    with tempfile.TemporaryFile("w+") as log:
        began = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=log, stderr=log).pid, 0)
        seconds = time.perf_counter() - began
        if status:
            log.seek(0)
            sys.exit(log.read())
    return seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure(name, shape, scratch):
    folder = Path(tempfile.mkdtemp(dir=scratch))
    try:
        # A child's peak memory starts at its parent's, so another process writes and reads the volume.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            path, read_seconds = pool.submit(prepare, name, folder, shape).result()
        return read_seconds, *track(path, folder / "out.zarr")
    finally:
        shutil.rmtree(folder)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shape", type=int, nargs=3, help="voxels along z, y and x")
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--folder", help="where to write each input in turn")
    args = parser.parse_args()
    measure("zarr", (SLAB, 256, 256), args.folder)  # compiles the kernels
    print("| Format | Plain read, s | Track, s | Allowed, s | Peak, MB | Passes |\n|---|---|---|---|---|---|")
    zarr_seconds = None
    verdicts = []
    for name in dict.fromkeys(["zarr", *args.formats]):
        read_seconds, seconds, peak = measure(name, args.shape, args.folder)
        zarr_seconds = zarr_seconds or seconds
        allowed = TIME_LIMIT * zarr_seconds + read_seconds
        verdicts.append(seconds <= allowed and peak < MEMORY_LIMIT)
        figures = f"{read_seconds:.1f} | {seconds:.1f} | {allowed:.1f} | {peak / 1e6:.0f}"
        print(f"| {name} | {figures} | {'yes' if verdicts[-1] else 'no'} |", flush=True)
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
