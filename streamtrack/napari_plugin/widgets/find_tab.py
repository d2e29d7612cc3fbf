"""The tab that runs `track` or `segment`: on what is in view, and then on the whole stack."""

from functools import partial
from typing import Any

import xarray as xr
from qtpy.QtWidgets import QCheckBox, QFormLayout, QLineEdit, QSpinBox, QWidget

import streamtrack
from streamtrack.napari_plugin.calls import Call, Previews
from streamtrack.napari_plugin.stack import Box, Stack, preview_box, viewed_axis
from streamtrack.napari_plugin.widgets.controls import FEATURES, CommandBox, Length, ask_for_file, choice_of, row
from streamtrack.napari_plugin.widgets.workspace import Workspace

TARGETS = {
    "objects, such as nuclei": "objects",
    "cells between walls": "cells",
    "materials or tissues": "phases",
    "contours of every surface": "contours",
}
PREVIEW = "preview"


class FindTab(QWidget):
    def __init__(self, workspace: Workspace) -> None:
        super().__init__()
        self._workspace = workspace
        self._previews = Previews()
        self.target = choice_of(TARGETS)
        self.diameter = Length("not given")
        self.diameter.setToolTip("The width of a typical object, in the voxel size's unit. A third off still works.")
        self.dark = QCheckBox("darker than their background")
        self.walls = choice_of({text: feature for text, feature in FEATURES.items() if feature != "step"})
        self.phases = QSpinBox()
        self.phases.setRange(1, 16)
        self.phases.setSpecialValueText("automatic")
        self.feature = choice_of(FEATURES)
        self.sigma = Length("automatic")
        self.sigma.setToolTip(
            "The scale of smoothing, in the voxel size's unit. Larger gives fewer, smoother contours."
        )
        self.texture = QCheckBox("keep its faint edges too")
        self.output = QLineEdit()
        self.overwrite = QCheckBox("replace a result that is there")
        self.command = CommandBox()
        self.preview = workspace.button("Preview", self._preview, "Run on what is in view, and the slices around it")
        self.run = workspace.button("Run on the whole stack", self._run)
        #: Each setting's label, and the targets that it is shown for.
        self._settings = {
            self.diameter: ("Diameter", ("objects", "cells")),
            self.dark: ("Objects", ("objects",)),
            self.walls: ("Stain", ("cells",)),
            self.phases: ("How many", ("phases",)),
            self.feature: ("Edges", ("contours",)),
            self.sigma: ("Sigma", ("contours",)),
            self.texture: ("Texture", ("contours",)),
        }
        self._lay_out()
        for choice in (self.target, self.walls, self.feature):
            choice.currentIndexChanged.connect(self._refresh)
        for number in (self.diameter, self.phases, self.sigma):
            number.valueChanged.connect(self._refresh)
        for tick in (self.dark, self.texture, self.overwrite):
            tick.toggled.connect(self._refresh)
        self.output.textChanged.connect(self._refresh)
        workspace.changed.connect(self._refresh)
        workspace.viewer.dims.events.order.connect(self._refresh)
        self._refresh()

    def _lay_out(self) -> None:
        self._form = QFormLayout(self)
        self._form.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
        self._form.addRow("Find", self.target)
        for widget, (label, _) in self._settings.items():
            self._form.addRow(label, widget)
        self._form.addRow(self.preview)
        self._form.addRow("Save as", row(self.output, self._workspace.button("…", self._browse)))
        self._form.addRow("", self.overwrite)
        self._form.addRow(self.run)
        self._form.addRow(self.command)

    def _call(self, stack: Stack) -> Call:
        """What the form asks for. Settings that are left to streamtrack are left out."""
        target = self.target.currentData()
        diameter = self.diameter.value() or None
        choices: dict[str, dict[str, Any]] = {
            "objects": {"diameter": diameter, "dark": self.dark.isChecked() or None},
            "cells": {"feature": self.walls.currentData(), "diameter": diameter},
            "phases": {"phases": self.phases.value() if self.phases.value() > 1 else None},
            "contours": {
                "feature": self.feature.currentData(),
                "sigma": self.sigma.value() or None,
                "contrast": 0 if self.texture.isChecked() else None,
                "axis": viewed_axis(self._workspace.viewer),
            },
        }
        settings = {name: value for name, value in choices[target].items() if value not in (None, "step", "z")}
        return Call("track" if target == "contours" else "segment", stack, settings)

    @property
    def _lacks_diameter(self) -> bool:
        return self.target.currentData() == "objects" and not self.diameter.value()

    def _checked_call(self) -> Call:
        stack = self._workspace.stack()
        if self._lacks_diameter:
            raise streamtrack.InputError("give the diameter of a typical object, in the voxel size's unit")
        return self._call(stack)

    @property
    def _output(self) -> str:
        return self.output.text().strip() or self.output.placeholderText()

    def _refresh(self, *_: object) -> None:
        target = self.target.currentData()
        for widget, (_label, targets) in self._settings.items():
            widget.setVisible(target in targets)
            self._form.labelForField(widget).setVisible(target in targets)
        self.command.clear()
        if not self._workspace.has_stack:
            return
        self.output.setPlaceholderText(self._workspace.suggested_output(f"{target}.zarr"))
        if not self._lacks_diameter:
            call = self._call(self._workspace.stack(afresh=False))
            self.command.setPlainText(call.command(self._output, self.overwrite.isChecked()))

    def _browse(self) -> None:
        self.output.setText(ask_for_file(self, "Save the result as", self._output, "Result (*.zarr)") or self._output)

    def _preview(self) -> None:
        call = self._checked_call()
        box = preview_box(self._workspace.layer, self._workspace.viewer)
        self._workspace.runner.start(
            partial(self._previews.run, call, box), partial(self._show_preview, call.stack, box)
        )

    def _show_preview(self, stack: Stack, box: Box, result: xr.Dataset) -> str:
        self._workspace.show_result(result, PREVIEW, stack.placement(tuple(part.start for part in box)))
        place = ", ".join(f"{axis} {part.start} to {part.stop - 1}" for axis, part in zip("zyx", box, strict=True))
        return f"{_summary(result)} In {place}."

    def _run(self) -> None:
        call = self._checked_call()
        output = self._output
        overwrite = self.overwrite.isChecked()
        if overwrite:
            self._workspace.remove(output)  # its layers would read a store that is being rewritten
        self._workspace.runner.start(partial(call.run, output, overwrite), partial(self._show_run, call.stack, output))

    def _show_run(self, stack: Stack, output: str, result: xr.Dataset) -> str:
        self._workspace.remove(PREVIEW)
        self._workspace.show_result(result, output, stack.placement(), store=output)
        return f"{_summary(result)} Saved as {output}"


def _summary(result: xr.Dataset) -> str:
    made = result.attrs["streamtrack"]
    if made["kind"] == "track":
        return f"Contours at a sigma of {made['calibration']['sigma'][-1]:.3g}."
    found = made["segmentation"]
    if found["target"] == "phases":
        return f"Shares of the volume, darkest first: {', '.join(f'{share:.1%}' for share in found['shares'])}."
    return f"{found['target'].capitalize()} found: {found['count']:,}."
