"""`streamtrack follow INPUT SEED OUTPUT`"""

import time
from argparse import SUPPRESS, ArgumentParser, Namespace
from typing import Any

from streamtrack.cli.info import describe_result, print_rows
from streamtrack.cli.options import add_input_options, add_resource_options, add_scale_options, given_options
from streamtrack.errors import InputError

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
    parser.add_argument("--overwrite", action="store_true", help="replace the streamtrack result at OUTPUT")
    add_input_options(parser)
    add = parser.add_argument_group("method", argument_default=SUPPRESS).add_argument
    add("--axis", choices="zyx", help="axis that the painted slices are counted along (default: z)")
    add_scale_options(add)
    add_resource_options(parser)


def run(args: Namespace) -> None:
    from streamtrack.cli.progress import progress_display
    from streamtrack.following.job import FollowJob

    seed, options = _seed(args.seed, args.slice), given_options(args, "input", "seed", "output", "slice")
    start = time.perf_counter()
    with progress_display() as progress:
        status, result = FollowJob.open(args.input, seed, options, progress).store(args.output)
    if status == "finished":
        print(f"{result.root.name} is already finished; nothing was done.")
    else:
        print(f"Wrote {result.root.name} in {time.perf_counter() - start:.1f} s.")
    regions, axis = result.provenance["regions"], "zyx".index(result.provenance["axis"])
    rows = {f"object {region['value']}": _describe(region, axis) for region in regions[:LISTED]}
    print_rows(describe_result(result) | {"objects": f"{len(regions):,}"} | rows)


def _seed(files: list[str], slices: list[int] | None) -> str | dict[int, str]:
    if slices is None and len(files) == 1:
        return files[0]
    if slices is None or not len(files) == len(slices) == len(set(slices)):
        raise InputError(f"SEED is {' '.join(files)} and --slice is {slices}; give each 2D image a slice of its own")
    return dict(zip(slices, files, strict=True))


def _describe(region: dict[str, Any], axis: int) -> str:
    first, stop = region["box"][axis]
    contrast = "nothing to follow" if region["contrast"] is None else f"contrast {region['contrast']:.4g}"
    return f"slices {first} to {stop - 1}, of which {len(region['painted'])} painted; {contrast}"
