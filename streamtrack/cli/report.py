"""`streamtrack report RESULT FILE.html`"""

from argparse import ArgumentParser, Namespace

from streamtrack.cli.describe import printable
from streamtrack.execute.keywords import ZYX


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("result", metavar="RESULT", help="a result, or any label volume")
    add("file", metavar="FILE.html", help="the page to write")
    add("--input", metavar="PATH", help="the image to show it over (default: the one that the result names)")
    add("--channel", help="of --input, for a label volume: its index, from 0, or its name")
    add("--time", type=int, metavar="INDEX", help="of --input, for a label volume")
    add("--centre", type=int, nargs=3, metavar=ZYX, help="voxel of the input to centre on (default: the middle)")
    add("--overwrite", action="store_true", help="replace FILE.html")


def run(args: Namespace) -> None:
    from streamtrack.cli.progress import progress_display
    from streamtrack.report.page import write_report

    with progress_display() as progress:
        notices = write_report(
            args.result,
            args.file,
            source=args.input,
            channel=args.channel,
            time=args.time,
            centre=args.centre,
            overwrite=args.overwrite,
            progress=progress,
        )
    print(printable(f"Wrote {args.file}."), *map(printable, notices), sep="\n")
