"""`streamtrack info PATH`"""

from __future__ import annotations

import math
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from streamtrack.cli.options import add_input_options, given_options
from streamtrack.errors import StreamtrackError
from streamtrack.execute.resources import size_text

if TYPE_CHECKING:
    from streamtrack.core.geometry import Geometry
    from streamtrack.io.volume import Volume
    from streamtrack.store.results import StoredResult


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a result, or any input")
    parser.add_argument(
        "--verify", action="store_true", help="read all of a result, and check it against its checksums"
    )
    add_input_options(parser)


def run(args: Namespace) -> None:
    from streamtrack.io.volume import Selection, open_volume
    from streamtrack.store.results import StoredResult, is_result

    chosen = given_options(args, "path", "verify")
    if not args.verify and (chosen or not is_result(args.path)):
        spacing = chosen.pop("spacing", None)
        print_rows(describe_volume(open_volume(args.path, Selection(**chosen), spacing)))
        return
    result = StoredResult.open(args.path)
    settings = ", ".join(
        f"{name} {value}" for name, value in result.provenance["settings"].items() if value is not None
    )
    versions = ", ".join(f"{name} {version}" for name, version in result.provenance["versions"].items())
    print_rows(
        {"result": f"{result.root.name}, finished"}
        | describe_result(result)
        | {"settings": settings, "made with": versions}
    )
    if args.verify:
        if problems := list(result.problems()):
            print(*problems, sep="\n")
            more = f", and {len(problems) - 1} more" if problems[1:] else ""
            raise StreamtrackError(
                f"{result.root.name} is damaged: {problems[0]}{more}; delete any such file, and run the job again"
            )
        print("Verified: every file is present and matches its checksum.")


def describe_volume(volume: Volume) -> dict[str, str]:
    return {
        "input": volume.name,
        "shape": f"{triple(volume.shape)} (z, y, x)",
        "type": f"{volume.dtype}, {size_text(math.prod(volume.shape) * volume.dtype.itemsize)}",
        "spacing": spacing_text(volume.geometry),
        "origin": ", ".join(f"{at:.6g}" for at in volume.geometry.origin),
        "chunks": "none: the file is read in order" if volume.sequential else triple(volume.chunks),
    }


def describe_result(result: StoredResult) -> dict[str, str]:
    from streamtrack.core.geometry import Geometry
    from streamtrack.method.calibration import Calibration

    provenance, shape = result.provenance, result.arrays["contour"].shape
    geometry = Geometry.from_dict(provenance["geometry"])
    rows = {
        "input": provenance["input"]["name"],
        "shape": f"{triple(shape)} (z, y, x), swept along {provenance['axis']}",
        "spacing": spacing_text(geometry),
        "variables": ", ".join(result.variables),
    }
    if provenance.get("calibration"):
        calibration = Calibration.from_dict(provenance["calibration"])
        rows["sigma"] = f"{triple(calibration.sigma)} {geometry.unit or ''}"
        rows["noise"] = "none: the samples were constant" if calibration.blank else f"{calibration.noise_level:.4g}"
    if counts := result.counts():
        contours, carried = (int(each.sum()) for each in counts)
        rows["contours"] = (
            f"{contours:,} voxels ({contours / math.prod(shape):.2%}), {carried / max(contours, 1):.0%} of them carried"
        )
    if "surfaces" in provenance:
        rows["surfaces"] = f"{provenance['surfaces']:,}"
    return rows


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
