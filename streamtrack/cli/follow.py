"""`streamtrack follow INPUT SEED OUTPUT`"""

import time
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from streamtrack.cli.describe import print_outcome
from streamtrack.cli.options import add_options, given_options
from streamtrack.errors import InputError
from streamtrack.execute.keywords import options_of
from streamtrack.following import follow

if TYPE_CHECKING:
    from streamtrack.store.provenance import FollowedRegion

#: Objects that the summary lists.
LISTED = 10


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help="a volume: file, folder of slices, or URL")
    parser.add_argument(
        "seed",
        metavar="SEED",
        nargs="+",
        help="a volume painted on some slices, or 2D images with --slice",
    )
    parser.add_argument("output", metavar="OUTPUT", help="the zarr store to write")
    parser.add_argument(
        "--slice", type=int, nargs="+", action="extend", metavar="INDEX", help="the slice of each 2D SEED, from 0"
    )
    add_options(parser, options_of(follow))


def run(args: Namespace) -> None:
    from streamtrack.cli.progress import progress_display
    from streamtrack.execute.options import Options
    from streamtrack.following.job import Following, StoredFollowing

    seed = _seed(args.seed, args.slice)
    options = Options.of(**given_options(args, "input", "seed", "output", "slice"))
    start = time.perf_counter()
    with progress_display() as progress:
        outcome = StoredFollowing(Following.open(args.input, seed, options, progress), args.output).run()
    regions = outcome.result.provenance.regions or []
    axis = options.orientation.order[0]
    rows = {f"object {region['value']}": _describe(region, axis) for region in regions[:LISTED]}
    print_outcome(outcome, time.perf_counter() - start, {"objects": f"{len(regions):,}", **rows})


def _seed(files: list[str], slices: list[int] | None) -> str | dict[int, str]:
    if slices is None and len(files) == 1:
        return files[0]
    if slices is None or not len(files) == len(slices) == len(set(slices)):
        raise InputError(f"SEED is {' '.join(files)} and --slice is {slices}; give each 2D image a slice of its own")
    return dict(zip(slices, files, strict=True))


def _describe(region: "FollowedRegion", axis: int) -> str:
    first, stop = region["box"][axis]
    contrast = "nothing to follow" if region["contrast"] is None else f"contrast {region['contrast']:.4g}"
    return f"slices {first} to {stop - 1}, of which {len(region['painted'])} painted; {contrast}"
