"""What `follow` makes of objects whose true region is known."""

import numpy as np
import pytest
from follow_scenes import SCENES, X, Y, Z, ball, dice, imaged, share, sloppy, tube
from scipy import ndimage

from streamtrack import follow


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def followed(scene, seed=None, image=None, **options):
    seed = seed or {scene.painted: scene.truth[scene.painted]}
    return follow(scene.image if image is None else image, seed, spacing=scene.spacing, **options).region.values


def parts(mask):
    return ndimage.label(mask)[1]


@pytest.mark.parametrize("name", SCENES)
def test_each_scene_is_found(name, rng):
    scene = SCENES[name](rng)
    least = 0.85 if name in ("packed", "walled") else 0.93
    assert dice(followed(scene) == 1, scene.truth) > least


def test_a_sloppy_outline_is_kept_but_not_copied(rng):
    scene = SCENES["dark"](rng)
    outline = sloppy(rng, scene.truth[28])
    region = followed(scene, {28: outline}) == 1
    assert np.array_equal(region[28], outline)
    assert dice(region, scene.truth) > 0.95


def test_a_generous_margin_is_the_painters_choice(rng):
    depth = tube(40, 40, 14)
    region = followed(imaged(rng, share(depth), depth, 5), {5: depth[5] > -2}) == 1
    assert dice(region[40], depth[40] > -2) > 0.96 > dice(region[40], depth[40] > 0)


def test_a_split_gives_two_parts_and_a_merge_one(rng):
    scene = SCENES["split"](rng)
    assert [parts(plane) for plane in followed(scene)[[10, 50]]] == [1, 2]
    one_arm = scene.truth[54] & (np.arange(80) > 40)
    assert dice(followed(scene, {54: one_arm})[:12] == 1, scene.truth[:12]) > 0.95


def test_holes_stay_and_texture_is_filled(rng):
    assert not followed(SCENES["hollow"](rng))[ball(28, 40, 40, 13) > 0].any()
    assert followed(SCENES["textured"](rng))[ball(28, 40, 40, 19) > 0].mean() > 0.99
    depth = ball(28, 40, 40, 22)
    bright_spot = imaged(rng, share(depth) + share(ball(38, 40, 40, 7)), depth, 20, noise=0.1)
    assert followed(bright_spot)[depth > 2].all()


@pytest.mark.parametrize("beyond", [0, 0.4, 1.8])
def test_a_rod_stops_at_its_end_whatever_lies_beyond(beyond, rng):
    rod = tube(40, 40, 12)
    region = followed(imaged(rng, share(rod) * np.where(Z > 25, beyond, 1), rod, 10, noise=0.1))
    assert np.flatnonzero(region.any(axis=(1, 2)))[-1] in (24, 25, 26)


def test_a_tube_that_fades_into_the_noise_does_not_wander_on(rng):
    rod = np.hypot(*np.ogrid[-32:32, -32:32]) < 8
    image = np.clip(np.linspace(1, -0.5, 240), 0, 1)[:, None, None] * rod + rng.normal(0, 0.15, (240, 64, 64))
    region = follow(image, {0: rod}).region.values
    assert region[80].any()
    assert not region[170:].any()
    assert region.sum(axis=(1, 2)).max() < 1.5 * rod.sum()


def test_a_thin_tube_keeps_its_width(rng):
    depth = tube(40 + 0.3 * Z, 30 + 0.2 * Z, 2)
    scene = imaged(rng, share(depth), depth, 20, noise=0.1)
    assert dice(followed(scene) == 1, scene.truth) > 0.85


def test_touching_objects_share_their_contact(rng):
    left, right = ball(24, 40, 28, 13), ball(30, 40, 50, 13)
    truth = np.where(np.maximum(left, right) > 0, np.where(left > right, 3, 700), 0)
    scene = imaged(rng, share(np.maximum(left, right)), left, 24)
    region = followed(scene, {24: truth[24] * (truth[24] == 3), 30: truth[30] * (truth[30] == 700)})
    assert region.dtype == np.uint16
    assert min(dice(region == value, truth == value) for value in (3, 700)) > 0.95


def test_one_more_painted_slice_carries_an_object_over_a_gap(rng):
    rod = tube(40, 40, 10)
    scene = imaged(rng, share(rod) * (np.abs(Z - 25) > 3), rod, 5)
    assert not followed(scene)[26:].any()
    region = followed(scene, {5: scene.truth[5], 45: scene.truth[45]}) == 1
    assert dice(region[:20], scene.truth[:20]) > 0.97
    assert dice(region[31:], scene.truth[31:]) > 0.97


