"""`streamtrack track INPUT OUTPUT`"""

from __future__ import annotations

import math
import time
from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import TYPE_CHECKING

from streamtrack.cli.info import describe_result, print_rows, printable, triple
from streamtrack.cli.options import add_input_options, add_method_options, add_resource_options, given_options
from streamtrack.execute.resources import size_text
from streamtrack.method.settings import FIELDS

if TYPE_CHECKING:
    from streamtrack.execute.stored import StoredRun

#: Stored bytes for each byte of a variable, with 3% of voxels on a contour.
TYPICAL_COMPRESSION = 0.07


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help="a volume: file, folder of slices, or URL")
    parser.add_argument("output", metavar="OUTPUT", help="the zarr store to write, or to resume")
    parser.add_argument(
        "--fields",
        action="extend",
        nargs="+",
        default=SUPPRESS,
        metavar="FIELD",
        help=f"variables to add: {', '.join(FIELDS)}, surface",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace the streamtrack result at OUTPUT")
    parser.add_argument("--dry-run", action="store_true", help="print the plan, and write nothing")
    add_input_options(parser)
    add_method_options(parser)
    add_resource_options(parser)


def run(args: Namespace) -> None:
    from streamtrack.api import prepare_run
    from streamtrack.cli.progress import progress_display
    from streamtrack.execute.options import TrackOptions

    options = TrackOptions.of(**given_options(args, "input", "output", "dry_run"))
    start = time.perf_counter()
    with progress_display() as progress:
        prepared = prepare_run(args.input, args.output, options, progress)
        outcome = _describe_plan(prepared) if args.dry_run else prepared.run()
    if isinstance(outcome, dict):
        print_rows(outcome)
        return
    name, seconds = outcome.result.root.name, time.perf_counter() - start
    headlines = {
        "new": f"Wrote {name} in {seconds:.1f} s.",
        "unfinished": f"Resumed and finished {name} in {seconds:.1f} s.",
        "finished": f"{name} is already finished; nothing was done.",
    }
    print(printable(headlines[outcome.status]))
    print_rows(describe_result(outcome.result))


def _describe_plan(prepared: StoredRun) -> dict[str, str]:
    from streamtrack.execute.plan import output_bytes

    plan, pool, stages = prepared.preview()
    zyx, source = prepared.job.options.orientation.zyx, plan.source
    swept, decoded = plan.overlap
    raw = math.prod(source.shape) * output_bytes(plan.fields)
    peak = pool.reserved + min(pool.threads, plan.block_count) * plan.task_bytes
    return {
        "input": f"{prepared.job.volume.name}, {triple(zyx(source.shape))} {source.dtype}",
        "sigma": triple(zyx(plan.model.sigma)),
        "staging": f"the input is first copied into the output, in up to {size_text(source.nbytes)}"
        if stages
        else "none",
        "blocks": f"{plan.block_count:,} of {triple(zyx(plan.block))}, {pool.workers} at a time",
        "memory": f"{size_text(plan.task_bytes)} a task; {size_text(peak)} a process, of {size_text(pool.memory)}",
        "overlap": f"{swept - 1:.0%} more voxels swept, and {decoded - 1:.0%} more decoded, than the volume has",
        "output": f"about {size_text(TYPICAL_COMPRESSION * raw)} ({size_text(raw)} uncompressed)",
        "chunks": triple(zyx(plan.chunks)),
    }
