"""Find and follow surfaces through image stacks larger than memory."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from streamtrack.errors import InputError, StreamtrackError

if TYPE_CHECKING:
    from streamtrack.api import open_result, track, track_slices
    from streamtrack.export import export_result
    from streamtrack.following import follow
    from streamtrack.method.calibration import Calibration
    from streamtrack.objects.filling import fill_surfaces
    from streamtrack.objects.selection import select_surfaces, surface_table
    from streamtrack.report import plot

__version__ = "0.1.0.dev0"

# Imported on first use, so that the command line starts without the numerical libraries.
_MODULE_OF = {
    "Calibration": "method.calibration",
    "export_result": "export",
    "fill_surfaces": "objects.filling",
    "follow": "following",
    "open_result": "api",
    "plot": "report",
    "select_surfaces": "objects.selection",
    "surface_table": "objects.selection",
    "track": "api",
    "track_slices": "api",
}

__all__ = [
    "Calibration",
    "InputError",
    "StreamtrackError",
    "export_result",
    "fill_surfaces",
    "follow",
    "open_result",
    "plot",
    "select_surfaces",
    "surface_table",
    "track",
    "track_slices",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'streamtrack' has no attribute {name!r}")
    return getattr(import_module(f"streamtrack.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
