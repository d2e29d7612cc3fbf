import base64
import io
import math
import os
import re
import shutil
import subprocess

import nibabel
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from outputs.stacks import noisy_ball
from PIL import Image

import streamtrack
from streamtrack.cli import main
from streamtrack.core.boxes import shape_of, whole
from streamtrack.report import choice
from streamtrack.report.flags import flag_slices
from streamtrack.report.overlay import CONTOUR_COLOUR, colour_of, grey_range


def tracked(folder, voxels, name="in.nii.gz", **options):
    nibabel.Nifti1Image(voxels.T, np.diag([1, 1, 1.5, 1])).to_filename(folder / name)
    return streamtrack.track(folder / name, folder / "out.zarr", **{"sigma": 1.3} | options)


def report(folder, *options):
    assert main(["report", str(folder / "out.zarr"), str(folder / "out.html"), "--overwrite", *map(str, options)]) == 0
    return (folder / "out.html").read_text(encoding="utf-8")


def slices_of(page):
    """Each slice's pictures, by index: the input, the marks and, if there is one, the evidential field."""
    return {
        int(index): [
            np.array(Image.open(io.BytesIO(base64.b64decode(data)))) for data in re.findall('base64,(.*?)"', html)
        ]
        for index, html in re.findall(r'data-index="(\d+)"(.*)', page)
    }


@pytest.mark.parametrize("axis", "zyx")
def test_the_page_shows_each_slice_of_a_crop_with_its_contours_and_evidence(tmp_path, axis):
    voxels = noisy_ball()
    result = tracked(tmp_path, voxels, axis=axis, crop="2:22,3:,:40", fields="evidence")
    page = report(tmp_path)
    greys, marks, heats = map(np.array, zip(*slices_of(page).values(), strict=True))
    assert np.corrcoef(greys.ravel(), np.moveaxis(voxels[2:22, 3:, :40], "zyx".index(axis), 0).ravel())[0, 1] > 0.98
    np.testing.assert_array_equal(marks[..., 3] == 255, result.contour.transpose(axis, ...) != 0)
    np.testing.assert_allclose(heats / 255, result.evidence.transpose(axis, ...), atol=0.003)
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}


def test_damaged_slices_are_flagged_and_sound_ones_are_not(tmp_path):
    stripes = np.indices((40, 96, 96))[2] // 12 % 2
    stripes[12] = 0
    stripes[28:] = stripes[28:].swapaxes(1, 2).copy()
    voxels = np.random.default_rng(0).normal(stripes, 0.1).astype(np.float32)
    tracked(tmp_path, voxels, sigma=(0, 1.3, 1.3))
    flagged = {int(index) for index in re.findall(r'<tr data-slice="(\d+)"', report(tmp_path))}
    assert {12, 28} <= flagged <= {12, 13, 27, 28}


def test_an_object_that_begins_and_ends_raises_no_flag():
    counts = np.r_[np.zeros(20), np.linspace(300, 900, 30), np.linspace(900, 300, 30), np.zeros(20)].astype(int)
    assert flag_slices(counts, np.minimum(counts, np.roll(counts, 1))) == []


def test_surfaces_have_the_colours_of_their_table(tmp_path):
    voxels = np.concatenate([noisy_ball(), noisy_ball(radius=6)], axis=2)
    result = tracked(tmp_path, voxels, fields="surface")
    page = report(tmp_path)
    marks, ids = slices_of(page)[12][1], result.surface[12].values
    listed = re.findall(r'background: #(\w+)"></span>(\d+)', page)[:2]
    assert [int(name) for _, name in listed] == [ids[:, :48].max(), ids[:, 48:].max()]
    for colour, name in listed:
        assert {pixel.tobytes().hex() for pixel in marks[ids == int(name), :3]} == {colour}


def test_a_followed_region_is_filled_and_only_its_slices_are_shown(tmp_path):
    voxels = noisy_ball((60, 40, 48), centre=(42, 20, 24))
    result = streamtrack.follow(voxels, {42: 7 * (voxels[42] > 1200)}, tmp_path / "out.zarr")
    page = report(tmp_path)
    shown, painted = slices_of(page), np.flatnonzero(result.region.any(["y", "x"]))
    assert list(shown) == list(range(painted[0] - 3, painted[-1] + 4))
    assert shown[42][1][20, 24, :3].tolist() == colour_of(np.array(7)).tolist()
    assert "<h2>Regions</h2>" in page


def test_an_input_that_changed_or_moved_is_shown_only_if_it_is_named(tmp_path, capsys):
    tracked(tmp_path, noisy_ball())
    nibabel.Nifti1Image(noisy_ball(radius=4).T, np.eye(4)).to_filename(tmp_path / "in.nii.gz")
    grey, marks = slices_of(report(tmp_path))[12]
    assert marks.any()
    assert not grey.any()
    assert "has changed since the result was made. Name it with --input" in capsys.readouterr().out
    moved = (tmp_path / "in.nii.gz").rename(tmp_path / "moved.nii.gz")
    assert "The input is not shown" in report(tmp_path)
    assert slices_of(report(tmp_path, "--input", moved))[12][0].any()
    nibabel.Nifti1Image(noisy_ball((9, 9, 9)), np.eye(4)).to_filename(moved)
    assert main(["report", str(tmp_path / "out.zarr"), str(tmp_path / "other.html"), "--input", str(moved)]) == 2
    assert not (tmp_path / "other.html").exists()


