"""Stacks and results as napari layers."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from napari.layers import Labels
from napari.utils.colormaps import DirectLabelColormap

import streamtrack
from streamtrack.napari_plugin.slabs import SlabCache

#: A layer's data, keywords and type, as napari takes them from a reader.
LayerData = tuple[Any, dict[str, Any], str]

#: In an image layer's metadata: its file and the keywords that read it, as {"path": ..., "options": {...}}.
SOURCE = "streamtrack source"
#: In an overlay's metadata: the Dataset that it shows, and which variable of it.
RESULT = "streamtrack result"
VARIABLE = "streamtrack variable"

#: The variables that are shown, from the bottom up, and their layers' names.
OVERLAYS = {"phase": "phases", "region": "regions", "surface": "surfaces", "contour": "contours"}
CONTOUR_COLOUR = "#ffc400"
CHANNEL_COLOURS = ("green", "magenta", "cyan", "yellow", "red", "blue")
FILL_OPACITY = 0.45
#: The percentiles of the middle slice that are shown as black and as white.
CONTRAST_PERCENTILES = (0.1, 99.9)


def pyramid_of(path: str, **options: Any) -> list[xr.DataArray]:
    """The levels of a file, finest first. Most files have one."""
    levels = [streamtrack.open_stack(path, **options)]
    if options.get("level") is not None:
        return levels
    coarser = {name: value for name, value in options.items() if name in ("dataset", "dims")}
    for level in itertools.count(1):
        try:
            levels.append(streamtrack.open_stack(path, level=level, **coarser))
        except streamtrack.InputError:
            break
    return levels


def image_layer(
    path: str, name: str, levels: Sequence[xr.DataArray], options: dict[str, Any], **keywords: Any
) -> LayerData:
    """One channel of a file, given as its levels over (z, y, x) or (time, z, y, x)."""
    finest = levels[0]
    before = finest.ndim - 3
    coarsest = levels[-1][(0,) * before]
    keywords |= {
        "name": name,
        "scale": [1] * before + list(finest.attrs["spacing"]),
        "translate": [0] * before + [float(finest[axis][0]) for axis in "zyx"],
        "contrast_limits": _contrast_limits(coarsest[len(coarsest) // 2].to_numpy()),
        "metadata": {SOURCE: {"path": path, "options": options}},
    }
    return _layer([level.data for level in levels], keywords, "image")


def channel_layers(path: str, name: str) -> list[LayerData]:
    """Every channel of a file, each with all its time points."""
    levels = [level if level.sizes["time"] > 1 else level.isel(time=0) for level in pyramid_of(path)]
    channels = levels[0]["channel"].to_numpy().tolist()
    layers = []
    for index, channel in enumerate(channels):
        chosen = [level.isel(channel=index) for level in levels]
        if len(channels) == 1:
            return [image_layer(path, name, chosen, {})]
        look = {"colormap": CHANNEL_COLOURS[index % len(CHANNEL_COLOURS)], "blending": "additive"}
        layers.append(image_layer(path, f"{name} {channel}", chosen, {"channel": index}, **look))
    return layers


def overlay_layers(
    result: xr.Dataset, name: str, placement: dict[str, Any], store: str | None = None
) -> list[LayerData]:
    """A labels layer for each variable of a result that marks voxels. Its pyramid is read from `store`."""
    variables = [variable for variable in OVERLAYS if variable in result]
    pooled = "region" if "region" in result else "contour"
    coarser = [level.data[0, 0] for level in pyramid_of(store)[1:]] if store else []
    # One layer tells the story, and the others wait in the list. Only `pooled` is quick at any size.
    shown = pooled if coarser else variables[0]
    layers = []
    for variable in variables:
        keywords = {
            "name": f"{name} {OVERLAYS[variable]}",
            "visible": variable == shown,
            "opacity": FILL_OPACITY if variable in ("phase", "region") else 1.0,
            "metadata": {RESULT: result, VARIABLE: variable},
        }
        if variable == "contour":
            keywords["colormap"] = DirectLabelColormap(color_dict={0: "transparent", None: CONTOUR_COLOUR})
        levels = [result[variable].data, *(coarser if variable == pooled else ())]
        layers.append(_layer(levels, keywords | placement, "labels"))
    return layers


def refill(layer: Labels, data: Any, keywords: dict[str, Any]) -> None:
    """Give an overlay another result, as `overlay_layers` describes it. It keeps the look that the user chose."""
    layer.data = data
    layer.metadata = keywords["metadata"]
    layer.scale = keywords.get("scale", np.ones(3))
    layer.translate = keywords.get("translate", np.zeros(3))
    layer.affine = keywords.get("affine", np.eye(4))
    layer.visible = keywords["visible"]


def _layer(levels: Sequence[Any], keywords: dict[str, Any], kind: str) -> LayerData:
    # None can be written to, as paint on a result would be lost with it.
    arrays = [*map(SlabCache, levels)]
    multiscale = len(arrays) > 1
    return (arrays if multiscale else arrays[0]), keywords | {"multiscale": multiscale, "cache": False}, kind


def _contrast_limits(image: np.ndarray) -> list[float]:
    values = image[np.isfinite(image)]
    low, high = np.percentile(values, CONTRAST_PERCENTILES) if values.size else (0, 1)
    return [float(low), float(high if high > low else low + 1)]
