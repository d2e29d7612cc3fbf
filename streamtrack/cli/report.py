"""`streamtrack report RESULT FILE.html`"""

from argparse import ArgumentParser, Namespace

from streamtrack.cli.info import printable
from streamtrack.cli.options import ZYX


def configure(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("result", metavar="RESULT", help="the store of `streamtrack track` or `streamtrack follow`")
    add("file", metavar="FILE.html", help="the page to write")
    add("--input", metavar="PATH", help="the stack that was tracked (default: the one that the result names)")
    add("--centre", type=int, nargs=3, metavar=ZYX, help="voxel to centre the views on (default: the middle)")
    add("--overwrite", action="store_true", help="replace an earlier report")


def run(args: Namespace) -> None:
    from streamtrack.report.page import write_report

    notices = write_report(args.result, args.file, source=args.input, centre=args.centre, overwrite=args.overwrite)
    print(f"Wrote {args.file}.", *map(printable, notices), sep="\n")
