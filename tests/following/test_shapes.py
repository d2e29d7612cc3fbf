"""The compiled geometry, against references."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import ndimage

from streamtrack.following.patches import Patch
from streamtrack.following.shapes import best_region, distance_to, outlines_of

masks = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12)).filter(np.any)


@given(masks)
def test_distances_are_those_of_straight_and_diagonal_steps(mask):
    apart = np.sort(np.abs(np.indices(mask.shape).transpose(1, 2, 0)[:, :, None] - np.argwhere(mask)))
    expected = (apart[..., 1] + (2**0.5 - 1) * apart[..., 0]).min(axis=2)
    np.testing.assert_allclose(distance_to(mask), expected, rtol=1e-5)


@given(masks)
def test_a_patch_gives_its_mask_back_on_any_window(mask):
    height, width = mask.shape
    patch = Patch.of(mask, (slice(5, 5 + height), slice(7, 7 + width)))
    assert np.array_equal(patch.on((slice(0, 30), slice(8, 30))), np.pad(mask, ((5, 30), (7, 30)))[:30, 8:30])


@pytest.mark.parametrize(("radius", "kept"), [(3, False), (7, True)])
def test_a_disc_is_kept_if_its_area_pays_for_its_outline(radius, kept):
    """With a gain of 0.4 and a cost of 1, the two are equal at a radius of 5."""
    disc = np.hypot(*np.ogrid[-15:16, -15:16]) < radius
    gain, cost = np.where(disc, 0.4, -1).astype("f4"), np.ones(disc.shape, "f4")
    for start in (disc, ~disc):
        assert best_region(gain, cost, start).sum() == pytest.approx(kept * disc.sum(), rel=0.1)


def test_contours_are_the_outermost_pixels_labelled_by_direction():
    objects = np.zeros((12, 16), np.uint8)
    objects[2:9, 3:8], objects[2:9, 8:] = 1, 2
    labels = outlines_of(objects)
    for value in (1, 2):
        mask = objects == value
        assert np.array_equal((labels != 0) & mask, mask & ~ndimage.binary_erosion(mask, border_value=1))
    assert (labels[[2, 8], 10:] == 1).all()
    assert (labels[3:8, [3, 7, 8]] == 2).all()
