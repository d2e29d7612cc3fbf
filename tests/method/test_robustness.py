"""Accuracy with no settings, on noise as it really is and on damaged stacks."""

import numpy as np
import pytest
import scenes
from hypothesis import given, settings
from hypothesis import strategies as st
from scenes import bodies, filled, noisy, positions
from scoring import Truth, loops, neighbours, thick_blocks

import streamtrack


def marks_of(image, **options):
    return streamtrack.track(image, **options).contour.values > 0


def rod(rng, step_to_noise=3, shape=(40, 96, 96)):
    z, y, x = np.moveaxis(positions(shape), -1, 0)
    return bodies(rng, 22 - np.hypot(y - 0.3 * z, x), step_to_noise)


@pytest.mark.parametrize("name", ["sponge", "mixed", "beads", "slabs", "ct", "photons", "brain", "walls"])
def test_scenes_are_tracked_with_no_settings(name):
    scene = scenes.SCENES[name](np.random.default_rng(7))
    marks = marks_of(scene.image, spacing=scene.spacing, feature=scene.feature)
    assert Truth(scene.regions, scene.spacing).score(marks).error < 0.04
    assert np.mean(neighbours(marks) < 2) < 0.03
    assert not thick_blocks(marks).any()


@pytest.mark.parametrize("name", scenes.NOISES)
def test_noise_stays_empty(name):
    assert marks_of(scenes.NOISES[name](np.random.default_rng(3), (64, 160, 160))).mean() < 2e-5


@pytest.mark.parametrize("sigma", [0.6, 1.5, 4])
def test_false_contours_do_not_grow_over_500_slices(sigma):
    marks = marks_of(np.random.default_rng(0).standard_normal((500, 96, 96), np.float32), sigma=sigma)
    assert marks[250:].mean() < 2e-5


def test_noise_in_slices_that_are_copies_stays_empty():
    assert not marks_of(np.broadcast_to(np.random.default_rng(0).normal(size=(128, 128)), (16, 128, 128))).any()


def test_noise_that_calibration_never_saw_stays_nearly_empty():
    rng = np.random.default_rng(0)
    earlier = streamtrack.track(rng.normal(size=(32, 96, 96)))
    assert marks_of(3 * rng.normal(size=(32, 160, 160)), calibration=earlier).mean() < 2e-5


@pytest.mark.parametrize("grain", [0, 0.8])
def test_noise_is_measured_among_dense_structure(grain):
    rng = np.random.default_rng(0)
    noise = scenes.ndimage.gaussian_filter(rng.normal(size=scenes.SHAPE), grain)
    image = 5 * noise + 6 * filled(scenes.depth_below(scenes.waves(rng, 30)))
    calibration = streamtrack.Calibration.from_dict(streamtrack.track(image).streamtrack["calibration"])
    assert calibration.noise_level == pytest.approx(5, rel=0.15)
    assert calibration.grain == pytest.approx([grain] * 3, abs=0.1)


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.floats(-25, 25), st.floats(-1e4, 1e4), st.booleans(), st.sampled_from(["sponge", "photons", "walls"]))
def test_units_do_not_matter(exponent, offset, invert, name):
    scene = scenes.SCENES[name](np.random.default_rng(1))
    image = scene.image[:24, :96, :96]
    feature = "dark-line" if invert and scene.feature != "step" else scene.feature
    expected = marks_of(image, feature=scene.feature)
    converted = marks_of((image + offset) * (-1 if invert else 1) * 10**exponent, feature=feature)
    assert (converted != expected).sum() <= 0.001 * expected.sum()


@pytest.mark.parametrize("dtype", [">u2", "i2", "u1", "i1", ">i4", "u8", "f2", ">f4", "g"])
def test_dtypes_do_not_matter(dtype):
    image = rod(np.random.default_rng(0), shape=(12, 64, 64)).image // 40
    assert np.array_equal(marks_of(image.astype(dtype)), marks_of(image))


