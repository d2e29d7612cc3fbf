"""What the tabs share: the viewer, the chosen stack with its voxel size, and the runner."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import xarray as xr
from napari.components import ViewerModel
from napari.layers import Image, Layer
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QFormLayout, QLabel, QPushButton, QWidget

import streamtrack
from streamtrack.napari_plugin.layers import RESULT, VARIABLE, overlay_layers, refill
from streamtrack.napari_plugin.reader import short_name
from streamtrack.napari_plugin.stack import Stack
from streamtrack.napari_plugin.widgets.controls import LayerChoice, Length, row
from streamtrack.napari_plugin.widgets.runner import Runner

#: In an overlay's metadata: what it was made for. The next result of that role takes its place.
ROLE = "streamtrack role"
UNIT_SYMBOLS = {"angstrom": "Å", "nanometer": "nm", "micrometer": "µm", "millimeter": "mm"}


class Workspace(QWidget):
    """The top of the dock, where the stack is chosen."""

    #: Another stack, time point or voxel size was chosen.
    changed = Signal()
    #: A result was put into the viewer, as these layers.
    shown = Signal(list)

    def __init__(self, viewer: ViewerModel, runner: Runner) -> None:
        super().__init__()
        self.viewer = viewer
        self.runner = runner
        self._stack: Stack | None = None
        self._sliders: tuple[int, ...] = ()
        self.images = LayerChoice(viewer, lambda layer: isinstance(layer, Image) and layer.ndim >= 3 and not layer.rgb)
        self.spacing = [Length() for _ in "zyx"]
        self.voxel_label = QLabel("Voxel z, y, x")
        form = QFormLayout(self)
        form.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        form.setContentsMargins(0, 0, 0, 0)
        form.addRow("Stack", self.images)
        form.addRow(self.voxel_label, row(*self.spacing))
        self.images.currentIndexChanged.connect(self._on_chosen)
        for field in self.spacing:
            field.valueChanged.connect(self.changed)
        viewer.dims.events.current_step.connect(self._on_step)
        self._on_chosen()

    @property
    def has_stack(self) -> bool:
        return self._stack is not None

    @property
    def layer(self) -> Image:
        if self.images.layer is None:
            raise streamtrack.InputError("there is no stack; open a 3D image first")
        return self.images.layer

    def stack(self, afresh: bool = True) -> Stack:
        """The chosen stack. Jobs take it `afresh`, as the user may have changed the layer."""
        if afresh or self._stack is None:
            self._stack = Stack.of(self.layer, self.viewer)
        return self._stack.with_spacing(tuple(field.value() for field in self.spacing))

    def suggested_output(self, ending: str) -> str:
        """A path beside the stack's file, or else in the current folder."""
        path = self.stack(afresh=False).path
        is_local = path is not None and "://" not in path
        folder = Path(path).absolute().parent if path and is_local else Path.cwd()
        return str(folder / f"{short_name(path) if path else 'stack'}-{ending}")

    def button(self, text: str, action: Callable[[], object], tip: str = "") -> QPushButton:
        """A button that waits while a job runs, and shows its errors as messages."""
        button = QPushButton(text)
        button.setToolTip(tip)
        button.clicked.connect(lambda: self.runner.attempt(action))
        self.runner.busy_changed.connect(button.setDisabled)
        return button

    def show_result(
        self, result: xr.Dataset, role: str, placement: dict[str, Any], store: str | None = None
    ) -> list[Layer]:
        """Show a result's overlays in place of the last ones of this role. They cannot be painted on."""
        if store is not None:
            self.remove(role)
        # napari takes a third of a second to remove a layer and add one, so those of results in memory are used again.
        earlier = {layer.metadata[VARIABLE]: layer for layer in self._overlays(role)}
        layers = []
        for data, keywords, _ in overlay_layers(result, role if store is None else short_name(store), placement, store):
            keywords["metadata"][ROLE] = role
            if (layer := earlier.pop(keywords["metadata"][VARIABLE], None)) is None:
                layer = self.viewer.add_labels(data, **keywords)
            else:
                refill(layer, data, keywords)
            layer.editable = False
            layers.append(layer)
        for layer in earlier.values():
            self.viewer.layers.remove(layer)
        self.shown.emit(layers)
        return layers

    def remove(self, role: str) -> None:
        for layer in self._overlays(role):
            self.viewer.layers.remove(layer)

    def _overlays(self, role: str) -> list[Layer]:
        """Those of a role, or of the store at that path."""
        overlays = [layer for layer in self.viewer.layers if RESULT in layer.metadata]
        return [layer for layer in overlays if role in (layer.metadata.get(ROLE), layer.source.path)]

    def _on_chosen(self) -> None:
        self._stack = None
        if self.images.layer is not None:
            self.images.layer.events.scale.connect(self._on_rescaled)
            self.runner.attempt(self._read_spacing)
        self.changed.emit()

    def _on_rescaled(self, event: Any) -> None:
        if event.source is self.images.layer:
            self._on_chosen()

    def _read_spacing(self) -> None:
        stack = Stack.of(self.layer, self.viewer)
        self._stack = stack
        unit = f" ({UNIT_SYMBOLS.get(stack.unit, stack.unit)})" if stack.unit else ""
        self.voxel_label.setText(f"Voxel z, y, x{unit}")
        for field, step in zip(self.spacing, stack.spacing, strict=True):
            field.setValue(step)

    def _on_step(self) -> None:
        sliders = self.viewer.dims.current_step[:-3]
        if sliders != self._sliders and self.has_stack:
            self._sliders = sliders
            self.runner.attempt(self.stack)
            self.changed.emit()
