"""`streamtrack track INPUT OUTPUT`"""

from __future__ import annotations

import math
import time
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from streamtrack.api import stored_tracking, track
from streamtrack.cli.describe import print_outcome, print_rows, triple
from streamtrack.cli.options import add_options, given_options
from streamtrack.execute.keywords import options_of
from streamtrack.execute.resources import size_text

if TYPE_CHECKING:
    from streamtrack.execute.tracking import StoredTracking

#: Stored bytes for each byte of a variable, with 3% of voxels on a contour.
TYPICAL_COMPRESSION = 0.07


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help="a volume: file, folder of slices, or URL")
    parser.add_argument("output", metavar="OUTPUT", help="the zarr store to write, or to resume")
    parser.add_argument("--dry-run", action="store_true", help="print the plan, and write nothing")
    add_options(parser, options_of(track))


def run(args: Namespace) -> None:
    from streamtrack.cli.progress import progress_display
    from streamtrack.execute.options import Options

    options = Options.of(**given_options(args, "input", "output", "dry_run"))
    if args.dry_run:
        print_rows(_describe_plan(stored_tracking(args.input, args.output, options)))
        return
    start = time.perf_counter()
    with progress_display() as progress:
        outcome = stored_tracking(args.input, args.output, options, progress).run()
    print_outcome(outcome, time.perf_counter() - start)


def _describe_plan(tracking: StoredTracking) -> dict[str, str]:
    from streamtrack.execute.plan import output_bytes

    plan, pool, is_staged = tracking.preview()
    volume = tracking.job.volume
    zyx = tracking.job.options.orientation.zyx
    swept, decoded = plan.overlap
    raw = math.prod(volume.shape) * output_bytes(plan.fields)
    peak = pool.reserved + min(pool.threads, plan.block_count) * plan.task_bytes
    staging = f"the input is first copied into the output, in up to {size_text(plan.source.nbytes)}"
    return {
        "input": f"{volume.name}, {triple(volume.shape)} {volume.dtype}",
        "sigma": triple(zyx(plan.model.sigma)),
        "staging": staging if is_staged else "none",
        "blocks": f"{plan.block_count:,} of {triple(zyx(plan.block))}, {pool.workers} at a time",
        "memory": f"{size_text(plan.task_bytes)} a task; {size_text(peak)} a process, of {size_text(pool.memory)}",
        "overlap": f"{swept - 1:.0%} more voxels swept, and {decoded - 1:.0%} more decoded, than the volume has",
        "output": f"about {size_text(TYPICAL_COMPRESSION * raw)} ({size_text(raw)} uncompressed)",
        "chunks": triple(zyx(plan.chunks)),
    }
