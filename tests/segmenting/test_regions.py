"""What `segment` finds in scenes whose regions are known."""

from itertools import pairwise

import numpy as np
import pytest
from scipy import ndimage
from segment_scenes import balls, by_section, materials, object_f1, phase_dice, walls
from skimage import measure

import streamtrack


def segmented(scene, **changes):
    return streamtrack.segment(changes.pop("image", scene.image), **(scene.options | changes))


def summary(result):
    return result.attrs["streamtrack"]["segmentation"]


def quality(scene, result, part=np.s_[:]):
    if "phase" in result:
        return phase_dice(scene.labels, result.phase.values[part])
    return object_f1(scene.labels, result.region.values[part])


def noisy(clean, noise=0.1):
    return ndimage.gaussian_filter(clean.astype("f4"), 0.7) + np.random.default_rng(0).normal(0, noise, clean.shape)


def radii(shape=(48, 64, 64)):
    return np.linalg.norm(np.indices(shape).T - np.array(shape) / 2 + 0.3, axis=-1).T


def test_each_kind_of_region_is_found_and_numbered_without_gaps(scene):
    result = segmented(scene)
    assert quality(scene, result) > 0.93
    assert np.unique(result.region.values[result.region.values > 0]).tolist() == [
        *range(1, summary(result)["count"] + 1)
    ]
    assert not summary(result)["warnings"]


@pytest.mark.parametrize("ratio", [2 / 3, 4 / 3])
@pytest.mark.parametrize("kind", ["objects", "cells"])
def test_a_diameter_may_be_a_third_off(scenes, kind, ratio):
    scene = scenes[kind]
    assert quality(scene, segmented(scene, diameter=ratio * scene.options["diameter"])) > 0.88


def test_cells_need_no_diameter(scenes):
    result = segmented(scenes["cells"], diameter=None)
    assert quality(scenes["cells"], result) > 0.93
    assert summary(result)["found_diameter"] == pytest.approx(38, rel=0.2)


def test_dark_objects_and_walls_are_the_bright_ones_of_the_negative(scenes):
    for kind, option in (("objects", {"dark": True}), ("cells", {"feature": "dark-line"})):
        negative = segmented(scenes[kind], image=-scenes[kind].image.astype("i2"), **option)
        assert np.mean(negative.region.values == segmented(scenes[kind]).region.values) > 0.999


def test_objects_are_found_where_the_light_fades():
    scene = balls(noise=0.05, dimmest=0.35)
    assert quality(scene, segmented(scene)) > 0.93


def test_crowded_objects_are_not_taken_for_noise():
    scene = balls(shape=(40, 64, 64), closeness=0.8, tries=60)
    assert np.mean(scene.labels > 0) > 0.55
    assert quality(scene, segmented(scene)) > 0.9


@pytest.mark.parametrize(("diameter", "count", "noise"), [(5, 9, 0.25), (8, 3, 0.5), (16, 1, 1.0)])
def test_a_few_objects_in_much_noise_are_all_that_is_found(diameter, count, noise):
    empty = np.ones((40, 120, 120), bool)
    empty[20, 30, 12::12][:count] = False
    image = noisy(ndimage.distance_transform_edt(empty) <= diameter / 2, noise)
    assert streamtrack.segment(image, diameter=diameter).region.max() == count


def test_objects_four_pixels_wide_are_not_split():
    lattice = np.square(np.indices((30, 60, 60)) % 6 - 2.5).sum(axis=0) < 5
    image = lattice + np.random.default_rng(0).normal(0, 0.07, lattice.shape)
    assert streamtrack.segment(image, diameter=4.2).region.max() == 500


def test_one_glaring_object_hides_no_other(scenes):
    scene = scenes["objects"]
    glare = 10_000 * ndimage.gaussian_filter(1.0 * (scene.labels == 3), 0.7)
    assert quality(scene, segmented(scene, image=scene.image + glare)) > 0.9


