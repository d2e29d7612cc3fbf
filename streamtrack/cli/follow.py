"""`streamtrack follow INPUT [SEED ...] OUTPUT`"""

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

#: Objects that the summary lists. The doubtful ones come first.
LISTED = 10
ENDINGS = {
    "edge": "ends at its own edge",
    "stack": "reaches the edge of the stack",
    "mark": "ends at a mark",
    "faded": "partly ends on no edge",
    "limit": "was stopped as it ran on",
    "nothing": "nothing to follow",
}


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("input", metavar="INPUT", help="a volume: file, folder of slices, or URL")
    parser.add_argument(
        "seed",
        metavar="SEED",
        nargs="*",
        help="a volume painted on some slices, or 2D images with --slice; with dabs, scribbles or full outlines",
    )
    parser.add_argument("output", metavar="OUTPUT", help="the zarr store to write")
    marks = parser.add_argument_group("marks (in voxels of the uncropped input, from 0)")
    marks.add_argument("--slice", type=int, nargs="+", action="extend", metavar="INDEX", help="slice of each 2D SEED")
    for flag, names, text in (
        ("--point", ("Z", "Y", "X"), "a click inside a new object"),
        ("--add", ("VALUE", "Z", "Y", "X"), "one more click inside that object"),
        ("--outside", ("Z", "Y", "X"), "a click on the background"),
        ("--end", ("VALUE", "SLICE"), "a slice that this object does not reach"),
    ):
        marks.add_argument(flag, type=float, nargs=len(names), action="append", default=[], metavar=names, help=text)
    add_options(parser, [name for name in options_of(follow) if name not in ("points", "ends")])


def run(args: Namespace) -> None:
    from streamtrack.cli.progress import progress_display
    from streamtrack.execute.options import Options
    from streamtrack.following.job import Following, StoredFollowing

    seed = _seed(args.seed, args.slice)
    points = [*args.point, *([*place, value] for value, *place in args.add), *([*place, 0] for place in args.outside)]
    given = given_options(args, "input", "seed", "output", "slice", "point", "add", "outside", "end")
    options = Options.of(**given, points=points or None, ends=args.end or None)
    start = time.perf_counter()
    with progress_display() as progress:
        following = Following.open(args.input, seed, options, progress)
        outcome = StoredFollowing(following, args.output).run()
    regions = sorted(outcome.result.provenance.regions or [], key=lambda region: not region.get("doubtful"))
    axis = options.orientation.order[0]
    first_slice = following.job.volume.crop[axis].start
    rows = {f"object {region['value']}": _describe(region, axis, first_slice) for region in regions[:LISTED]}
    print_outcome(outcome, time.perf_counter() - start, {"objects": f"{len(regions):,}", **rows})


def _seed(files: list[str], slices: list[int] | None) -> str | dict[int, str] | None:
    if slices is None and len(files) <= 1:
        return files[0] if files else None
    if slices is None or not len(files) == len(slices) == len(set(slices)):
        raise InputError(f"SEED is {' '.join(files)} and --slice is {slices}; give each 2D image a slice of its own")
    return dict(zip(slices, files, strict=True))


def _describe(region: "FollowedRegion", axis: int, first_slice: int) -> str:
    first, stop = (first_slice + end for end in region["box"][axis])
    parts = [f"slices {first} to {stop - 1}, of which {len(region['painted'])} painted"]
    if "ended" in region:
        parts.append(ENDINGS[region["ended"]])
        parts.append(f"confidence {region['confidence']:.2f}{' (DOUBTFUL)' if region['doubtful'] else ''}")
    if region.get("paint_next") is not None:
        parts.append(f"paint slice {region['paint_next']} next")
    return "; ".join(parts)
