"""`streamtrack run PIPELINE.toml`"""

from __future__ import annotations

import time
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from streamtrack.cli.describe import printable
from streamtrack.cli.options import add_options, given_options, local_path
from streamtrack.core.locations import name_of
from streamtrack.errors import StreamtrackError
from streamtrack.execute.keywords import options_in

if TYPE_CHECKING:
    from streamtrack.batch.ledger import Entry
    from streamtrack.batch.pipeline import Item

COUNTED = ("regions", "surfaces", "contour_voxels")


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("pipeline", metavar="PIPELINE.toml", type=local_path, help="inputs, outputs and settings; see docs/archives.md")
    add(
        "--overwrite",
        action="store_true",
        help="replace results whose settings or input have changed, and files that were edited or are another's",
    )
    add("--dry-run", action="store_true", help="check the file, list each input with its outputs, and write nothing")
    add_options(parser, options_in("resources"))


def run(args: Namespace) -> None:
    from streamtrack.batch.pipeline import Pipeline
    from streamtrack.batch.running import run_pipeline
    from streamtrack.cli.progress import progress_display

    pipeline = Pipeline.read(args.pipeline, given_options(args, "pipeline", "overwrite", "dry_run"))
    total = len(pipeline)
    if args.dry_run:
        for item in pipeline:
            _print(f"{item.label} -> {', '.join(map(name_of, item.writes))}")
        return

    def log(position: int, item: Item, entry: Entry) -> None:
        _print(f"{time.strftime('%Y-%m-%d %H:%M:%S')} [{position + 1}/{total}] {_describe(item, entry)}")

    with progress_display() as progress:
        counts = run_pipeline(pipeline, args.overwrite, progress, log)
    tally = ", ".join(f"{count} {status}" for status, count in counts.items() if status != "pending")
    _print(f"{tally}: {', '.join(map(str, pipeline.own_files.values()))}")
    if counts["failed"]:
        raise StreamtrackError(f"{counts['failed']} of {total} inputs failed; the summary gives each one's error")


def _describe(item: Item, entry: Entry) -> str:
    if entry.status == "pending":
        return f"starting {item.label}"
    if entry.status == "failed":
        return f"FAILED {item.label}: {entry.error}"
    figures = entry.figures
    name = next(name for name in COUNTED if figures[name] is not None)
    outcomes = {
        "tracked": f"{figures[name]:,} {name.replace('_', ' ')} in {figures['seconds']} s",
        "updated": "already finished, but for some of its files",
        "skipped": "already finished",
    }
    assumed = [] if figures["spacing_known"] else ["an unknown spacing was taken as 1"]
    return "; ".join([f"{entry.status} {entry.output}: {outcomes[entry.status]}", *assumed, *entry.warnings])


def _print(line: str) -> None:
    print(printable(line), flush=True)
