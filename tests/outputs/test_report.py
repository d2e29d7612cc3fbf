import base64
import io
import json
import math
import re
import zlib

import nibabel
import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from outputs.stacks import noisy_ball
from PIL import Image

import streamtrack
from streamtrack.cli import main
from streamtrack.core.boxes import shape_of, whole
from streamtrack.report import choice
from streamtrack.report.flags import flag_slices
from streamtrack.report.overlay import CONTOUR_COLOUR, PALETTE, grey_range


def tracked(folder, voxels, name="in.nii.gz", affine=None, **options):
    nibabel.Nifti1Image(voxels.T, np.diag([1, 1, 1.5, 1]) if affine is None else affine).to_filename(folder / name)
    return streamtrack.track(folder / name, folder / "out.zarr", **{"sigma": 1.3} | options)


def report(folder, *options):
    assert main(["report", str(folder / "out.zarr"), str(folder / "out.html"), "--overwrite", *map(str, options)]) == 0
    return (folder / "out.html").read_text(encoding="utf-8")


def data_of(page):
    return json.loads(re.search('<script id="data".*?>(.*?)</script>', page)[1])


def on_screen(plane, data):
    """A plane's intensities and layers, as the reader sees them."""
    codes = np.array(Image.open(io.BytesIO(base64.b64decode(plane["image"].partition(",")[2]))))
    arrays = {"image": np.array(data["intensities"])[codes]}
    for name, layer in plane["layers"].items():
        arrays[name] = np.frombuffer(zlib.decompress(base64.b64decode(layer["data"])), layer["type"])
    return {name: array.reshape(codes.shape) for name, array in arrays.items()}


def slices_of(page):
    """Each slice's arrays by its index, turned back into the order of the input."""
    data = data_of(page)
    slices = {}
    for plane in data["slices"]:
        order = (0, 1) if plane["down"]["name"] > plane["across"]["name"] else (1, 0)
        slices[plane["index"]] = {
            name: array[:: plane["down"]["step"], :: plane["across"]["step"]].transpose(order)
            for name, array in on_screen(plane, data).items()
        }
    return slices


def rows_of(page):
    """The ids in the table, each with the ids in the plane that its row leads to."""
    data = data_of(page)
    planes = data["slices"] + data["closeUps"]
    rows = re.findall(r'<tr data-id="(\d+)"(?: data-plane="(\d+)")?', page)
    return {int(id_): set(on_screen(planes[int(at)], data)["ids"].flat) for id_, at in rows}


@pytest.mark.parametrize("axis", "zyx")
def test_the_page_shows_each_slice_of_a_crop_under_the_inputs_number(tmp_path, axis):
    voxels = noisy_ball()
    result = tracked(tmp_path, voxels, axis=axis, crop="2:22,3:,-44:40", fields="evidence")
    page = report(tmp_path)
    shown = slices_of(page)
    assert list(shown) == list({"z": range(2, 22), "y": range(3, 40), "x": range(4, 40)}[axis])
    stacked = {name: np.array([each[name] for each in shown.values()]) for name in ("image", "contour", "evidence")}
    assert np.std(stacked["image"] - np.moveaxis(voxels[2:22, 3:, 4:40], "zyx".index(axis), 0)) < 10
    np.testing.assert_array_equal(stacked["contour"], result.contour.transpose(axis, ...))
    np.testing.assert_allclose(stacked["evidence"] / 255, result.evidence.transpose(axis, ...), atol=0.003)
    assert not re.findall(r'(?:src|href)="(?!data:)', page)


@pytest.mark.parametrize("steps", [np.eye(3), np.diag([-1, -1, 1]), [[0, 0, 1], [-1, 0, 0], [0, -1, 0]]])
def test_a_scan_is_upright_however_it_is_stored(tmp_path, steps):
    affine = nibabel.affines.from_matvec(np.array(steps, float))
    right, front, top = nibabel.affines.apply_affine(affine, np.indices((12, 12, 12)).T).transpose(3, 0, 1, 2)
    tracked(tmp_path, (right + 10 * front + 100 * top).astype(np.float32), affine=affine)
    data = data_of(report(tmp_path))
    gains = {"RL": -1, "AP": -10, "SI": -100}
    views = set()
    for plane in (data["slices"][6], *data["orthogonal"]):
        views.add(letters := (plane["down"]["letters"], plane["across"]["letters"]))
        slopes = [np.diff(on_screen(plane, data)["image"], axis=axis).mean() for axis in (0, 1)]
        assert slopes == pytest.approx([gains[each] for each in letters], rel=0.3)
    assert views == {("AP", "RL"), ("SI", "RL"), ("SI", "AP")}


def test_soft_tissue_keeps_its_shades_beside_air_and_bone(tmp_path):
    tissues = np.repeat([-1000, -1000, 40, 60, 2500], 24) + np.zeros((4, 64, 1))
    tracked(tmp_path, voxels := np.random.default_rng(0).normal(tissues, 5).astype(np.int16))
    page = report(tmp_path)
    assert np.std((slices_of(page)[2]["image"] - voxels[2])[:, 56:88]) < 2
    assert ">soft tissue</button>" in page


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