@pytest.mark.parametrize("angle", [*np.linspace(0, 90, 7), 200])
@pytest.mark.parametrize("shift", [0, 0.25, 0.5])
def test_clean_steps_are_placed_within_a_tenth_of_a_pixel(angle, shift):
    normal = np.array([0, np.sin(np.radians(angle)), np.cos(np.radians(angle))])
    distance = positions((5, 48, 48)) @ normal - shift
    inside = (slice(None), slice(6, -6), slice(6, -6))
    result = streamtrack.track(100 * filled(distance), fields=["offset", "normal"])
    marks = result.contour.values[inside] > 0
    assert abs(distance + result.offset.values)[inside][marks].max() < 0.1
    assert np.all(normal @ result.normal.values[:, *inside][:, marks] > 0.995)
    assert np.all(marks.sum(axis=1 if abs(normal[1]) > 0.71 else 2)[:, 8:-8] == 1) or angle == 45


def test_a_mask_with_no_noise_gives_its_outline():
    mask = np.linalg.norm(positions((40, 48, 48)), axis=-1) < 15
    marks = marks_of(mask)
    assert Truth(mask).score(marks).error < 0.01
    assert all(loops(one) == 1 for one in marks[8:32])


def blank(image):
    image[20] = 0


def brighter(image):
    image[20:] += 900


def more_gain(image):
    image[20:] = image[20:] * 1.4


def jittered(image):
    image[20] = np.roll(image[20], 2, 0)
    image[21] = np.roll(image[21], -2, 1)


@pytest.mark.parametrize("damage", [blank, brighter, more_gain, jittered])
@pytest.mark.parametrize("births", [True, False])
@pytest.mark.parametrize("step_to_noise", [1.5, 6])
def test_damage_makes_no_sheet_and_the_track_goes_on(damage, births, step_to_noise):
    scene = rod(np.random.default_rng(0), step_to_noise)
    damage(scene.image)
    marks = marks_of(scene.image, initial=scene.regions[0], births=births)
    assert marks.sum(axis=(1, 2)).max() < 1.25 * marks[:10].sum() / 10
    assert Truth(scene.regions[23:]).score(marks[23:]).error < 0.01
    assert Truth(scene.regions).score(marks).error < 0.03


@pytest.mark.parametrize("step_to_noise", [1.5, 5, 50])
def test_a_flat_cap_leaves_no_stray_marks_and_no_ghost(step_to_noise):
    z, y, x = np.moveaxis(positions((40, 96, 96)), -1, 0)
    scene = bodies(np.random.default_rng(0), np.minimum(30 - np.hypot(y, x), 10.2 - abs(z)), step_to_noise)
    marks = marks_of(scene.image)
    assert marks[np.hypot(y, x) < 25].sum() <= 10
    assert marks[abs(z) > 11].sum() <= 2 and not marks[abs(z) > 12].any()
    assert all(loops(one) == 1 for one in marks[13:27])


def test_missing_voxels_get_no_outline_and_do_not_spread():
    scene = rod(np.random.default_rng(0))
    image = scene.image.astype(np.float32)
    image[:, :, :40], image[15], image[np.random.default_rng(1).random(image.shape) < 0.002] = np.nan, np.inf, np.nan
    marks = marks_of(image, initial=scene.regions[0], births=False)
    assert not marks[~np.isfinite(image)].any()
    assert Truth(scene.regions[:, :, 40:]).score(marks[:, :, 40:]).error < 0.01


def two_steps(rng):
    x = positions((16, 64, 96))[..., 2]
    return noisy(rng, 4 * filled(x + 20) + 12 * filled(x - 20), 1)  # 800 and 2,400 high


@pytest.mark.parametrize(
    ("option", "columns"),
    [({}, 2), ({"contrast": 500}, 2), ({"contrast": 1200}, 1), ({"contrast": 3200}, 0), ({"strength": 25}, 1)],
)
def test_strength_and_contrast_keep_only_the_stronger_edges(option, columns):
    marks = marks_of(two_steps(np.random.default_rng(0)), sigma=1, **option)
    assert marks.sum() / (16 * 64) == pytest.approx(columns, abs=0.03)


def test_a_printed_sigma_gives_the_same_result():
    image = rod(np.random.default_rng(0), 1).image
    chosen = streamtrack.track(image, spacing=(0.7, 0.33, 0.33))
    again = marks_of(image, spacing=(0.7, 0.33, 0.33), sigma=chosen.streamtrack["calibration"]["sigma"])
    assert np.array_equal(again, chosen.contour > 0)


