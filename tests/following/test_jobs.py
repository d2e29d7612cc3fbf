"""Seeds, stores, resources and the command line."""

import math
import tracemalloc

import nibabel
import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from follow_scenes import dice
from PIL import Image

from streamtrack import InputError, follow, open_result
from streamtrack.execute import staging
from streamtrack.following import job
from streamtrack.following.memo import MEMO
from streamtrack.io.volume import Volume

Z, Y, X = np.ogrid[:40, :48, :72]
TRUTH = np.zeros((40, 48, 72), np.uint8)
TRUTH[(Z - 18) ** 2 + (Y - 24) ** 2 + (X - 18) ** 2 < 11**2] = 2
TRUTH[(Z - 22) ** 2 + (Y - 20) ** 2 + (X - 52) ** 2 < 13**2] = 9
IMAGE = np.random.default_rng(0).normal(1000 + 300 * (TRUTH > 0), 80).astype(np.uint16)
SEED = {20: TRUTH[20]}


@pytest.fixture(scope="module")
def expected():
    result = follow(IMAGE, SEED, workers=1).compute()
    MEMO.clear()
    return result


@pytest.fixture
def reads(monkeypatch):
    """The boxes that are read from 3D inputs."""
    boxes, read = [], Volume.read

    def recorded(volume, box):
        if volume.shape[0] > 1:
            boxes.append(box)
        return read(volume, box)

    monkeypatch.setattr(Volume, "read", recorded)
    return boxes


def assert_same(result, expected):
    for name in ("region", "contour"):
        assert np.array_equal(result[name], expected[name])


def test_the_result_has_the_seeds_values_and_physical_coordinates(expected):
    assert min(dice(expected.region.values == value, value == TRUTH) for value in (2, 9)) > 0.97
    assert set(np.unique(expected.contour)) == {0, 1, 2}
    assert float(follow(IMAGE, SEED, spacing=(2, 1, 1)).z[3]) == 6
    for region in expected.attrs["streamtrack"]["regions"]:
        found = np.argwhere(expected.region.values == region["value"])
        assert region["box"] == np.transpose([found.min(axis=0), found.max(axis=0) + 1]).tolist()
        assert region["contrast"] == pytest.approx(300, rel=0.1)