def test_the_table_leads_with_the_largest_in_colours_of_their_own(tmp_path):
    voxels = np.concatenate([noisy_ball(radius=6), noisy_ball(), noisy_ball(radius=1.2)], axis=2)
    ids = tracked(tmp_path, voxels, fields="surface", sigma=0.8).surface[12].values
    page = report(tmp_path)
    listed = re.findall(r'fill="(#\w+)"/></svg>(\d+)', page)
    assert [int(id_) for _, id_ in listed] == [ids[:, 48:96].max(), ids[:, :48].max()]
    assert [colour for colour, _ in listed] == [PALETTE[data_of(page)["colours"][id_]] for _, id_ in listed]
    assert listed[0][0] != listed[1][0]
    assert re.search(r"Not counting \d+ speck", page)
    np.testing.assert_array_equal(slices_of(page)[12]["ids"], ids)


def test_every_row_leads_to_its_object_though_few_slices_are_shown(tmp_path, monkeypatch):
    monkeypatch.setattr(choice, "MOST_SLICES", 3)
    tracked(tmp_path, np.concatenate([noisy_ball(radius=5, seed=seed) for seed in range(4)]), fields="surface")
    rows = rows_of(report(tmp_path))
    assert len(rows) == 4
    assert all(id_ in shown for id_, shown in rows.items())


def test_a_long_followed_object_shows_its_first_last_and_painted_slices(tmp_path, monkeypatch):
    monkeypatch.setattr(choice, "MOST_SLICES", 8)
    z, y, x = np.ogrid[:90, :40, :40]
    rod = (np.hypot(y - 20, x - 20) < 9) & (z >= 21) & (z < 78)
    voxels = np.random.default_rng(0).normal(rod, 0.1).astype(np.float32)
    result = streamtrack.follow(voxels, {37: 7 * rod[37]}, tmp_path / "out.zarr", crop="10:,:,:")
    page = report(tmp_path)
    first, *_, last = 10 + np.flatnonzero(result.region.any(["y", "x"]))
    shown = slices_of(page)
    assert {first, 37, last} <= set(shown) <= set(range(first - 3, last + 4))
    assert shown[37]["ids"][20, 20] == 7
    assert f"{first} to {last}" in page
    assert "painted on 37" in page


def test_a_doubtful_object_is_flagged_with_its_reason(tmp_path):
    voxels = noisy_ball((24, 40, 96), centre=(12, 20, 24))
    result = streamtrack.follow(voxels, output=tmp_path / "out.zarr", points=[(12, 20, 24), (12, 20, 80)])
    assert [region["doubtful"] for region in result.attrs["streamtrack"]["regions"]] == [False, True]
    page = report(tmp_path)
    remarks = dict(re.findall(r'<tr data-id="(\d+)".*?class="remarks.*?>(.*?)</td>', page, re.DOTALL))
    assert remarks["1"].startswith("confidence")
    assert remarks["2"].startswith("doubtful")
    assert "these followed objects are doubtful: 2" in page


@pytest.mark.parametrize(("dtype", "largest"), [("f4", 900), ("i2", 900), ("u8", 2**60 + 1)])
def test_any_label_volume_is_shown_over_its_image_with_specks_left_out(tmp_path, dtype, largest):
    labels = np.zeros((24, 40, 48), dtype)
    labels[1:5, 2:12, 2:12] = largest
    labels[6:9, 20:24, 20:24] = 3
    labels[20, 5, 5] = 1
    tifffile.imwrite(tmp_path / "labels.tif", labels)
    nibabel.Nifti1Image(noisy_ball().T, np.diag([1, 1, 1.5, 1])).to_filename(tmp_path / "in.nii.gz")
    words = ["report", str(tmp_path / "labels.tif"), str(tmp_path / "out.html")]
    assert main([*words, "--input", str(tmp_path / "in.nii.gz")]) == 0
    page = (tmp_path / "out.html").read_text(encoding="utf-8")
    rows = rows_of(page)
    assert list(rows) == [largest, 3]
    assert all(id_ in shown for id_, shown in rows.items())
    assert "Not counting 1 speck " in page
    assert ">600</td>" in page  # in the image's spacing
    assert data_of(page)["opening"] in (2, 3)
    np.testing.assert_array_equal([each["ids"] for each in slices_of(page).values()], labels)
    assert main([*words, "--overwrite"]) == 0


def test_a_segmentation_into_phases_has_a_page_and_a_plot(tmp_path):
    result = streamtrack.segment(noisy_ball(), tmp_path / "out.zarr")
    np.testing.assert_array_equal(slices_of(report(tmp_path))[12]["phase"], result.phase[12])
    picture = np.array(streamtrack.plot(result, noisy_ball(), size=48))
    assert picture[20, 24, 2] > picture[20, 24, 0] and picture[2, 2, 2] < picture[2, 2, 0]


def test_an_input_that_changed_or_moved_is_shown_only_if_it_is_named(tmp_path, capsys):
    tracked(tmp_path, noisy_ball())
    nibabel.Nifti1Image(noisy_ball(radius=4).T, np.eye(4)).to_filename(tmp_path / "in.nii.gz")
    shown = slices_of(report(tmp_path))[12]
    assert shown["contour"].any()
    assert np.ptp(shown["image"]) == 0
    assert "has changed since the result was made. Name it with --input" in capsys.readouterr().out
    moved = (tmp_path / "in.nii.gz").rename(tmp_path / "moved.nii.gz")
    assert "The input is not shown" in report(tmp_path)
    assert np.ptp(slices_of(report(tmp_path, "--input", moved))[12]["image"]) > 300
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
    np.testing.assert_array_equal(slices_of(page)[1]["contour"], result.contour[1, :, 1380:2020])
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
    for normal in (1, 2):
        view = choice.choose_view(layout, whole(shape), centre, normal)
        assert layout.cost(view) <= max(choice.VIEW_BUDGET, layout.cost(smallest))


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