def test_two_painted_slices_are_joined_smoothly(rng):
    rod = tube(40, 40, 12)
    region = followed(imaged(rng, share(rod), rod, 5), {5: rod[5] > 2, 45: rod[45] > -2})
    radii = np.sqrt(region[5:46].sum(axis=(1, 2)) / np.pi)
    assert np.abs(radii - np.linspace(10, 14, 41)).max() < 1


def test_an_empty_slice_stops_every_object(rng):
    scene = SCENES["weaving"](rng)
    region = followed(scene, {20: scene.truth[20], 30: np.zeros((80, 80), int)})
    assert region[29].any()
    assert not region[30:].any()


@pytest.mark.parametrize("damage", ["zeros", "missing", "jump", "speckles"])
def test_damaged_slices_are_crossed(damage, rng):
    scene = SCENES["dark"](rng)
    image = scene.image.copy()
    if damage == "jump":
        image[34:] += 300
    elif damage == "speckles":
        image[rng.random(image.shape) < 0.01] = np.nan
    else:
        image[34] = 0 if damage == "zeros" else np.nan
    assert dice(followed(scene, image=image) == 1, scene.truth) > 0.95


def test_masked_voxels_belong_to_no_object(rng):
    scene, valid = SCENES["dark"](rng), np.broadcast_to(Z < 36, (56, 80, 80))
    region = followed(scene, mask=valid) == 1
    assert not region[~valid].any()
    assert dice(region, scene.truth & valid) > 0.95


def test_intensity_units_do_not_matter(rng):
    scene = SCENES["textured"](rng)
    assert dice(followed(scene) == 1, followed(scene, image=5 - scene.image.astype(float) / 1e4) == 1) > 0.998


def test_a_mask_without_noise_comes_back():
    mask = ball(28, 40, 40, 15) > 0
    assert dice(follow(mask, {28: mask[28]}).region.values == 1, mask) > 0.99


@pytest.mark.parametrize("noise", [0, 1])
def test_nothing_is_followed_where_nothing_shows(noise, rng):
    outline = tube(40, 40, 12)[0] > 0
    region = follow(rng.normal(9, noise, (30, 80, 80)), {15: outline}).region.values
    assert np.array_equal(region[15], outline)
    assert region.sum() < 4 * outline.sum()


@pytest.mark.parametrize("shape", [(1, 20, 20), (2, 20, 20), (6, 1, 20), (6, 3, 2)])
def test_tiny_stacks(shape, rng):
    truth = np.broadcast_to(np.arange(shape[2]) < shape[2] / 2, shape)
    region = follow(truth + rng.normal(0, 0.02, shape), {0: truth[0]}).region.values
    assert region.shape == shape
    assert np.array_equal(region[0], truth[0])
    assert not region[~truth].any()


def test_a_long_piece_that_joins_without_a_neck_is_taken_in(rng):
    joined = (np.abs(Y - 40) < 6) & (np.abs(X - 40) < 30)
    depth = np.where(joined & (np.abs(X - 28) >= np.clip(30 - Z, 0, 6)), 1, -1)
    region = followed(imaged(rng, share(depth), depth, 5), {5: (depth[5] > 0) & (X[0] < 28)}) == 1
    assert not region[15, :, 34:].any()
    assert dice(region[45], joined[0]) > 0.95


@pytest.mark.parametrize("beyond", [0, 1])
def test_a_hole_ends_where_its_plate_does(beyond, rng):
    """Past the plate, or past a wall that merely stops, everything looks like the hole."""
    hole = tube(40, 40, 10)
    walls = (1 - share(hole)) * (share(tube(40, 40, 13)) if beyond else 1) * (Z < 30)
    region = followed(imaged(rng, walls, hole, 10, noise=0.1))
    assert region[27].any()
    assert not region[34:].any()
    assert region.sum(axis=(1, 2)).max() < 2.5 * np.count_nonzero(hole[0] > 0)


def test_a_tube_is_followed_into_brighter_depths(rng):
    scene = SCENES["fading"](rng)
    assert dice(followed(scene, {52: scene.truth[52]}) == 1, scene.truth) > 0.93


def test_a_twig_is_followed_into_its_trunk(rng):
    depth = tube(40, 40, 1.6 + Z / 4)
    scene = imaged(rng, share(depth), depth, 0, noise=0.05, blur=1.2)
    assert dice(followed(scene) == 1, scene.truth) > 0.9