def test_an_object_has_its_volume_and_a_smooth_surface_although_it_is_found_on_a_coarse_grid():
    ball = radii() < 20
    result = streamtrack.segment(noisy(ball), diameter=40)
    assert summary(result)["bin"] == [3, 3, 3]
    assert np.count_nonzero(result.region) == pytest.approx(ball.sum(), rel=0.05)
    assert abs(radii()[ball != (result.region.values == 1)] - 20).max() < 0.8


def test_a_nucleolus_is_filled_and_a_gap_between_objects_is_not():
    nucleus = streamtrack.segment(noisy((radii() < 16) & (radii() > 7)), diameter=32).region.values
    assert (nucleus[radii() < 14] == 1).all()
    z, y, x = np.ogrid[-20:20, -36:36, -36:36]
    four = z**2 + (abs(y) - 14) ** 2 + (abs(x) - 14) ** 2 < 15**2
    region = streamtrack.segment(noisy(four), diameter=30).region.values
    assert region.max() == 4
    assert region[20, 36, 36] == 0


def test_noise_and_blank_stacks_hold_nothing_and_say_so(caplog):
    for image in (
        np.random.default_rng(0).normal(size=(32, 64, 64)),
        np.full((8, 20, 20), 7),
        np.full((8, 9, 9), np.nan),
    ):
        objects = streamtrack.segment(image, diameter=12)
        phases = streamtrack.segment(image)
        assert not objects.region.any()
        assert np.array_equal(phases.phase, np.isfinite(image))
        assert summary(objects)["warnings"] and summary(phases)["warnings"]
    assert "no objects were found" in caplog.text


def test_a_mask_without_noise_is_its_own_segmentation():
    ball = radii() < 15
    assert np.mean((streamtrack.segment(ball).phase.values == 2) == ball) > 0.999
    assert np.mean((streamtrack.segment(ball, diameter=30).region.values == 1) == ball) > 0.99


def test_serial_sections_are_divided_one_by_one_and_their_profiles_linked(small_tiles):
    small_tiles()
    scene = walls(shape=(60, 96, 96), diameter=24)
    result = segmented(scene, image=scene.image[::12], spacing=(12, 1, 1))
    region = result.region.values
    assert summary(result)["sections"]
    assert object_f1(by_section(scene.labels[::12]), by_section(region)) > 0.8
    assert np.unique(region).tolist() == [*range(1, summary(result)["count"] + 1)]
    for lower, upper in pairwise(region):
        for cell in np.unique(lower):
            under = upper[lower == cell]
            successor = np.bincount(under).argmax()
            shares_most = 2 * np.sum(under == successor) > max(len(under), np.sum(upper == successor))
            assert (cell in upper) == shares_most == (successor == cell)


def test_thick_slices_that_resemble_each_other_are_not_sections():
    scene = walls(shape=(12, 96, 96))
    assert not summary(segmented(scene, spacing=(5, 1, 1)))["sections"]


@pytest.mark.parametrize("shading", [0, 1])
def test_porosity_holds_under_shading(shading):
    result = segmented(materials(shading=shading))
    assert summary(result)["shading"] == bool(shading)
    assert summary(result)["shares"] == pytest.approx([0.5, 0.5], abs=0.01)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_steep_rim_of_a_hardened_beam_is_no_phase(seed):
    pores = materials(seed, shape=(40, 128, 128), noise=0).labels
    radius = np.hypot(*np.ogrid[-64:64, -64:64]) / 58
    solid = (pores == 2) & (radius < 1)
    image = (1 + np.minimum(radius, 1) ** 8) * (0.25 + ndimage.gaussian_filter(1.0 * solid, 0.7))
    phase = streamtrack.segment(image + np.random.default_rng(0).normal(0, 0.25, image.shape)).phase.values
    assert np.mean(phase == 1 + solid) > 0.97


def test_regions_are_the_connected_pieces_of_the_phases(scenes, small_tiles):
    small_tiles()
    result = segmented(scenes["phases"])
    pieces = measure.label(result.phase.values, connectivity=1)
    assert len(np.unique(pieces * 2**32 + result.region.values)) == pieces.max() == result.region.max()


def test_the_number_of_phases_can_be_given(scenes):
    for count in (2, 3, 5):
        assert np.unique(segmented(scenes["phases"], phases=count).phase).tolist() == [*range(1, count + 1)]


