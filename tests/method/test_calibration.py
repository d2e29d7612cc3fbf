"""What calibration must tell apart: structure from noise, boundaries from texture, and the specimen from the rest."""

import numpy as np
import pytest
import scenes
from scenes import bodies, filled, noisy, positions
from scipy import ndimage, special
from scoring import Truth

import streamtrack
from streamtrack.method.calibrate.samples import draw_samples


def marks_of(image, **options):
    return streamtrack.track(image, **options).contour.values > 0


def calibration_of(image, **options):
    return streamtrack.Calibration.from_dict(streamtrack.track(image, **options).streamtrack["calibration"])


def beads(shape=(32, 120, 120), radius=10):
    """Depth below balls on a grid, 40 voxels apart."""
    points = positions(shape)
    points[..., 1:] = (points[..., 1:] + np.array(shape[1:]) / 2) % 40 - 20
    return radius - np.linalg.norm(points, axis=-1)


def test_sections_that_differ_are_not_noise():
    scene = scenes.sections(np.random.default_rng(0))
    marks = marks_of(scene.image, spacing=scene.spacing, feature=scene.feature)
    assert np.mean([Truth(scene.regions[[z]]).score(marks[[z]]).error for z in range(len(marks))]) < 0.2


@pytest.mark.parametrize("sigma", [3.3, 4.5])
def test_dense_structure_is_not_noise_at_a_large_sigma(sigma):
    scene = scenes.sponge(np.random.default_rng(0))
    assert calibration_of(scene.image, sigma=sigma).noise_level == pytest.approx(200, rel=0.1)


def test_a_blurred_mask_has_no_noise():
    inside = np.linalg.norm(positions((48, 48, 48)), axis=-1) < 15
    assert Truth(inside).score(marks_of(ndimage.gaussian_filter(1.0 * inside, 1))).error < 0.01


def test_small_bright_specks_are_not_noise():
    rng = np.random.default_rng(0)
    specks = ndimage.maximum_filter(rng.random((24, 64, 64)) < 4e-4, (1, 4, 4))
    assert max(calibration_of(rng.normal(100 + 100 * specks, 10)).deviations) < 15


@pytest.mark.parametrize("blur", [1, 2.5])
def test_a_smooth_phantom_has_no_noise(blur):
    depth = 15 - np.linalg.norm(positions((48, 48, 48)), axis=-1)
    assert Truth(depth > 0).score(marks_of(special.ndtr(depth / blur))).error < 0.01