@pytest.mark.parametrize(("chunks", "chunk"), [((1, 48, 72), (32, 256, 256)), ((7, 13, 11), (6, 10, 14))])
def test_chunks_and_workers_change_nothing(chunks, chunk, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(job, "CHUNK", chunk)
    zarr.create_array(tmp_path / "in.zarr", data=IMAGE, chunks=chunks)
    assert_same(follow(tmp_path / "in.zarr", SEED, tmp_path / "out.zarr", workers=3, block=chunks), expected)
    assert_same(xr.open_zarr(tmp_path / "out.zarr"), expected)


def test_a_cluster_gives_the_same(cluster, expected, tmp_path):
    zarr.create_array(tmp_path / "in.zarr", data=IMAGE, chunks=(8, 32, 32))
    for name, source in (("stored", tmp_path / "in.zarr"), ("in memory", IMAGE)):
        MEMO.clear()
        assert_same(follow(source, SEED, tmp_path / name, scheduler=cluster.scheduler_address), expected)


@pytest.mark.parametrize("held_in_memory", [0, 1])
def test_a_compressed_file_and_a_painted_volume(held_in_memory, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "LOADED_SHARE", held_in_memory)
    for name, data in (("image", IMAGE), ("seed", (TRUTH * (Z == 20)).astype(np.float32))):
        nibabel.Nifti1Image(data.T, np.eye(4)).to_filename(tmp_path / f"{name}.nii.gz")
    assert_same(follow(tmp_path / "image.nii.gz", tmp_path / "seed.nii.gz"), expected)


@pytest.mark.parametrize(("axis", "order"), [("y", (1, 0, 2)), ("x", (1, 2, 0))])
def test_another_axis_gives_the_transposed_result(axis, order, expected, tmp_path):
    for output in (None, tmp_path / "out.zarr"):
        MEMO.clear()
        result = follow(IMAGE.transpose(order), SEED, output, axis=axis)
        assert np.array_equal(result.region, expected.region.values.transpose(order))


@pytest.mark.parametrize("seed", [SEED, TRUTH * (Z == 20)])
def test_seeds_refer_to_the_uncropped_input(seed):
    region = follow(IMAGE, seed, crop="5:,4:,34:").region
    assert float(region.z[0]) == 5
    assert dice(region.values == 9, TRUTH[5:, 4:, 34:] == 9) > 0.97


def test_only_the_neighbourhood_in_a_huge_stack_is_read_and_written(reads, tmp_path):
    stack = zarr.create_array(tmp_path / "in.zarr", shape=(3000, 3000, 4000), chunks=(32, 64, 64), dtype="u2")
    place = np.s_[1500:1540, 1000:1048, 2000:2072]
    stack[1480:1560, 950:1100, 1950:2120] = np.random.default_rng(1).normal(1000, 80, (80, 150, 170))
    stack[place] = IMAGE
    seed = np.zeros(stack.shape[1:], np.uint8)
    seed[place[1:]] = TRUTH[20]
    result = follow(tmp_path / "in.zarr", {1520: seed}, tmp_path / "out.zarr")
    assert dice(result.region[place].values > 0, TRUTH > 0) > 0.97
    assert sum(math.prod(part.stop - part.start for part in box) for box in reads) < 40 * IMAGE.size
    assert sum(path.is_file() for path in (tmp_path / "out.zarr/region").rglob("*")) <= 9


def test_far_parts_of_one_value_are_read_apart(reads):
    image, seed = np.pad(IMAGE, ((0, 0), (0, 0), (0, 900)), "reflect"), np.zeros((48, 972), bool)
    seed[:, :36] = seed[:, 852:888] = TRUTH[20, :, :36] > 0
    region = follow(image, {20: seed}).region.values
    assert region[12, 24, 18] == region[12, 24, 870] == 1
    assert max(box[2].stop - box[2].start for box in reads) < 300


def test_a_long_object_needs_little_more_memory_than_a_short_one(tmp_path):
    rod = np.hypot(*np.ogrid[-32:32, -32:32]) < 8
    peaks = []
    for depth in (200, 200, 620):  # the first run loads the kernels
        image = np.random.default_rng(0).normal(rod, 0.2, (depth, 64, 64))
        MEMO.clear()
        tracemalloc.start()
        region = follow(image, {0: rod}, workers=1).region
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert region[-1].any()
    assert peaks[2] - peaks[1] < 420 * rod.size / 2


def test_a_store_is_kept_unless_overwritten(tmp_path, reads):
    output, other = tmp_path / "out.zarr", {20: TRUTH[20] == 2}
    follow(IMAGE, SEED, output)
    reads.clear()
    follow(IMAGE, SEED, output)
    assert not reads
    with pytest.raises(InputError, match="differs in seed"):
        follow(IMAGE, other, output)
    assert follow(IMAGE, other, output, overwrite=True).region.max() == 1
    with pytest.raises(InputError, match="not a streamtrack result"):
        follow(IMAGE, SEED, tmp_path, overwrite=True)


def test_an_interrupted_store_is_unfinished_until_run_again(expected, tmp_path, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setitem(job.VARIABLES, "contour", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            follow(IMAGE, SEED, tmp_path / "out.zarr")
    with pytest.raises(InputError, match="unfinished"):
        open_result(tmp_path / "out.zarr")
    assert_same(follow(IMAGE, SEED, tmp_path / "out.zarr"), expected)


@pytest.fixture
def tasks(monkeypatch):
    """The paint of each object that is followed, by its number of patches."""
    counts = []
    follow_object = job.follow_object

    def recorded(source, settings, request):
        counts.append(len(request.paint))
        return follow_object(source, settings, request)

    monkeypatch.setattr(job, "follow_object", recorded)
    return counts


@pytest.mark.parametrize("is_stored", [False, True])
def test_only_the_corrected_object_is_followed_again(is_stored, tasks, tmp_path):
    output = tmp_path / "out.zarr" if is_stored else None
    corrected = {**SEED, 28: TRUTH[28] * (TRUTH[28] == 9)}
    follow(IMAGE, SEED, output)
    if is_stored:
        MEMO.clear()  # as in another process
    result = follow(IMAGE, corrected, output, overwrite=True)
    assert tasks == [1, 1, 2]
    MEMO.clear()
    afresh = follow(IMAGE, corrected)
    assert_same(result, afresh)
    assert result.attrs["streamtrack"]["regions"] == afresh.attrs["streamtrack"]["regions"]


def test_nothing_is_reused_once_the_image_or_a_setting_has_changed(tasks):
    image = IMAGE.copy()
    follow(image, SEED)
    image[21, 24, 18] += 1
    follow(image, SEED)
    follow(image, SEED, sigma=1.5)
    assert len(tasks) == 6


def test_an_object_3000_pixels_wide_keeps_the_budget_and_its_exact_edge():
    disc = np.hypot(*np.ogrid[-1550:1550, -1550:1550]) < 1500
    image = np.broadcast_to(disc * np.uint8(200), (3, *disc.shape))
    tracemalloc.start()
    result = follow(image, {1: disc}, memory="500MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200e6
    assert np.count_nonzero(result.region[0].values != disc) < 2000


def test_the_command_takes_clicks_and_ends(command, tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", IMAGE)
    marks = "--point 18 24 18 --point 22 20 52 --add 1 14 24 18 --outside 2 2 2 --end 2 28 --crop 4:,:,:"
    status, _, error = command("follow", tmp_path / "stack.tif", tmp_path / "out.zarr", *marks.split())
    assert status != 0
    assert "(2, 2, 2) is outside" in error
    marks = marks.replace("--outside 2", "--outside 6")
    status, printed, _ = command("follow", tmp_path / "stack.tif", tmp_path / "out.zarr", *marks.split())
    assert status == 0
    assert "to 27, of which 1 painted; ends at a mark" in printed
    assert "of which 2 painted; ends at its own edge; confidence" in printed
    assert dice(open_result(tmp_path / "out.zarr").region.values == 1, TRUTH[4:] == 2) > 0.95


@pytest.mark.parametrize(
    ("seed", "options", "message"),
    [
        ({}, {}, "nothing painted"),
        ([TRUTH[20]], {}, "seed is a list"),
        (np.zeros_like(TRUTH), {}, "nothing painted"),
        ({40: TRUTH[20]}, {}, "from 0 to 39"),
        ({-1: TRUTH[20]}, {}, "from 0 to 39"),
        ({"20": TRUTH[20]}, {}, "whole number"),
        ({20: TRUTH[20].T}, {}, r"\(72, 48\).*\(48, 72\)"),
        ({20: TRUTH[20] / 4}, {}, "whole numbers"),
        ({20: -TRUTH[20].astype(int)}, {}, "whole numbers"),
        ({20: np.where(TRUTH[20], 1, np.nan)}, {}, "holds nan"),
        (TRUTH[20], {}, "--slice"),
        (TRUTH[1:], {}, "uncropped input's shape"),
        (TRUTH * (X == 18), {}, "--axis x"),
        ({20: IMAGE[20]}, {}, "scattered"),
        (SEED, {"crop": "25:,:,:"}, "from 25 to 39"),
        (None, {}, "--point"),
        (None, {"points": [(40, 0, 0)]}, "within 0 to 39, 0 to 47"),
        (None, {"points": [(1, 2)]}, r"give \[\(z, y, x\)"),
        (None, {"points": [(1, 2, np.nan)]}, "points is"),
        (None, {"points": {0: (1, 2, 3)}}, "nothing painted"),
        (None, {"points": {-1: (1, 2, 3)}}, "has the value -1"),
        (SEED, {"ends": {5: 3}}, "object 5, which is not marked"),
        (SEED, {"ends": {2: 20}}, "given as its end"),
        (SEED, {"ends": {2: 50}}, "from 0 to 39"),
        (SEED, {"births": False}, "no option 'births'"),
    ],
)
def test_a_bad_seed_or_option_is_refused_before_anything_is_written(seed, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        follow(IMAGE, seed, tmp_path / "out.zarr", **options)
    assert not (tmp_path / "out.zarr").exists()


def test_the_command_takes_images_with_their_slices(command, tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", IMAGE)
    images = [tmp_path / "low.png", tmp_path / "high.png"]
    for path, z in zip(images, (14, 25), strict=True):
        Image.fromarray(TRUTH[z]).save(path)
    words = "follow", tmp_path / "stack.tif", *images, tmp_path / "out.zarr"
    status, _, error = command(*words, "--slice", 14)
    assert status != 0
    assert "a slice of its own" in error
    status, printed, _ = command(*words, "--slice", 14, 25)
    assert status == 0
    assert "of which 2 painted" in printed
    assert np.array_equal(open_result(tmp_path / "out.zarr").region[[14, 25]], TRUTH[[14, 25]])
    assert "already finished" in command(*words, "--slice", 14, 25)[1]
    assert "already finished" in command(*words[:-1], "--slice", 14, 25, "--axis", "z", words[-1])[1]
    assert command("info", tmp_path / "out.zarr", "--verify")[0] == 0