def test_a_bright_phase_gets_no_rim_of_a_grey_one():
    clean = 2.0 * (radii() < 14)
    clean[:, :, :12] = 1
    phase = streamtrack.segment(noisy(clean)).phase.values
    assert phase.max() == 3
    assert np.count_nonzero(phase[:, :, 14:] == 2) < 0.01 * np.count_nonzero(phase == 3)


def test_thin_vessels_are_a_phase():
    _, y, x = np.indices((40, 96, 96))
    vessels = np.hypot(y % 32 - 16, x % 32 - 16) < 2
    assert phase_dice(vessels.astype(int), streamtrack.segment(noisy(vessels)).phase.values) > 0.85


def test_tiles_leave_no_seams(scene, small_tiles):
    in_one = segmented(scene).region.values
    small_tiles()
    tiled = segmented(scene).region.values
    pairs, counts = np.unique(in_one.astype(np.int64) << 32 | tiled, return_counts=True)
    assert tiled.max() == in_one.max()
    assert np.sort(counts)[-len(np.unique(pairs >> 32)) :].sum() > 0.999 * tiled.size


def test_an_object_that_spans_the_volume_has_one_id(small_tiles):
    small_tiles()
    slab = np.zeros((64, 90, 90))
    slab[14:50] = 1
    region = streamtrack.segment(noisy(slab), diameter=12).region.values
    assert np.mean(region == slab) > 0.98


@pytest.mark.parametrize("convert", [lambda image: image * 1e-9 - 3e-6, lambda image: image.astype("i4") + 10**8])
def test_units_and_dtype_change_nothing(scene, convert):
    converted = segmented(scene, image=convert(scene.image))
    name = "phase" if "phase" in converted else "region"
    assert np.mean(converted[name].values == segmented(scene)[name].values) > 0.9995


def test_the_unit_of_length_changes_nothing(scene):
    diameter = {"diameter": scene.options["diameter"] / 4} if scene.options else {}
    assert np.array_equal(segmented(scene, spacing=(0.25,) * 3, **diameter).region, segmented(scene).region)


@pytest.mark.parametrize("value", [0, 65535, np.nan, 9.97e36])
def test_undeclared_padding_is_missing_data(scene, value):
    padded = np.pad(scene.image.astype("f4"), [(0, 0), (24, 0), (0, 36)], constant_values=value)
    result = segmented(scene, image=padded)
    inner = np.s_[:, 24:, :-36]
    assert np.count_nonzero(result.region) == np.count_nonzero(result.region[inner])
    assert quality(scene, result, inner) > 0.9


def test_an_erased_background_is_no_padding(scenes):
    scene = scenes["objects"]
    result = segmented(scene, image=scene.image * (scene.labels > 0))
    assert summary(result)["padding"] is None
    assert quality(scene, result) > 0.93


def test_scattered_gaps_and_hot_pixels_break_no_region(scene):
    rng = np.random.default_rng(0)
    image = scene.image.astype("f4")
    image[rng.random(image.shape) < 2e-4] = 1e6
    mask = rng.random(image.shape) > 0.02
    result = segmented(scene, image=image, mask=mask)
    assert not result.region.values[~mask].any()
    assert quality(scene._replace(labels=scene.labels * mask), result) > 0.93


def test_a_crop_is_segmented_as_if_it_were_all(scene):
    cropped = segmented(scene, crop="3:30,10:70,:60")
    assert np.array_equal(cropped.region, segmented(scene, image=scene.image[3:30, 10:70, :60]).region)
    assert float(cropped.y[0]) == 10


@pytest.mark.parametrize("shape", [(2, 40, 40), (40, 5, 5), (3, 5, 200)])
@pytest.mark.parametrize("options", [{}, {"phases": 3}, {"diameter": 9}, {"feature": "dark-line"}])
def test_small_and_thin_stacks_run(shape, options):
    image = np.random.default_rng(0).integers(3, size=shape, dtype="u1")
    result = streamtrack.segment(image, **options)
    assert result.region.shape == shape
    assert result.region.max() == summary(result)["count"]
