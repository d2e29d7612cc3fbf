"""Which contour pixels share an id."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage, sparse

import streamtrack
from streamtrack.core.boxes import whole
from streamtrack.execute.plan import CHUNK
from streamtrack.method.track import points as fields
from streamtrack.method.track.sparse import Sparse
from streamtrack.objects import field
from streamtrack.objects.opening import open_objects
from streamtrack.objects.surfaces.cloud import Cloud
from streamtrack.objects.surfaces.components import connect
from streamtrack.objects.surfaces.linking import link_points
from streamtrack.objects.surfaces.neighbours import neighbourhoods
from streamtrack.objects.surfaces.points import POINT, PointStore, save_array
from streamtrack.store.folder import Folder


def large(result, voxels=50):
    table = streamtrack.surface_table(result)
    return table[table.voxels > voxels]


def ring(z, radius, lean=0.0, sign=1):
    """The points of a circle about (30, 30) whose radius grows by `lean` a slice."""
    angles = np.linspace(0, 2 * np.pi, 1000)
    y, x = np.unique(np.round(radius * np.array([np.sin(angles), np.cos(angles)])), axis=1)
    points, length = np.zeros(len(y), POINT), np.hypot(1, lean) * sign
    points["z"], points["y"], points["x"], points["contrast"] = z, y + 30, x + 30, 1
    points["nz"], points["ny"], points["nx"] = -lean / length, y / np.hypot(y, x) / length, x / np.hypot(y, x) / length
    return points


def count_surfaces(*rings, signed=True):
    points = np.concatenate(rings)
    cloud = Cloud.of_records(points, box := whole((8, 61, 61)), (1.0, 1.0, 1.0), signed)
    links, _ = link_points(cloud, neighbourhoods(cloud), box)
    return len(connect(len(points), links)[1])


@given(st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11), st.integers(0, 1)), max_size=14))
def test_components_match_those_of_the_graph_of_sides(links):
    links = np.array(links, np.int32).reshape(-1, 3)
    labels, twisted = connect(12, links)
    first, second, opposite = links.T
    ends = np.r_[first, first + 12], np.r_[second + 12 * opposite, second + 12 * (1 - opposite)]
    _, sides = sparse.csgraph.connected_components(sparse.coo_array((np.ones(len(ends[0])), ends), (24, 24)))
    front, back = sides[:12], sides[12:]
    assert np.array_equal(twisted[abs(labels) - 1], front == back)
    assert np.array_equal(abs(labels)[:, None] == abs(labels), (front[:, None] == front) | (front[:, None] == back))
    assert np.array_equal((labels[:, None] == labels)[front != back], (front[:, None] == front)[front != back])


def test_a_stored_point_keeps_its_place_in_the_largest_chunk_and_its_values(tmp_path):
    spacing, last = (3.0, 0.5, 0.25), np.subtract(CHUNK, 1)
    store, values = PointStore(Folder.at(tmp_path), CHUNK, CHUNK, spacing), np.zeros((fields.ROWS, 1), np.float32)
    values[:3, 0], values[fields.OFFSET], values[fields.HEIGHT] = (-6 / 7, 2 / 7, -3 / 7), -0.2503, 1234.5
    point = Sparse(*last[1:, None].astype(np.int32), values)
    store.write(whole(CHUNK), whole(CHUNK[1:]), [point.without(np.array([z < last[0]])) for z in range(CHUNK[0])])
    store.save_lengths((0, 0, 0), np.array([0.559], np.float32))
    save_array(store.folder, "ids/0/0/0", np.array([9], np.int32))
    (read,) = store.read_surfaces(whole(CHUNK), np.array([9]), np.ones(1)).tolist()
    assert read[:4] == (*last, 9)
    assert read[4:8] == pytest.approx((-6 / 7, 2 / 7, -3 / 7, -0.2503), abs=3e-4)
    assert read[8:] == pytest.approx((1234.5, 0.559), rel=4e-3)


def test_a_steep_surface_is_linked_by_its_predicted_displacement():
    assert count_surfaces(*(ring(z, 5 + 6 * z, lean=6) for z in range(4))) == 1
    assert count_surfaces(*(ring(z, 5 + 6 * z) for z in range(4))) == 4


def test_walls_of_opposite_polarity_stay_apart_unless_they_are_lines():
    walls = ring(0, 12), ring(1, 12), ring(2, 12, sign=-1), ring(3, 12, sign=-1)
    assert count_surfaces(*walls) == 2
    assert count_surfaces(*walls, signed=False) == 1


def test_an_id_survives_one_slice_without_contours_but_not_two():
    assert count_surfaces(ring(0, 12), ring(2, 12)) == 1
    assert count_surfaces(ring(0, 12), ring(3, 12)) == 2


def test_every_contour_pixel_has_an_id_and_ids_follow_raster_order(mixed_result):
    surface, table = mixed_result.surface.values, streamtrack.surface_table(mixed_result)
    assert np.array_equal(surface > 0, mixed_result.contour.values > 0)
    assert np.array_equal(pd.unique(surface[surface > 0]), table.id)
    assert np.array_equal(np.bincount(surface.ravel())[1:], table.voxels)
    assert [box[0].start for box in ndimage.find_objects(surface)] == list(table.first_slice)
    assert len(large(mixed_result)) == 4


def test_the_two_faces_of_a_thin_shell_are_two_closed_surfaces(drawn, tracked):
    shell = drawn(lambda z, y, x: abs(np.sqrt(z**2 + y**2 + x**2) - 14) < 1.75, (42, 42, 42), noise=0.05)
    assert list(large(tracked(shell, sigma=1)).closed) == [True, True]


@pytest.mark.parametrize(("seed", "drift"), [(0, 0.2), (1, 0.2), (2, 0.35), (3, 0.1), (4, -0.3)])
def test_the_stem_of_a_drifting_junction_keeps_its_own_id(tracked, seed, drift):
    z, y, x = np.ogrid[:24, :64, :64]
    across = x - drift * z - 30
    image = ndimage.gaussian_filter(np.where(y < 32, 50.0, np.where(across < 0, 120, 190)), 1)
    ids = tracked(np.random.default_rng(seed).normal(image, 3)).surface.values
    bar = set(ids[(abs(y - 31.5) < 2) & (across > 6)]) - {0}
    stem = set(ids[(y > 38) & (abs(across) < 2)]) - {0}
    assert len(bar) == len(stem) == 1 and bar != stem


def test_a_blank_slice_in_the_stack_does_not_cut_a_ball(drawn, tracked):
    image = drawn(lambda z, y, x: z**2 + y**2 + x**2 < 15**2, (44, 44, 44), noise=0.1)
    image[17] = 0
    (ball,) = large(tracked(image, sigma=1.2), voxels=200).itertuples()
    assert ball.closed
    assert ball.volume == pytest.approx(4 / 3 * np.pi * 15**3, rel=0.05)


@settings(max_examples=5)
@given(
    block=st.tuples(st.integers(4, 20), st.integers(20, 60), st.integers(20, 60)),
    feature=st.sampled_from(["step", "bright-line"]),
    axis=st.sampled_from("zyx"),
)
def test_blocks_and_tiles_change_nothing(pores, tracked, block, feature, axis):
    image = pores((30, 60, 110))
    if feature != "step":
        image = ndimage.gaussian_gradient_magnitude(image.astype(np.float32), 1.5)
    options = {"sigma": 1.5, "feature": feature, "axis": axis}
    at_once = tracked(image, **options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(field, "TILE", (1, 30, 30))
        patch.setattr(field, "SUMMARISED_SECTIONS", 40)
        in_tiles = tracked(image, block=block, **options)
    assert at_once.surface.max() > 1
    assert np.array_equal(at_once.surface, in_tiles.surface)
    table = streamtrack.surface_table(at_once)
    pd.testing.assert_frame_equal(table, streamtrack.surface_table(in_tiles), rtol=1e-6)
    first, second = (open_objects(result) for result in (at_once, in_tiles))
    assert np.array_equal(
        *(
            objects.store.read_surfaces(whole(objects.shape), table.id.values, np.ones(len(table)))
            for objects in (first, second)
        )
    )


def test_a_cluster_gives_the_same_ids_and_mesh(cluster, tracked, mixed, mixed_result, tmp_path):
    result = tracked(mixed, sigma=1.2, block=(16, 44, 48), scheduler=cluster.scheduler_address)
    assert np.array_equal(result.surface, mixed_result.surface)
    streamtrack.export_result(result, tmp_path / "cluster.ply", scheduler=cluster.scheduler_address)
    streamtrack.export_result(mixed_result, tmp_path / "threads.ply")
    assert (tmp_path / "cluster.ply").read_bytes() == (tmp_path / "threads.ply").read_bytes()


def test_a_store_on_s3_gives_the_same_table(bucket, mixed, mixed_result):
    result = streamtrack.track(mixed, f"{bucket}/result.zarr", sigma=1.2, fields=["surface"])
    pd.testing.assert_frame_equal(streamtrack.surface_table(result), streamtrack.surface_table(mixed_result))


def test_lost_ids_are_named_and_repaired_by_running_again(mixed, mixed_result, tmp_path):
    store = tmp_path / "result.zarr"
    streamtrack.track(mixed, store, sigma=1.2, fields=["surface"])
    next(path for path in store.glob("**/ids/**/*") if path.is_file()).unlink()
    with pytest.raises(streamtrack.StreamtrackError, match=r"is missing.*run the job again"):
        streamtrack.fill_surfaces(store).compute()
    repaired = streamtrack.track(mixed, store, sigma=1.2, fields=["surface"])
    assert np.array_equal(streamtrack.fill_surfaces(repaired), streamtrack.fill_surfaces(mixed_result))


@pytest.mark.parametrize("depth", [1, 5])
def test_a_stack_without_contours_has_empty_tables(tracked, tmp_path, depth):
    result = tracked(np.zeros((depth, 20, 20), np.uint8))
    assert not result.surface.any()
    assert not streamtrack.fill_surfaces(result).any()
    for table in ("surfaces", "slices", "events", "contours", "points"):
        streamtrack.export_result(result, tmp_path / f"{table}.parquet", table=table)
        assert pd.read_parquet(tmp_path / f"{table}.parquet").id.empty
    with pytest.raises(streamtrack.InputError, match="no surface to mesh"):
        streamtrack.export_result(result, tmp_path / "mesh.ply")
