"""Simulated inputs for the how-tos in docs/how-to, under the names that those use. Each function returns the truth.

python scripts/how_to_inputs.py FOLDER      writes them all, to try the commands on
"""

import argparse
from pathlib import Path

import nibabel
import numpy as np
import tifffile
from PIL import Image
from scipy import ndimage
from segment_scenes import balls, walls

#: The microscope's voxel, in micrometres, and the scanner's, in millimetres.
PIXEL = 0.5
SCAN_SPACING = (2.0, 1.0, 1.0)
POROSITY = 0.2
TUMOUR_CENTRE = (24, 40, 62)


def _save_hyperstack(path: Path, voxels: np.ndarray, axes: str = "ZYX") -> None:
    metadata = {"axes": axes, "spacing": PIXEL, "unit": "um"}
    tifffile.imwrite(path, voxels, imagej=True, resolution=(1 / PIXEL, 1 / PIXEL), metadata=metadata)


def _blobs(rng: np.random.Generator, shape: tuple[int, ...], sigma) -> np.ndarray:
    field = ndimage.gaussian_filter(rng.standard_normal(shape), sigma)
    return field / field.std()


def nuclei(folder: Path) -> np.ndarray:
    """Nuclei that are 8 µm wide, and a second channel in which every other one is bright. Returns their labels."""
    scene = balls(closeness=1.0)
    marker = np.random.default_rng(1).normal(500 + 400 * (scene.labels % 2), 50).astype(np.uint16)
    _save_hyperstack(folder / "nuclei.tif", np.stack([scene.image, marker], axis=1), "ZCYX")
    return scene.labels


def cells(folder: Path) -> np.ndarray:
    """Cells that are 14 µm wide, between bright walls. Returns their labels."""
    scene = walls(shape=(64, 96, 96))
    _save_hyperstack(folder / "membranes.tif", scene.image)
    return scene.labels


def porosity(folder: Path, shape: tuple[int, int, int] = (48, 160, 160)) -> float:
    """A porous cylinder in air, with beam hardening, and a mask of its inside. Returns the porosity in the mask."""
    rng = np.random.default_rng(0)
    radius = np.hypot(*np.ogrid[-1 : 1 : shape[1] * 1j, -1 : 1 : shape[2] * 1j])
    inside = radius < 0.9
    field = _blobs(rng, shape, 3.5)
    pores = field < np.quantile(field[:, inside], POROSITY)
    solid = (~pores & (radius < 0.95)) * (1 + 0.5 * radius**2)
    scan = rng.normal(8000 + 10000 * ndimage.gaussian_filter(solid, 0.7), 1800).astype(np.uint16)
    (folder / "core").mkdir()
    for index, image in enumerate(scan):
        tifffile.imwrite(folder / "core" / f"slice{index:04}.tif", image)
    Image.fromarray(255 * inside.astype(np.uint8)).save(folder / "inside.png")
    return float(pores[:, inside].mean())


def tumour(folder: Path) -> np.ndarray:
    """A head with folded tissue and a bright, lobed tumour. Returns the tumour's mask."""
    rng = np.random.default_rng(0)
    shape = (48, 112, 96)
    index = np.moveaxis(np.indices(shape), 0, -1)
    head = np.linalg.norm((index - np.divide(shape, 2)) / (26, 52, 44), axis=-1)
    distance = np.linalg.norm((index - TUMOUR_CENTRE) * SCAN_SPACING, axis=-1)
    mask = distance < 13 + 1.5 * _blobs(rng, shape, (2.5, 5, 5))
    is_white_matter = head < 0.68 + 0.1 * _blobs(rng, shape, (1.5, 3, 3))
    tissues = np.select([mask, is_white_matter, head < 0.87, head < 0.94, head < 1], [170, 105, 75, 20, 150], 0.0)
    real, imaginary = rng.normal(0, 10, (2, *shape))
    scan = np.hypot(ndimage.gaussian_filter(tissues, (0.3, 0.6, 0.6)) + real, imaginary).astype(np.int16)
    image = nibabel.Nifti1Image(scan.T, np.diag([*SCAN_SPACING[::-1], 1]))
    image.header.set_xyzt_units("mm")
    nibabel.save(image, folder / "scan.nii.gz")
    return mask


def archive(folder: Path) -> list[int]:
    """Four stacks of nuclei. Returns how many each holds that are not mere slivers at its faces."""
    (folder / "scans").mkdir()
    counts = []
    for seed in range(4):
        scene = balls(seed, shape=(32, 80, 80), closeness=1.1)
        _save_hyperstack(folder / "scans" / f"embryo-{seed + 1}.tif", scene.image)
        counts.append(int((np.bincount(scene.labels.ravel())[1:] > 100).sum()))
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    target = parser.parse_args().folder
    target.mkdir(parents=True, exist_ok=True)
    for write in (nuclei, cells, porosity, tumour, archive):
        write(target)
