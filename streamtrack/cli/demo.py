"""`streamtrack demo [FOLDER]`"""

import shlex
from argparse import ArgumentParser, Namespace

from streamtrack.cli.describe import describe_result, print_rows
from streamtrack.cli.options import local_path


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        metavar="FOLDER",
        type=local_path,
        nargs="?",
        default="streamtrack-demo",
        help="where to write (default: %(default)s)",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace files that have the demo's names")


def run(args: Namespace) -> None:
    from streamtrack.cli.progress import progress_display
    from streamtrack.demo import PICTURE, RESULT, make_demo

    folder = args.folder
    with progress_display() as progress:
        result = make_demo(folder, args.overwrite, progress)
    print(f"Tracked a noisy sphere into {folder / RESULT}.")
    print_rows(describe_result(result))
    print(f"The picture is {folder / PICTURE}. For a page with every slice, run:")
    print(" ", shlex.join(["streamtrack", "report", str(folder / RESULT), str(folder / "report.html")]))
