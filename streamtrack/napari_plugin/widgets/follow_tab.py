"""The tab that follows what is painted. It only ever reads the paint."""

from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from napari.layers import Labels, Layer
from qtpy.QtWidgets import QFormLayout, QLabel, QWidget

import streamtrack
from streamtrack.napari_plugin.calls import UNSAVED, Progress, command_line
from streamtrack.napari_plugin.layers import RESULT
from streamtrack.napari_plugin.paint import (
    BACKGROUND,
    ENDS,
    is_paint_of,
    largest_label,
    open_paint,
    painted_slices,
    path_of,
)
from streamtrack.napari_plugin.stack import Stack, viewed_axis, world_matrix
from streamtrack.napari_plugin.widgets.controls import FEATURES, CommandBox, LayerChoice, ask_for_file, choice_of, row
from streamtrack.napari_plugin.widgets.workspace import Workspace

FOLLOWED = "followed"
UNSAVED_PAINT = "PAINT.tif"
BRUSH_PIXELS = 5
#: Doubtful objects that a message names.
NAMED_OBJECTS = 5
HINT = "Click or scribble inside each object, and press Follow. Where it is wrong, paint there and follow again."


class FollowTab(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self.paints = LayerChoice(workspace.viewer, _is_paint)
        self.feature = choice_of(FEATURES)
        self.new_object = workspace.button("New object", self._new_object, "Paint with the next free label")
        self.background = workspace.button("Background", self._background, "Paint what belongs to no object")
        self.end = workspace.button(
            "Ends here", self._toggle_end, "The chosen label is not on this slice, nor beyond it"
        )
        self.afresh = workspace.button(
            "Start afresh", self._start_afresh, "Take a blank layer. The old paint stays on disk"
        )
        self.follow = workspace.button("Follow", self._follow)
        self.save = workspace.button("Save the result…", self._save)
        self.command = CommandBox()
        hint = QLabel(HINT)
        hint.setWordWrap(True)
        form = QFormLayout(self)
        form.addRow(hint)
        form.addRow("Paint", row(self.paints, self.afresh))
        form.addRow(row(self.new_object, self.background, self.end))
        form.addRow("Edges", self.feature)
        form.addRow(row(self.follow, self.save))
        form.addRow(self.command)

    def _paint(self, stack: Stack) -> Labels:
        """The chosen layer if it lies on this stack, or else the stack's own paint as it was last left."""
        layer = self.paints.layer
        if layer is None or (path_of(layer.data) and not is_paint_of(layer.data, stack)):
            return self._paint_layer(stack, afresh=False)
        if layer.data.shape != stack.shape or not np.allclose(world_matrix(layer), stack.to_world):
            raise streamtrack.InputError(
                f"{layer.name} does not lie on {stack.name}; choose other paint, or start afresh"
            )
        return layer

    def _paint_layer(self, stack: Stack, afresh: bool) -> Labels:
        paint = open_paint(stack, afresh)
        viewer = self._workspace.viewer
        layer = next((each for each in viewer.layers if path_of(each.data) == path_of(paint)), None)
        if layer is None:
            layer = viewer.add_labels(paint, name=f"{stack.name} paint", opacity=0.9, **stack.placement())
            layer.brush_size = BRUSH_PIXELS
            layer.metadata[ENDS] = paint.attrs.get(ENDS, {})
        self.paints.choose(layer)
        return layer

    def _take_brush(self, layer: Labels, label: int) -> None:
        layer.selected_label = label
        self._workspace.viewer.layers.selection.active = layer
        layer.mode = "paint"
        path = path_of(layer.data)
        self._workspace.runner.say(
            f"Each stroke is saved in {path}" if path else f"Save {layer.name} to keep its paint."
        )

    def _new_object(self) -> None:
        layer = self._paint(self._workspace.stack())
        self._take_brush(layer, largest_label(layer.data) + 1)

    def _background(self) -> None:
        layer = self._paint(self._workspace.stack())
        if np.iinfo(layer.data.dtype).max < BACKGROUND:
            raise streamtrack.InputError(f"{layer.name} cannot hold the label {BACKGROUND}; convert it to uint16")
        self._take_brush(layer, BACKGROUND)

    def _start_afresh(self) -> None:
        earlier = self.paints.layer
        self._take_brush(self._paint_layer(self._workspace.stack(), afresh=True), 1)
        if earlier is not None:
            earlier.visible = False

    def _toggle_end(self) -> None:
        viewer = self._workspace.viewer
        layer = self._paint(self._workspace.stack())
        label = layer.selected_label
        if label in (0, BACKGROUND):
            raise streamtrack.InputError("no object is chosen; choose its label in the paint layer first")
        axis = viewed_axis(viewer)
        index = round(layer.world_to_data(viewer.dims.point)["zyx".index(axis)])
        ends = layer.metadata.setdefault(ENDS, {}).setdefault(axis, [])
        if [label, index] in ends:
            ends.remove([label, index])
            self._workspace.runner.say(f"Object {label} may pass slice {index} again.")
        else:
            ends.append([label, index])
            self._workspace.runner.say(f"Object {label} stops before slice {index}. Press again to take that back.")
        if path_of(layer.data):
            layer.data.attrs[ENDS] = layer.metadata[ENDS]

    def _follow(self, output: str | None = None) -> None:
        stack = self._workspace.stack()
        layer = self._paint(stack)
        axis = viewed_axis(self._workspace.viewer)
        ends = [tuple(end) for end in layer.metadata.get(ENDS, {}).get(axis, [])]
        settings = {"feature": self.feature.currentData(), "axis": axis, "ends": ends}
        keywords = stack.options | {name: value for name, value in settings.items() if value not in ("step", "z", [])}
        if output is not None:
            keywords["overwrite"] = True  # the dialog has asked
            self._workspace.remove(output)
        work = partial(_followed, stack, layer.data, output, keywords)
        self._workspace.runner.start(work, partial(self._show, stack, layer, output))

    def _save(self) -> None:
        suggestion = self._workspace.suggested_output(f"{FOLLOWED}.zarr")
        if output := ask_for_file(self, "Save the result as", suggestion, "Result (*.zarr)"):
            self._follow(output)

    def _show(self, stack: Stack, paint: Labels, output: str | None, done: tuple[xr.Dataset, dict[str, Any]]) -> str:
        result, keywords = done
        layers = self._workspace.viewer.layers
        if output:
            self._workspace.remove(FOLLOWED)
        self._workspace.show_result(result, output or FOLLOWED, stack.placement(), store=output)
        if paint in layers:  # back on top and in hand, for the next correction
            layers.move(layers.index(paint), len(layers))
            layers.selection.active = paint
        paths = [
            stack.path or UNSAVED,
            str(path_of(paint.data) or UNSAVED_PAINT),
            output or self._workspace.suggested_output(f"{FOLLOWED}.zarr"),
        ]
        self.command.setPlainText(command_line("follow", paths, keywords))
        return _summary(result.attrs["streamtrack"]["regions"]) + (f"\nSaved as {output}" if output else "")


def _is_paint(layer: Layer) -> bool:
    return isinstance(layer, Labels) and layer.ndim == 3 and not layer.multiscale and RESULT not in layer.metadata


def _followed(
    stack: Stack, paint: Any, output: str | None, keywords: dict[str, Any], progress: Progress
) -> tuple[xr.Dataset, dict[str, Any]]:
    """The result, and all the keywords that it was made with."""
    seed = painted_slices(paint, keywords.get("axis", "z"))
    if not seed:
        raise streamtrack.InputError("nothing is painted; press New object, and click inside one")
    if any((image == BACKGROUND).any() for image in seed.values()):
        keywords = keywords | {"background": BACKGROUND}
    return streamtrack.follow(stack.source, seed, output, progress=progress, **keywords), keywords


def _summary(regions: list[dict[str, Any]]) -> str:
    lines = [f"Objects followed: {len(regions):,}."]
    for region in [region for region in regions if region.get("doubtful")][:NAMED_OBJECTS]:
        advice = "" if region["paint_next"] is None else f": paint slice {region['paint_next']} next"
        lines.append(f"Object {region['value']} is doubtful{advice}.")
    return "\n".join(lines)