def test_sigma_zero_along_z_keeps_slices_apart():
    image = noisy(np.random.default_rng(0), np.zeros((9, 64, 64)), 0)
    image[4, 16:48, 16:48] += 2000
    assert np.flatnonzero(marks_of(image, sigma=(0, 1.5, 1.5)).any(axis=(1, 2))).tolist() == [4]


@pytest.mark.parametrize("direction", [(1, 0, 0), (0, 1, 0), (0.6, 0, 0.8)])
def test_a_thin_fibre_keeps_its_size(direction):
    points = positions((40, 64, 64))
    radius = np.linalg.norm(points - (points @ direction)[..., None] * direction, axis=-1)
    marks = marks_of(noisy(np.random.default_rng(0), filled(2 - radius), 20))
    assert np.median(radius[marks]) == pytest.approx(2, abs=0.5)


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_thin_stacks_are_tracked(depth):
    scene = rod(np.random.default_rng(0), shape=(depth, 96, 96))
    assert Truth(scene.regions).score(marks_of(scene.image)).error < 0.02


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.tuples(*[st.integers(1, 12)] * 3), st.sampled_from([0, -7.5, 1e30, np.nan]), st.booleans())
def test_tiny_or_featureless_stacks_give_a_result(shape, value, speckled):
    image = np.full(shape, value) + speckled * np.random.default_rng(0).normal(size=shape)
    result = streamtrack.track(image, fields=["evidence", "normal", "offset"]).compute()
    assert np.isfinite(result.evidence).all() and np.isfinite(result.normal).all() and np.isfinite(result.offset).all()
    assert speckled or not result.contour.any()


@pytest.mark.parametrize(("dtype", "hot"), [("u2", 65535), ("f4", 1e7)])
def test_saturated_hot_pixels_do_not_hide_a_dim_object(dtype, hot):
    rng = np.random.default_rng(0)
    scene = rod(rng, 1.5)
    image = (scene.image / 100).round().astype(dtype)
    image[:, rng.integers(96, size=5), rng.integers(96, size=5)] = hot
    assert Truth(scene.regions).score(marks_of(image)).error < 0.01


@pytest.mark.parametrize("huge", [1e12, 1e19, 1e25, -3.4e38])
@pytest.mark.parametrize("feature", ["step", "bright-line"])
def test_huge_values_that_calibration_never_saw_stay_local(huge, feature):
    image = rod(np.random.default_rng(0)).image.astype(np.float32) / 3000
    clean = streamtrack.track(image, feature=feature, contrast=1e-9)
    image[30:, :12, :20] = huge * np.random.default_rng(0).uniform(-1, 1, (10, 12, 20))
    marks = marks_of(image, calibration=clean, feature=feature, contrast=1e-9)
    assert np.array_equal(marks[:20], clean.contour[:20] > 0)


def test_a_slice_too_large_to_index_is_refused(monkeypatch):
    monkeypatch.setattr("streamtrack.method.detect.slices.LARGEST_WINDOW", 2000)
    with pytest.raises(streamtrack.InputError, match="slices of 30 x 40 are too large to track whole"):
        streamtrack.track(np.random.default_rng(0).normal(size=(4, 30, 40))).compute()


@pytest.mark.parametrize("fill", [1e20, 9.96921e36, np.finfo(np.float32).min, np.inf])
@pytest.mark.parametrize("where", [np.s_[10, 5, 5], np.s_[:, :12], np.s_[:, :, 44:]])
def test_a_fill_value_is_missing_data(pores, fill, where):
    filled_in, missing = (pores((20, 60, 100)).astype(np.float32) for _ in range(2))
    filled_in[where], missing[where] = fill, np.nan
    expected = streamtrack.track(missing).contour.values
    assert expected.any()
    assert np.count_nonzero(streamtrack.track(filled_in).contour.values != expected) <= 0.002 * np.count_nonzero(
        expected
    )


def test_huge_values_are_data_if_all_are_huge(pores):
    stack = pores((20, 60, 60)).astype(np.float32)
    stack[:, :9] = 0
    expected = streamtrack.track(stack).contour.values
    assert np.count_nonzero(streamtrack.track(stack * 1e25).contour.values != expected) <= 0.002 * np.count_nonzero(
        expected
    )
