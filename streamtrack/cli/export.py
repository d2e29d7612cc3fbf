"""`streamtrack export RESULT FILE`"""

from argparse import SUPPRESS, ArgumentParser, Namespace

from streamtrack.cli.options import add_options, given_options


def configure(parser: ArgumentParser) -> None:
    parser.argument_default = SUPPRESS
    add = parser.add_argument
    add("result", metavar="RESULT", help="the store of `streamtrack track` or `streamtrack follow`")
    add(
        "file",
        metavar="FILE",
        help="an image (.nii, .nii.gz, .ome.tif), table (.csv, .parquet) or mesh (.ply, .stl, .obj)",
    )
    add(
        "--variable",
        metavar="NAME",
        help="for an image: a variable, or filled (default: region if there is one, else contour)",
    )
    add(
        "--table", metavar="NAME", help="surfaces (default), slices, events, contours or points; points also suits .ply"
    )
    add("--ras", action="store_true", help="give a scanner's millimetres as RAS (default: LPS)")
    add("--overwrite", action="store_true", help="replace FILE if it exists")
    add = parser.add_argument_group("surfaces or regions to keep (default: all)").add_argument
    add("--id", "--ids", dest="ids", type=int, nargs="+", metavar="N", help="those with these ids")
    add("--largest", type=int, metavar="N", help="the N largest by area")
    add("--min-area", type=float, metavar="AREA", help="in the units of the spacing")
    add("--min-volume", type=float, metavar="VOLUME", help="enclosed, in the units of the spacing")
    add("--min-contrast", type=float, metavar="CONTRAST", help="in intensity units")
    add("--closed", action="store_true", help="closed ones")
    add("--open", dest="closed", action="store_false", help="open ones")
    add_options(parser, ["workers", "memory", "scheduler"])


def run(args: Namespace) -> None:
    from streamtrack.cli.progress import progress_display
    from streamtrack.export import export_result

    with progress_display() as progress:
        summary = export_result(args.result, args.file, **given_options(args, "result", "file"), progress=progress)
    print(f"Wrote {args.file}: {summary}")
