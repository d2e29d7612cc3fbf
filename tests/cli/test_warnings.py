"""The summary says when a result is suspect, and only then."""

from dataclasses import replace

import numpy as np
import pytest
import scenes
import tifffile

import streamtrack

SHAPE = (24, 64, 64)


def noise():
    return np.random.default_rng(0).normal(100, 10, SHAPE).astype(np.float32)


def rod():
    return noise() + 80 * (np.linalg.norm(scenes.positions(SHAPE)[..., 1:], axis=-1) < 14)


def with_blanks():
    stack = rod()
    stack[[0, 1, 12]] = 0
    return stack


def layered():
    return noise() + 100 * (np.arange(24) // 8)[:, None, None]


def padded():
    return np.where(np.arange(64) < 8, -9999, rod())


@pytest.mark.parametrize(
    ("make", "options", "advice"),
    [
        (noise, [], "no contour was found; try"),
        (lambda: 0 * noise(), [], "all sampled voxels are equal"),
        (with_blanks, [], "blank slices (12)"),
        (with_blanks, ["--block", 16, 32, 32], "blank slices (12)"),
        (layered, [], "--axis y"),
        (padded, [], "--nodata=-9999"),
        (noise, ["--sigma", 0.8, "--noise", 5], "specks"),
        (rod, [], None),
        (layered, ["--axis", "y"], None),
        (padded, ["--nodata=-9999"], None),
    ],
)
def test_a_suspect_result_gets_advice(tmp_path, command, make, options, advice):
    tifffile.imwrite(tmp_path / "in.tif", make().astype(np.float32))
    status, printed, _ = command("track", tmp_path / "in.tif", tmp_path / "out.zarr", *options)
    warnings = [line for line in printed.splitlines() if line.startswith("  warning")]
    assert status == 0
    assert [advice in line for line in warnings] == ([True] if advice else [])


def test_a_calibration_without_texture_has_it_measured():
    image = scenes.chromatin(np.random.default_rng(0)).image[:24]
    whole = streamtrack.track(image)
    older = replace(streamtrack.Calibration.from_dict(whole.streamtrack["calibration"]), texture=None)
    assert streamtrack.track(image, calibration=older).contour.equals(whole.contour)
    assert streamtrack.track(image, calibration=older, contrast=0).contour.sum() > whole.contour.sum()
