"""`streamtrack export RESULT_OR_LABELS FILE`"""

from argparse import SUPPRESS, ArgumentParser, Namespace

from streamtrack.cli.options import add_options, given_options


def configure(parser: ArgumentParser) -> None:
    parser.argument_default = SUPPRESS
    add = parser.add_argument
    add("result", metavar="RESULT_OR_LABELS", help="the store of segment, follow or track, or any label volume")
    add(
        "file",
        metavar="FILE",
        help="a table (.csv, .parquet), mesh (.ply, .stl, .obj) or image (.nii, .nii.gz, .ome.tif, .ome.zarr, .nrrd, "
        ".mrc, .h5); or IMAGE.zarr/labels/NAME, to add the labels to that OME-Zarr image",
    )
    add("--intensity", action="append", metavar="IMAGE", help="an image to measure in each object; may be repeated")
    add(
        "--variable",
        metavar="NAME",
        help="phase, filled or another variable (default: region, else contour); or a label file's dataset",
    )
    add(
        "--table",
        metavar="NAME",
        help="surfaces (default), phases, slices, events, contours or points; points also suits .ply",
    )
    add("--ras", action="store_true", help="give a scanner's millimetres as RAS (default: LPS)")
    add("--overwrite", action="store_true", help="replace FILE if it exists")
    add = parser.add_argument_group("objects to keep (default: all)").add_argument
    add("--id", "--ids", dest="ids", type=int, nargs="+", metavar="N", help="those with these ids")
    add("--largest", type=int, metavar="N", help="the N largest by area")
    add("--min-area", type=float, metavar="AREA", help="in the units of the spacing")
    add("--min-volume", type=float, metavar="VOLUME", help="enclosed, in the units of the spacing")
    add("--min-contrast", type=float, metavar="CONTRAST", help="in intensity units")
    add("--closed", action="store_true", help="closed ones")
    add("--open", dest="closed", action="store_false", help="open ones")
    add_options(parser, ["spacing", "unit", "channel", "time", "workers", "memory", "scheduler"])


def run(args: Namespace) -> None:
    from streamtrack.cli.progress import progress_display
    from streamtrack.export import export_result

    with progress_display() as progress:
        summary = export_result(args.result, args.file, **given_options(args, "result", "file"), progress=progress)
    print(f"Wrote {args.file}: {summary}")
