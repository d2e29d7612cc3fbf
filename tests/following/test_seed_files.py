"""A seed as programs save it gives the marks of the clean one, or an error that says what to do."""

import nibabel
import nrrd
import numpy as np
import pytest
import tifffile
import xarray as xr
from PIL import Image

from streamtrack import InputError
from streamtrack.execute.job import Job
from streamtrack.execute.options import Options
from streamtrack.following.seeds import Seeds

Z, Y, X = np.ogrid[:12, :30, :40]
IMAGE = np.zeros((12, 30, 40), np.int16)
SEED = ((Z == 5) & (np.hypot(Y - 11, X - 14) < 7)).astype(np.uint8)
AFFINE = np.array([[-0.5, 0, 0, 30], [0, 0.5, 0, -20], [0, 0, 2, 7], [0, 0, 0, 1]])


def seeds_of(source, seed, **keywords):
    options = Options.of(**keywords)
    return Seeds.read(seed, Job.open(source, options).volume, options)


def nifti(path, values, affine):
    nibabel.Nifti1Image(values.T, affine).to_filename(path)
    return path


def moved(x=0, y=0, z=0):
    return nibabel.affines.from_matvec(np.eye(3), [x, y, z])


@pytest.fixture
def scan(tmp_path):
    return nifti(tmp_path / "scan.nii", IMAGE, AFFINE)


@pytest.mark.parametrize("options", [{}, {"crop": "2:,6:,10:"}])
@pytest.mark.parametrize(
    ("values", "affine"),
    [
        (SEED[5:6, 3:20, 6:22], AFFINE @ moved(6, 3, 5)),
        (np.roll(SEED, (-2, -3), (1, 2)), AFFINE @ moved(3, 2)),
        (np.pad(SEED, 4), AFFINE @ moved(-4, -4, -4)),
        (SEED[:, ::-1], AFFINE @ moved(y=29) @ np.diag([1, -1, 1, 1])),
        (SEED.transpose(2, 0, 1), AFFINE[:, [1, 2, 0, 3]]),
        (SEED, np.eye(4)),
    ],
    ids=["cropped", "moved", "padded", "flipped", "transposed", "bare"],
)
def test_a_header_places_its_seed(values, affine, options, scan, tmp_path):
    assert seeds_of(scan, nifti(tmp_path / "seed.nii", values, affine), **options) == seeds_of(IMAGE, SEED, **options)


@pytest.mark.parametrize(
    ("affine", "message"),
    [
        (AFFINE @ np.diag([2, 2, 1, 1]), "resample"),
        (AFFINE @ moved(0.5), "resample"),
        (AFFINE @ moved(30), "outside"),
    ],
)
def test_a_seed_off_the_grid_is_refused(affine, message, scan, tmp_path):
    with pytest.raises(InputError, match=message):
        seeds_of(scan, nifti(tmp_path / "seed.nii", SEED, affine))


def test_a_mask_or_an_image_that_its_header_puts_elsewhere_is_refused(scan, tmp_path):
    with pytest.raises(InputError, match="moved"):
        seeds_of(scan, SEED, mask=nifti(tmp_path / "mask.nii", SEED, AFFINE @ moved(3)))
    image = nifti(tmp_path / "slice.nii", SEED[5:6], AFFINE @ moved(z=5))
    assert seeds_of(scan, {5: image}) == seeds_of(scan, image) == seeds_of(IMAGE, SEED)
    with pytest.raises(InputError, match="elsewhere than on slice 6"):
        seeds_of(scan, {6: image})


def test_coordinates_place_a_part_of_an_array():
    def labelled(values):
        return xr.DataArray(values, {name: 3 + 0.5 * np.arange(n) for name, n in zip("zyx", values.shape, strict=True)})

    assert seeds_of(labelled(IMAGE), labelled(SEED)[3:8, 2:22, 5:25]) == seeds_of(IMAGE, SEED)


@pytest.mark.parametrize("axes", ["CYX", "TYX"])
def test_slices_may_be_saved_as_channels_or_frames(axes, tmp_path):
    tifffile.imwrite(tmp_path / "seed.tif", SEED, imagej=True, metadata={"axes": axes})
    assert seeds_of(IMAGE, tmp_path / "seed.tif") == seeds_of(IMAGE, SEED)


def test_layers_that_repeat_a_value_are_different_objects(tmp_path):
    other = np.roll(SEED, 18, 2)
    nrrd.write(str(tmp_path / "a.seg.nrrd"), np.stack([SEED.T, other.T]), {"kinds": ["list", *["domain"] * 3]})
    assert seeds_of(IMAGE, tmp_path / "a.seg.nrrd") == seeds_of(IMAGE, SEED + 2 * other)


def test_scaled_labels_are_rounded():
    assert seeds_of(IMAGE, 2.99998 * SEED + 1e-5) == seeds_of(IMAGE, 3 * SEED)


@pytest.mark.parametrize("shade", [0, 255])
def test_a_soft_opacity_counts_from_a_half(shade, tmp_path):
    opacity = (255 * np.clip(7.5 - np.hypot(Y - 11, X - 14)[0], 0, 1)).astype(np.uint8)
    Image.fromarray(np.dstack([np.full((30, 40, 3), shade, np.uint8), opacity])).save(tmp_path / "seed.png")
    assert seeds_of(IMAGE, {5: tmp_path / "seed.png"}) == seeds_of(IMAGE, (shade or 1) * SEED)


@pytest.mark.parametrize("greys", [2, 4, 255])
def test_soft_edges_are_refused(greys):
    soft = np.rint(greys * np.clip(7.5 - np.hypot(Y - 11, X - 14)[0], 0, 1)).astype(np.uint8)
    with pytest.raises(InputError, match="hard brush"):
        seeds_of(IMAGE, {5: soft})
