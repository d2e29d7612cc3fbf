"""Small controls that the tabs share."""

from collections.abc import Callable
from typing import Any

from napari.components import ViewerModel
from napari.layers import Layer
from qtpy.QtWidgets import QComboBox, QDoubleSpinBox, QFileDialog, QHBoxLayout, QPlainTextEdit, QSizePolicy, QWidget

FEATURES = {"steps in brightness": "step", "bright walls": "bright-line", "dark walls": "dark-line"}


class LayerChoice(QComboBox):
    """A choice among the viewer's layers that `suits` accepts."""

    def __init__(self, viewer: ViewerModel, suits: Callable[[Layer], bool]) -> None:
        super().__init__()
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self._viewer = viewer
        self._suits = suits
        self._layers: list[Layer] = []
        viewer.layers.events.inserted.connect(self._on_inserted)
        viewer.layers.events.removed.connect(self._on_removed)
        for layer in viewer.layers:
            self._offer(layer)

    @property
    def layer(self) -> Layer | None:
        return self._layers[self.currentIndex()] if self.count() else None

    def choose(self, layer: Layer) -> None:
        self.setCurrentIndex(self._layers.index(layer))

    def _offer(self, layer: Layer) -> None:
        if self._suits(layer):
            self._layers.append(layer)
            self.addItem(layer.name)
            layer.events.name.connect(self._on_renamed)

    def _on_inserted(self, event: Any) -> None:
        self._offer(event.value)

    def _on_removed(self, event: Any) -> None:
        if event.value in self._layers:
            index = self._layers.index(event.value)
            del self._layers[index]
            self.removeItem(index)

    def _on_renamed(self) -> None:
        for index, layer in enumerate(self._layers):
            self.setItemText(index, layer.name)


class Length(QDoubleSpinBox):
    """A length in any unit, from ångströms to metres. At 0 it shows `unset`."""

    def __init__(self, unset: str = "") -> None:
        super().__init__()
        self.setDecimals(12)
        self.setRange(0, 1e9)
        self.setButtonSymbols(QDoubleSpinBox.ButtonSymbols.NoButtons)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.setStepType(QDoubleSpinBox.StepType.AdaptiveDecimalStepType)
        self.setSpecialValueText(unset)

    def textFromValue(self, value: float) -> str:
        return self.locale().toString(value, "g", 6).replace(self.locale().groupSeparator(), "")


class CommandBox(QPlainTextEdit):
    """Shows a command line, for copying."""

    def __init__(self) -> None:
        super().__init__()
        self.setReadOnly(True)
        self.setMaximumHeight(90)
        self.setToolTip("This command does the same in a terminal or on a cluster.")


def choice_of(values: dict[str, Any]) -> QComboBox:
    """A list that shows the keys. Its `currentData()` is the chosen value."""
    box = QComboBox()
    for text, value in values.items():
        box.addItem(text, value)
    return box


def row(*widgets: QWidget) -> QWidget:
    holder = QWidget()
    holder.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
    layout = QHBoxLayout(holder)
    layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        layout.addWidget(widget)
    return holder


def ask_for_file(parent: QWidget, title: str, suggestion: str, kinds: str) -> str:
    """The path that the user chooses to save to, or "". The dialog asks before it names a file that exists."""
    return QFileDialog.getSaveFileName(parent, title, suggestion, kinds)[0]
