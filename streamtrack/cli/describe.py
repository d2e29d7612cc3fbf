"""Inputs, results and finished jobs as text for a terminal."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from streamtrack.execute.resources import size_text

if TYPE_CHECKING:
    from streamtrack.core.geometry import Geometry
    from streamtrack.execute.stored import Outcome
    from streamtrack.io.volume import Volume
    from streamtrack.store.results import Result


def print_outcome(outcome: Outcome, seconds: float, more_rows: Mapping[str, str] | None = None) -> None:
    """Say what a stored job did, and describe its result."""
    name = outcome.result.root.name
    headlines = {
        "new": f"Wrote {name} in {seconds:.1f} s.",
        "unfinished": f"Resumed and finished {name} in {seconds:.1f} s.",
        "finished": f"{name} is already finished; nothing was done.",
    }
    print(printable(headlines[outcome.status]))
    print_rows({**describe_result(outcome.result), **(more_rows or {})})
    print_warnings(outcome.result)


def print_warnings(result: Result) -> None:
    from streamtrack.store.diagnosis import warnings_of

    for warning in warnings_of(result):
        print_rows({"warning": warning})


def describe_volume(volume: Volume) -> dict[str, str]:
    return {
        "input": volume.name,
        "shape": f"{triple(volume.shape)} (z, y, x)",
        "type": f"{volume.dtype}, {size_text(math.prod(volume.shape) * volume.dtype.itemsize)}",
        "spacing": spacing_text(volume.geometry),
        "origin": ", ".join(f"{at:.6g}" for at in volume.geometry.origin),
        "chunks": "none: the file is read in order" if volume.sequential else triple(volume.chunks),
    }


def describe_result(result: Result) -> dict[str, str]:
    provenance = result.provenance
    rows = {
        "input": provenance.input.name,
        "shape": f"{triple(result.shape)} (z, y, x), swept along {provenance.axis}",
        "spacing": spacing_text(result.geometry),
        "variables": ", ".join(result.variables),
    }
    if calibration := provenance.calibration:
        rows["sigma"] = f"{triple(calibration.sigma)} {result.geometry.unit or ''}"
        rows["noise"] = "none: the samples were constant" if calibration.blank else f"{calibration.noise_level:.4g}"
        if calibration.texture and provenance.kind == "track" and provenance.settings["contrast"] is None:
            rows["texture"] = f"edges under {calibration.texture:.3g} high are left out (--contrast 0 keeps them)"
    if counts := result.counts():
        contours, carried = (int(each.sum()) for each in counts)
        share = contours / math.prod(result.shape)
        rows["contours"] = f"{contours:,} voxels ({share:.2%}), {carried / max(contours, 1):.0%} of them carried"
    if segmentation := provenance.details.get("segmentation"):
        rows |= _describe_segmentation(segmentation, result.geometry.unit)
    if provenance.surfaces is not None:
        rows["surfaces"] = f"{provenance.surfaces:,}"
    return rows


def _describe_segmentation(summary: dict[str, Any], unit: str | None) -> dict[str, str]:
    """What a segmentation chose and found, as rows for a terminal."""
    rows = (_describe_phases if summary["target"] == "phases" else _describe_sizes)(summary, f" {unit}" if unit else "")
    if summary["padding"] is not None:
        rows["padding"] = f"voxels of exactly {summary['padding']:g} were taken as missing"
    return rows


def _describe_phases(summary: dict[str, Any], unit: str) -> dict[str, str]:
    rows = {"sigma": f"{summary['sigma']:.3g}{unit}", "shading": "taken out" if summary["shading"] else "none"}
    for phase, (level, share) in enumerate(zip(summary["levels"], summary["shares"], strict=True), 1):
        rows[f"phase {phase}"] = f"{share:.2%} of the data, at an intensity of about {level:.5g}"
    return rows | {"regions": f"{summary['count']:,} connected pieces"}


def _describe_sizes(summary: dict[str, Any], unit: str) -> dict[str, str]:
    width = f", typically {summary['found_diameter']:.3g}{unit} wide" if summary["found_diameter"] else ""
    where = ", traced through serial sections" if summary.get("sections") else ""
    return {
        "diameter": f"{summary['diameter']:.3g}{unit}, seen in bins of {triple(summary['bin'])} voxels",
        summary["target"]: f"{summary['count']:,}{where}{width}",
    }


def spacing_text(geometry: Geometry) -> str:
    unknown = f"(unknown along {', '.join(geometry.assumed)}, so taken as 1)" if geometry.assumed else ""
    return " ".join(filter(None, [triple(geometry.spacing), geometry.unit, unknown]))


def triple(values: Iterable[float]) -> str:
    return " x ".join(f"{value:.5g}" if isinstance(value, float) else str(value) for value in values)


def print_rows(rows: Mapping[str, str]) -> None:
    for label, text in rows.items():
        print(f"  {label:<10} {printable(text)}".rstrip())


def printable(text: str) -> str:
    """Text, such as a file's name, with no character that a terminal would act on."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)
