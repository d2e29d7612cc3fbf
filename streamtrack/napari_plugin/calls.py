"""What the widgets ask of streamtrack, as plain values that can be run, previewed or written as a command."""

import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import xarray as xr

import streamtrack
from streamtrack.napari_plugin.stack import Box, Stack

Progress = Callable[[str, int, int], None]

#: Stands in a command for a stack that is not in a file.
UNSAVED = "STACK.tif"


@dataclass(frozen=True)
class Call:
    """A call of `track` or `segment` on a stack. `settings` are its keywords, apart from those that read the stack."""

    verb: Literal["track", "segment"]
    stack: Stack
    settings: dict[str, Any]

    @property
    def keywords(self) -> dict[str, Any]:
        return self.stack.options | self.settings

    def run(self, output: str, overwrite: bool, progress: Progress) -> xr.Dataset:
        function = getattr(streamtrack, self.verb)
        return function(self.stack.source, output, overwrite=overwrite, progress=progress, **self.keywords)

    def command(self, output: str, overwrite: bool) -> str:
        return command_line(self.verb, [self.stack.path or UNSAVED, output], self.keywords | {"overwrite": overwrite})


class Previews:
    """Runs calls on a part of their stack. They get the whole stack's calibration, as they do in a full run."""

    def __init__(self) -> None:
        self._calibrations: dict[str, streamtrack.Calibration] = {}

    def run(self, call: Call, box: Box, progress: Progress) -> xr.Dataset:
        """The result for a box of the stack, in memory."""
        keywords: dict[str, Any] = call.keywords | {"crop": box, "progress": progress}
        if call.verb == "segment":
            return streamtrack.segment(call.stack.source, calibrate_uncropped=True, **keywords)
        calibration = self._calibration(call, progress)
        # A job with an output reports its progress, can be cancelled, and says when its result is suspect.
        with tempfile.TemporaryDirectory(prefix="streamtrack-") as folder:
            output = Path(folder, "preview.zarr")
            return streamtrack.track(call.stack.source, output, calibration=calibration, **keywords).load()

    def _calibration(self, call: Call, progress: Progress) -> streamtrack.Calibration:
        key = repr((call.stack.path, call.stack.identity, call.keywords))
        if key not in self._calibrations:
            lazy = streamtrack.track(call.stack.source, progress=progress, **call.keywords)
            self._calibrations[key] = streamtrack.Calibration.from_dict(lazy.attrs["streamtrack"]["calibration"])
        return self._calibrations[key]


def command_line(verb: str, paths: list[str], keywords: dict[str, Any]) -> str:
    """The command that does what a function does with these keywords, quoted for this machine's shell."""
    words = ["streamtrack", verb, *paths]
    for name, value in keywords.items():
        if value is True:
            words.append(f"--{name}")
        elif name == "ends":
            words += [word for end in value for word in ("--end", *map(str, end))]
        elif isinstance(value, tuple | list):
            words += [f"--{name}", *map(_word, value)]
        elif value is not None and value is not False:
            words += [f"--{name}", _word(value)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _word(value: object) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