@pytest.mark.parametrize("factors", [(2, 2, 2), (1, 3, 3), (4, 4, 4), (1, 2.5, 2.5)])
def test_an_enlarged_stack_keeps_its_noise(factors):
    scene = bodies(np.random.default_rng(0), beads((24, 40, 40)), 2)
    image, regions = (ndimage.zoom(each, factors, order=0) for each in (scene.image, scene.regions))
    outline = ndimage.maximum_filter(regions, 7) != ndimage.minimum_filter(regions, 7)
    marks = marks_of(image)
    assert outline[marks].mean() > 0.98
    assert marks[len(marks) // 2].sum() > 50 * factors[1]


@pytest.mark.parametrize("seed", range(3))
def test_photon_noise_in_a_small_bright_object_is_noise(seed):
    radius = np.linalg.norm(positions((24, 96, 96), (2, 1, 1)), axis=-1)
    image = np.random.default_rng(seed).poisson(10 + 40 * (radius < 11)).astype(np.uint16)
    assert not marks_of(image, spacing=(2, 1, 1), contrast=0)[radius < 7].any()


@pytest.mark.parametrize(("ratio", "seam"), [(0.25, 80), (4, 80), (0.1, 170), (0.1, 160)])
def test_noise_follows_tiles_down_and_up(ratio, seam):
    depth = beads((32, 160, 240))
    gain = np.where(np.arange(240) < seam, ratio, 1)
    marks = marks_of(gain * (1.5 * filled(depth) + np.random.default_rng(0).normal(size=depth.shape)))
    assert Truth(depth > 0).score(marks & (abs(np.arange(240) - seam) > 6)).precision > 0.97
    for tile in np.s_[..., : seam // 32 * 32], np.s_[..., seam // 32 * 32 + 32 :]:
        assert Truth(depth[tile] > 0).score(marks[tile]).recall > 0.92


@pytest.mark.parametrize(
    ("dtype", "padding"), [("u2", 65535), ("i2", -32768), ("f4", -9999), ("f4", 1e9), ("i4", 2**30)]
)
def test_padding_of_any_value_hides_nothing(dtype, padding):
    depth = beads()
    radius = np.linalg.norm(positions(depth.shape)[..., 1:], axis=-1)
    image = np.rint(100 + 4 * filled(depth) + np.random.default_rng(0).normal(0, 2, depth.shape))
    marks = marks_of(np.where(radius < 80, image, padding).astype(dtype))
    assert Truth(depth > 0).score(marks & (radius < 74)).error < 0.02


@pytest.mark.parametrize("background", [0, 1])
@pytest.mark.parametrize("seed", range(4))
def test_a_specimen_in_a_hundredth_of_the_volume_is_sampled_at_a_bounded_cost(background, seed):
    shape, size = np.array([1024, 4096, 4096]), np.array([220, 880, 880])
    rng = np.random.default_rng(seed)
    corner = rng.integers(shape - size)
    specimen = scenes.waves(rng, 30, (32, 128, 128), count=8) > 0
    noise = rng.normal(size=specimen.shape)
    voxels = []

    def read_one(box):
        z, y, x = ((np.r_[box[axis]] - corner[axis]) // size[axis] == 0 for axis in range(3))
        inside = z[:, None, None] & y[:, None] & x
        voxels.append(inside.size)
        return np.where(inside, 3 * specimen[: len(z)] + noise[: len(z)], background * noise[: len(z)])

    samples = draw_samples(lambda boxes: list(map(read_one, boxes)), tuple(shape))
    assert sum(sample.mean() > 0.3 for sample in samples) >= 2
    assert sum(voxels) < 45e6


def test_texture_is_left_out_unless_a_contrast_is_given():
    scene = scenes.chromatin(np.random.default_rng(0))
    truth = Truth(scene.regions)
    assert truth.score(marks_of(scene.image)).error < 0.05
    assert truth.score(marks_of(scene.image, sigma=1.5, contrast=0)).precision < 0.5


def test_a_faint_clean_edge_stays_beside_textured_objects():
    rng = np.random.default_rng(0)
    textured = scenes.chromatin(rng).image
    beside = rng.poisson(30 + 25 * filled(positions(textured.shape)[..., 2])).astype(np.uint16)
    marks = marks_of(np.concatenate([textured, beside], axis=2))
    assert marks[..., 144 + 70 : 144 + 74].any(axis=2).mean() > 0.98


@pytest.mark.parametrize("seed", range(2))
def test_strong_edges_do_not_hide_faint_ones(seed):
    scene = scenes.ct(np.random.default_rng(seed))
    assert Truth(scene.regions).score(marks_of(scene.image)).recall > 0.9


@pytest.mark.parametrize(("blur", "step_to_noise"), [(3, 10), (4, 20)])
def test_a_blurred_edge_gives_one_contour(blur, step_to_noise):
    depth = 30 - np.linalg.norm(positions((24, 96, 96))[..., 1:], axis=-1)
    marks = marks_of(noisy(np.random.default_rng(0), special.ndtr(depth / blur), step_to_noise))
    assert marks.sum() / len(marks) == pytest.approx(4 * np.sqrt(2) * 30, rel=0.1)


def test_the_previous_slice_keeps_faint_surfaces():
    scene = scenes.laminae(np.random.default_rng(7))
    truth = Truth(scene.regions)
    assert truth.score(marks_of(scene.image)).error < 0.025 < truth.score(marks_of(scene.image, prior="none")).error
