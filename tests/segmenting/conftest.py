import pytest
from segment_scenes import balls, materials, walls

from streamtrack.segmenting import tiles


@pytest.fixture(scope="session")
def scenes():
    """One of each kind. The objects and cells are large enough to be found on a binned grid."""
    return {
        "objects": balls(shape=(45, 101, 110), diameter=20),
        "cells": walls(shape=(41, 91, 100), diameter=38),
        "phases": materials(shape=(33, 70, 81), levels=(0, 1, 2), scale=5, noise=0.15, shading=0.3),
    }


@pytest.fixture(params=["objects", "cells", "phases"])
def scene(request, scenes):
    return scenes[request.param]


@pytest.fixture
def small_tiles(monkeypatch):
    """Call it to cut volumes into 2 x 3 x 3 tiles from then on."""

    def cut(shape, _margin):
        return -(-shape[0] // (2 * tiles.CHUNK_DEPTH)) * tiles.CHUNK_DEPTH, -(-shape[1] // 3), -(-shape[2] // 3)

    return lambda: monkeypatch.setattr("streamtrack.segmenting.segmentation.tile_shape", cut)
