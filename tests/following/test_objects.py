"""What `follow` makes of objects whose true region is known."""

import numpy as np
import pytest
from follow_scenes import SCENES, X, Y, Z, ball, cell_depths, dice, imaged, share, sloppy, tube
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
    least = 0.85 if name in ("packed", "walled", "weaving") else 0.93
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
    assert dice(followed(scene) == 1, scene.truth) > 0.8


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
    assert dice(region[25:], depth[25:] > 0) > 0.95


@pytest.mark.parametrize("beyond", [0, 1])
def test_a_hole_ends_where_its_plate_does(beyond, rng):
    """Past the plate, or past a wall that merely stops, everything looks like the hole."""
    hole = tube(40, 40, 10)
    walls = (1 - share(hole)) * (share(tube(40, 40, 13)) if beyond else 1) * (Z < 30)
    region = followed(imaged(rng, walls, hole, 10, noise=0.1))
    assert region[22].any()
    assert not region[34:].any()
    assert region.sum(axis=(1, 2)).max() < 2.5 * np.count_nonzero(hole[0] > 0)


def test_a_tube_is_followed_into_brighter_depths(rng):
    scene = SCENES["fading"](rng)
    assert dice(followed(scene, {52: scene.truth[52]}) == 1, scene.truth) > 0.93


def test_a_twig_is_followed_into_its_trunk(rng):
    depth = tube(40, 40, 1.6 + Z / 4)
    scene = imaged(rng, share(depth), depth, 0, noise=0.05, blur=1.2)
    assert dice(followed(scene) == 1, scene.truth) > 0.9


def verdict(result):
    (region,) = result.attrs["streamtrack"]["regions"]
    return region


@pytest.mark.parametrize("kind", ["click", "dab", "scribble", "most"])
@pytest.mark.parametrize("name", ["dark", "thick", "textured"])
def test_paint_inside_an_object_grows_to_its_outline(name, kind, rng):
    scene = SCENES[name](rng)
    paint = {
        "click": (Y[0] == 46) & (X[0] == 34),
        "dab": tube(46, 34, 2.5)[0] > 0,
        "scribble": (np.abs(Y[0] - 46 - 4 * np.sin(X[0] / 3)) < 1.5) & (np.abs(X[0] - 38) < 9),
        "most": tube(40, 40, 11)[0] > 0,
    }[kind]
    region = followed(scene, {scene.painted: paint}) == 1
    assert dice(region[scene.painted], scene.truth[scene.painted]) > 0.93
    assert dice(region, scene.truth) > 0.93


def test_a_click_finds_an_object_wider_than_the_first_search(rng):
    disc = np.hypot(*np.ogrid[-220:220, -220:220]) < 190
    region = follow(rng.normal(disc, 0.2, (3, 440, 440)), points=(1, 200, 230)).region.values
    assert dice(region[0] == 1, disc) > 0.995


@pytest.mark.parametrize(("feature", "sign"), [("bright-line", 1), ("dark-line", -1)])
def test_clicked_cells_end_at_their_walls_and_fill_the_tissue(feature, sign, rng):
    cells = 1 + (X + 0.2 * Z > 45) + 0 * Y
    depth = np.minimum(ball(28, 40, 40, 24), np.abs(X + 0.2 * Z - 45))
    image = imaged(rng, sign * share(1 - np.abs(depth)), depth, 28, noise=0.15).image
    truth = cells * (ball(28, 40, 40, 24) > 0)
    region = follow(image, points=[(28, 40, 30), (24, 40, 52)], feature=feature).region.values
    assert min(dice(region == value, truth == value) for value in (1, 2)) > 0.95
    assert region[ball(28, 40, 40, 21) > 0].all()


def test_a_gap_in_a_wall_does_not_hand_over_the_next_cell(rng):
    depth, wall = cell_depths(rng)
    gap = ball(*np.argwhere((np.abs(depth) < 0.3) & (Z == 38))[0], 3) > 0
    scene = imaged(rng, share(1 - wall) * ~gap, depth, 28, noise=0.1)
    assert dice(followed(scene, feature="bright-line") == 1, scene.truth) > 0.93


@pytest.mark.parametrize("feature", ["step", "bright-line"])
def test_a_branch_may_turn_back_through_the_painted_slice(feature, rng):
    bend = 5 - np.hypot(np.hypot(np.maximum(Z - 30, 0), X - 40) - 18, Y - 40)
    scene = imaged(rng, share(bend) if feature == "step" else share(1 - np.abs(bend)), bend, 10, noise=0.1)
    region = followed(scene, {10: scene.truth[10] & (X[0] < 40)}, feature=feature) == 1
    assert dice(region, scene.truth) > 0.9