def test_names_stay_text(tmp_path):
    tracked(tmp_path, noisy_ball(), name="<img src=x> $title & é.nii")
    page = report(tmp_path)
    assert "<img src=x>" not in page
    assert "&lt;img src=x&gt; $title &amp; é.nii" in page


@pytest.mark.parametrize("voxels", [noisy_ball((1, 40, 48)), noisy_ball((2, 1, 48)), np.zeros((3, 9, 9), np.uint8)])
def test_thin_and_empty_stacks_have_reports(tmp_path, voxels):
    tracked(tmp_path, voxels)
    assert len(slices_of(report(tmp_path))) == len(voxels)


def test_a_wide_stack_is_shown_in_a_window_around_the_centre(tmp_path):
    result = tracked(tmp_path, noisy_ball((3, 30, 2200), centre=(1, 15, 1700)))
    page = report(tmp_path, "--centre", 1, 15, 1700)
    assert result.contour[1].any()
    np.testing.assert_array_equal(slices_of(page)[1][1][..., 3] > 0, result.contour[1, :, 1380:2020] > 0)
    assert "<h2>Overview</h2>" in page


@settings(max_examples=150)
@given(
    st.tuples(*[st.sampled_from([1, 30, 500, 1024, 20_000])] * 3), st.tuples(*[st.sampled_from([1, 64, 20_000])] * 3)
)
def test_the_cost_is_bounded_for_any_shape_and_chunks(shape, chunks):
    layout, centre = choice.Layout(shape, tuple(map(min, shape, chunks))), [size // 2 for size in shape]
    scope, batches = choice.choose_slices(layout, whole(shape), centre, [shape[0] // 3])
    shown = [index for batch in batches for index in batch.indices]
    assert min(shape[0], choice.FEWEST_SLICES - 1) <= len(shown) <= choice.PAGE_PIXELS / math.prod(shape_of(scope)[1:])
    assert max(math.prod(shape_of(batch.box)) for batch in batches) <= 2 * choice.HELD_VOXELS
    # Huge chunks set a floor: those that the smallest view touches.
    smallest = choice.around(centre, choice.SMALLEST_VIEW, whole(shape))
    assert sum(layout.cost(batch.box) for batch in batches) <= max(choice.SLICES_BUDGET, 8 * layout.cost(smallest))
    for across in (1, 2):
        view = choice.choose_view(layout, whole(shape), centre, across)
        assert layout.cost(view) <= max(choice.VIEW_BUDGET, layout.cost(smallest))


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_opens_the_page_on_its_middle_slice(tmp_path):
    tracked(tmp_path, noisy_ball())
    report(tmp_path)
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync dump-dom" + " no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    page = subprocess.run(
        [*command, (tmp_path / "out.html").as_uri()], capture_output=True, timeout=120
    ).stdout.decode()
    assert re.findall(r'<div class="slice" data-index="(\d+)"', page) == ["12"]


@pytest.mark.parametrize("stored", [True, False])
def test_plot_draws_a_cut_result_over_its_input_in_physical_proportions(tmp_path, stored):
    voxels = noisy_ball()
    result, source = (tracked(tmp_path, voxels), None) if stored else (streamtrack.track(voxels, sigma=1.3), voxels)
    cut = result.isel(y=slice(6, 36), x=slice(10, 40))
    picture = np.array(streamtrack.plot(cut, source, index=12, size=30))
    on_contour = (picture == CONTOUR_COLOUR).all(axis=-1)
    assert on_contour.any()
    np.testing.assert_array_equal(on_contour, cut.contour[12] != 0)
    assert np.corrcoef(picture[~on_contour, 0], voxels[12, 6:36, 10:40][~on_contour])[0, 1] > 0.99
    assert streamtrack.plot(result, source, axis="y", size=480).size == (480, 360 if stored else 240)


def test_plot_takes_one_slice_of_a_lazy_result_and_finds_its_file(tmp_path):
    tracked(tmp_path, noisy_ball())
    lazy = streamtrack.track(tmp_path / "in.nii.gz", sigma=1.3)
    assert streamtrack.plot(lazy.isel(y=17)) == streamtrack.plot(tmp_path / "out.zarr", axis="y", index=17)


def test_plot_draws_a_streamed_slice_over_its_image():
    voxels = noisy_ball()
    result = streamtrack.track(voxels, sigma=1.3)
    streamed = list(streamtrack.track_slices(voxels, calibration=result))[12]
    assert streamtrack.plot(streamed, voxels[12]) == streamtrack.plot(result, voxels, index=12)


def test_plot_asks_for_an_array_that_the_result_does_not_keep():
    with pytest.raises(streamtrack.InputError, match="give what was tracked as `source`"):
        streamtrack.plot(streamtrack.track(noisy_ball(), sigma=1.3))


@pytest.mark.parametrize("fill", [np.nan, -np.inf, 1e30, np.finfo(np.float32).min])
def test_missing_data_does_not_set_the_grey_range(fill):
    image = np.random.default_rng(0).normal(500, 30, (40, 60)).astype(np.float32)
    image[:, :20] = fill
    assert grey_range([image]) == grey_range([image[:, 20:]])
    assert grey_range([image[:, 20:] * 1e25]) == pytest.approx(np.multiply(grey_range([image]), 1e25))
