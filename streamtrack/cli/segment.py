"""`streamtrack segment INPUT OUTPUT`"""

import time
from argparse import ArgumentParser, Namespace
from typing import Any

from streamtrack.cli.describe import print_outcome, triple
from streamtrack.cli.options import add_options, given_options
from streamtrack.execute.keywords import options_of
from streamtrack.segmenting import segment


def configure(parser: ArgumentParser) -> None:
    parser.epilog = (
        "With --diameter it finds objects such as nuclei or grains; with a line --feature, the cells between walls; "
        "with neither, materials or tissues."
    )
    parser.add_argument("input", metavar="INPUT", help="a volume: file, folder of slices, or URL")
    parser.add_argument("output", metavar="OUTPUT", help="the zarr store to write, or to resume")
    add_options(parser, options_of(segment))


def run(args: Namespace) -> None:
    from streamtrack.cli.progress import progress_display
    from streamtrack.execute.job import Job
    from streamtrack.execute.options import Options
    from streamtrack.segmenting.job import StoredSegmenting

    options = Options.of(**given_options(args, "input", "output"))
    start = time.perf_counter()
    with progress_display() as progress:
        outcome = StoredSegmenting(Job.open(args.input, options, progress), args.output).run()
    result = outcome.result
    rows = describe_segmentation(result.provenance.details["segmentation"], result.geometry.unit)
    print_outcome(outcome, time.perf_counter() - start, rows)


def describe_segmentation(summary: dict[str, Any], unit: str | None) -> dict[str, str]:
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