@pytest.mark.parametrize("feature", ["step", "dark-line"])
def test_a_tube_is_followed_through_many_tiles_within_a_slice(feature, rng):
    z, y, x = np.ogrid[:24, :40, :400]
    depth = 6 - np.sqrt((z - 12) ** 2 + (y - 20 - 6 * np.sin(x / 30)) ** 2 + np.maximum(np.abs(x - 200) - 180, 0) ** 2)
    image = rng.normal(ndimage.gaussian_filter(share(depth) if feature == "step" else -share(1 - abs(depth)), 0.7), 0.1)
    region = follow(image, {100: depth[..., 100] > 0}, axis="x", feature=feature).region.values
    assert dice(region == 1, depth > 0) > 0.92
    region = follow(image, points=(12, 19, 100), feature=feature).region.values
    assert dice(region == 1, depth > 0) > 0.92


def test_padding_and_metal_nearby_change_nothing(rng):
    scene = SCENES["dark"](rng)
    image = scene.image.copy()
    image[:, :, 68:] = -3e4
    image[ball(4, 10, 10, 5) > 0] = 1e6
    assert dice(followed(scene, image=image) == 1, followed(scene) == 1) > 0.995


def test_no_foreign_intensity_is_taken_in(rng):
    organ, gas = ball(28, 40, 40, 20), ball(42, 40, 40, 9)
    scene = imaged(rng, np.where(gas > 0, -8, share(organ)), organ, 24, noise=0.1)
    region = followed(scene) == 1
    assert not region[gas > 0].any()
    assert dice(region, (organ > 0) & (gas < 0)) > 0.95


def test_a_clean_box_keeps_its_corners():
    box = np.pad(np.ones((14, 20, 24), bool), 10)
    for marks in ({"seed": {16: box[16]}}, {"points": (16, 20, 20)}):
        assert np.count_nonzero(follow(box, **marks).region.values != box) <= 8


@pytest.mark.parametrize("mark", ["point", "paint", "end", "neighbour"])
def test_a_mark_takes_off_what_was_taken_in(mark, rng):
    """Two balls overlap too much to have a neck. A third object must not feel the end of the first."""
    one, other = ball(20, 40, 30, 13), ball(34, 40, 30, 13)
    bystander = tube(40, 66, 6)
    image = imaged(rng, share(np.maximum(np.maximum(one, other), bystander)), one, 20, noise=0.1).image
    seed = {20: (one[20] > 0) + 2 * (bystander[20] > 0)}
    assert follow(image, seed).region[38, 40, 30] == 1
    options = {
        "point": {"seed": seed, "points": {0: (36, 40, 30)}},
        "paint": {"seed": {**seed, 36: 9 * (other[36] > 9)}, "background": 9},
        "end": {"seed": seed, "ends": {1: 28}},
        "neighbour": {"seed": seed, "points": (36, 40, 30)},
    }[mark]
    result = follow(image, **options)
    region = result.region.values
    assert dice(region == 1, (one > 0) & (one > other)) > 0.93
    assert dice(region == 2, bystander > 0) > 0.95
    assert result.attrs["streamtrack"]["regions"][0]["ended"] == "mark"


def test_an_object_within_another_is_kept(rng):
    outer, inner = ball(28, 40, 40, 22), ball(36, 40, 40, 6)
    image = imaged(rng, share(outer) + 0.6 * share(inner), outer, 22, noise=0.1).image
    region = follow(image, {22: outer[22] > 0, 36: 2 * (inner[36] > 0)}).region.values
    assert dice(region == 2, inner > 0) > 0.9
    assert dice(region == 1, (outer > 0) & (inner < 0)) > 0.97


def test_each_object_says_why_it_ended(rng):
    def judged(brightness, z=10):
        return verdict(follow(imaged(rng, brightness, rod, z, noise=0.1).image, {z: rod[z] > 0}))

    rod = tube(40, 40, 10)
    whole = judged(share(rod) * (np.abs(Z - 20) < 15))
    assert (whole["ended"], whole["doubtful"]) == ("edge", False)
    assert judged(share(rod))["ended"] == "stack"
    assert judged(0.0 * rod)["ended"] == "nothing"
    spilled = judged((1 - share(rod)) * (Z < 30))
    assert (spilled["ended"], spilled["doubtful"]) == ("limit", True)
    assert 24 <= spilled["paint_next"] <= 32
