"""Opens a stack with its spacing, or a result as overlays on the stack that it was made from."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import napari
import xarray as xr
from napari.utils.notifications import show_warning

import streamtrack
from streamtrack.napari_plugin.layers import (
    SOURCE,
    LayerData,
    channel_layers,
    image_layer,
    overlay_layers,
    pyramid_of,
)

#: The folder that marks a store as a result, even an unfinished one.
RECORDS = "_streamtrack"


def reader_for(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    """napari's hook. Several files that are opened as one stack are left to other readers."""
    return None if isinstance(path, list) else read


def read(path: str) -> list[LayerData]:
    name = short_name(path)
    try:
        result = streamtrack.open_result(path)
    except streamtrack.InputError:
        if Path(path, RECORDS).is_dir():
            raise
        return channel_layers(path, name)
    geometry = result.attrs["streamtrack"]["geometry"]
    overlays = overlay_layers(result, name, {"scale": geometry["spacing"], "translate": geometry["origin"]}, path)
    try:
        image = _input_layer(result)
    except streamtrack.StreamtrackError as error:
        show_warning(f"{name} is shown without its stack: {error}")
        return overlays
    return overlays if _is_open(image) else [image, *overlays]


def short_name(path: str) -> str:
    """A file's name without its folder, its extensions or a URL's query."""
    return Path(path.partition("?")[0]).name.partition(".")[0]


def _input_layer(result: xr.Dataset) -> LayerData:
    """The channel and time point that a result was made from, uncropped."""
    made = result.attrs["streamtrack"]
    path = made["input"]["name"]
    selection = made["input"]["selection"]
    if path == "array":
        raise streamtrack.InputError("it was made from an array, which it does not keep")
    opening = {name: selection[name] for name in ("dataset", "level", "dims") if selection.get(name) is not None}
    chosen = {name: selection[name] for name in ("time", "channel") if selection.get(name) is not None}
    geometry = made["geometry"]
    if not geometry["assumed"]:
        opening |= {"spacing": tuple(geometry["spacing"]), "unit": geometry["unit"]}
    levels = [_volume(level, **chosen) for level in pyramid_of(path, **opening)]
    cropped = levels[0][tuple(slice(*part) for part in selection.get("crop") or ())]
    if list(cropped.shape) != made["input"]["shape"]:
        raise streamtrack.InputError(f"{path} has changed its shape since")
    return image_layer(path, short_name(path), levels, opening | chosen)


def _volume(stack: xr.DataArray, time: int | str = 0, channel: int | str = 0) -> xr.DataArray:
    stack = stack.isel(time=int(time))
    return stack.isel(channel=int(channel)) if str(channel).isdecimal() else stack.sel(channel=channel)


def _is_open(image: LayerData) -> bool:
    """Whether the viewer already shows this volume, in this place."""

    def identity(source: dict[str, Any], scale: Any, translate: Any) -> tuple[Any, ...]:
        choices = [str(source["options"].get(name, 0)) for name in ("time", "channel", "dataset")]
        return source["path"], choices, list(scale), list(translate)

    viewer = napari.current_viewer()
    keywords = image[1]
    wanted = identity(keywords["metadata"][SOURCE], keywords["scale"], keywords["translate"])
    return viewer is not None and any(
        SOURCE in layer.metadata and identity(layer.metadata[SOURCE], layer.scale, layer.translate) == wanted
        for layer in viewer.layers
    )
