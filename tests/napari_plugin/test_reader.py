"""Results open as overlays that lie on their stack."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import basic_indices

import streamtrack


def test_a_cropped_result_lies_on_its_whole_stack(viewer, nuclei, scene):
    result = streamtrack.track(nuclei, "out.zarr", crop="4:30,10:,-60:", fields="surface")
    image, surfaces, contours = viewer.open("out.zarr", plugin="streamtrack")
    np.testing.assert_array_equal(image.data, scene.image)
    np.testing.assert_array_equal(surfaces.data, result.surface)
    np.testing.assert_allclose(image.scale, (0.6, 0.5, 0.5))
    np.testing.assert_allclose(image.world_to_data(contours.data_to_world((1, 2, 3))), (5, 12, 39))

    surfaces.visible = False
    contours.visible = True
    viewer.reset_view()
    red, green, blue, _ = np.moveaxis(viewer.screenshot(flash=False).astype(int), -1, 0)
    assert np.mean((red == green) & (green == blue) & (red > 100)) > 0.01, "the image is hidden"
    assert np.mean((red > 240) & (blue < 20)) > 0.002, "the contours are hidden"

    assert len(viewer.open("out.zarr", plugin="streamtrack")) == 2, "the stack was opened twice"


def test_a_result_opens_on_its_own_channel_and_time(viewer, scene):
    voxels = np.zeros((2, 2, *scene.image.shape), np.uint16)
    voxels[1, 1] = scene.image
    tifffile.imwrite("film.ome.tif", voxels, metadata={"axes": "TCZYX", "Channel": {"Name": ["GFP", "DAPI"]}})
    streamtrack.segment("film.ome.tif", "out.zarr", channel="DAPI", time=1, diameter=16)
    image, _ = viewer.open("out.zarr", plugin="streamtrack")
    np.testing.assert_array_equal(image.data, scene.image)


def test_a_large_result_has_its_pyramid_and_is_read_only_where_it_is_seen(viewer, scene):
    zarr.create_array("wide.zarr", data=np.tile(scene.image[:, :40], (1, 1, 12)), chunks=(8, 40, 256))
    result = streamtrack.track("wide.zarr", "out.zarr", sigma=1.5)
    chunks = sorted(Path("out.zarr/contour/c").iterdir())
    assert len(chunks) > 1
    pooled = result.contour.coarsen(x=2).max()
    shutil.rmtree(chunks[-1])  # reading a lost chunk would raise
    _, contours = viewer.open("out.zarr", plugin="streamtrack")
    assert contours.multiscale
    np.testing.assert_array_equal(contours.data[1][3], pooled[3])


def test_a_result_whose_stack_is_gone_opens_alone_and_an_unfinished_one_is_refused(viewer, nuclei):
    streamtrack.segment(nuclei, "out.zarr", diameter=8)
    Path(nuclei).unlink()
    assert [layer.name for layer in viewer.open("out.zarr", plugin="streamtrack")] == ["out regions"]
    Path("out.zarr/zarr.json").unlink()
    with pytest.raises(streamtrack.InputError, match="unfinished"):
        viewer.open("out.zarr", plugin="streamtrack")


@given(st.lists(basic_indices((7, 9, 11), allow_newaxis=True), max_size=5))
def test_the_slab_cache_reads_as_numpy_does(keys):
    pytest.importorskip("napari")
    import dask.array as da

    from streamtrack.napari_plugin.slabs import SlabCache

    values = np.arange(7 * 9 * 11).reshape(7, 9, 11)
    cache = SlabCache(da.from_array(values, (3, 4, 5)))
    for key in keys:
        np.testing.assert_array_equal(cache[key], values[key], strict=True)
