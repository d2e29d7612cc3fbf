"""`streamtrack run PIPELINE.toml`"""

import time
from argparse import ArgumentParser, Namespace
from typing import Any

from streamtrack.cli.describe import printable
from streamtrack.cli.options import add_options, given_options, local_path
from streamtrack.core.locations import name_of
from streamtrack.errors import StreamtrackError
from streamtrack.execute.keywords import options_in


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("pipeline", metavar="PIPELINE.toml", type=local_path, help="inputs, outputs and settings; see docs/archives.md")
    add(
        "--overwrite", action="store_true", help="replace results whose settings or input have changed, and the summary"
    )
    add("--dry-run", action="store_true", help="check the file, list each input with its output, and write nothing")
    add_options(parser, options_in("resources"))


def run(args: Namespace) -> None:
    from streamtrack.batch.pipeline import Pipeline
    from streamtrack.batch.running import run_pipeline
    from streamtrack.cli.progress import progress_display

    pipeline = Pipeline.read(args.pipeline, given_options(args, "pipeline", "overwrite", "dry_run"))
    total = len(pipeline.jobs)
    if args.dry_run:
        for job in pipeline.jobs:
            _print(f"{name_of(job.source)} -> {name_of(job.output)}")
        return

    def log(index: int, outcome: dict[str, Any]) -> None:
        _print(f"{time.strftime('%Y-%m-%d %H:%M:%S')} [{index + 1}/{total}] {_describe(outcome)}")

    with progress_display() as progress:
        counts = run_pipeline(pipeline, args.overwrite, progress, log)
    _print(f"{counts['tracked']} tracked, {counts['skipped']} skipped, {counts['failed']} failed: {pipeline.summary}")
    if counts["failed"]:
        raise StreamtrackError(f"{counts['failed']} of {total} inputs failed; the summary gives each one's error")


def _describe(outcome: dict[str, Any]) -> str:
    match outcome["status"]:
        case "pending":
            return f"starting {outcome['input']}"
        case "failed":
            return f"FAILED {outcome['input']}: {outcome['error']}"
        case "skipped":
            return f"skipped {outcome['output']}: already finished"
    assumed = "" if outcome["spacing_known"] else "; an unknown spacing was taken as 1"
    return (
        f"tracked {outcome['output']}: {outcome['contour_voxels']:,} contour voxels in {outcome['seconds']} s{assumed}"
    )


def _print(line: str) -> None:
    print(printable(line), flush=True)
