"""`streamtrack info PATH`"""

from argparse import ArgumentParser, Namespace

from streamtrack.cli.describe import describe_result, describe_volume, print_rows, print_warnings, printable
from streamtrack.cli.options import add_options, given_options
from streamtrack.errors import StreamtrackError
from streamtrack.execute.keywords import options_in


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH", help="a result, or any input")
    parser.add_argument(
        "--verify", action="store_true", help="read all of a result, and check it against its checksums"
    )
    add_options(parser, options_in("input"))


def run(args: Namespace) -> None:
    from streamtrack.io.volume import Selection, open_volume
    from streamtrack.store.results import Result, is_result

    chosen = given_options(args, "path", "verify")
    if not args.verify and (chosen or not is_result(args.path)):
        spacing = chosen.pop("spacing", None)
        unit = chosen.pop("unit", None)
        print_rows(describe_volume(open_volume(args.path, Selection(**chosen), spacing, unit)))
        return
    result = Result.open(args.path)
    provenance = result.provenance
    settings = ", ".join(f"{name} {value}" for name, value in provenance.settings.items() if value is not None)
    versions = ", ".join(f"{name} {version}" for name, version in provenance.versions.items())
    print_rows({"result": f"{result.root.name}, finished", **describe_result(result)})
    print_rows({"settings": settings, "made with": versions})
    print_warnings(result)
    if not args.verify:
        return
    if problems := list(result.problems()):
        print(*map(printable, problems), sep="\n")
        more = f", and {len(problems) - 1} more" if len(problems) > 1 else ""
        raise StreamtrackError(
            f"{result.root.name} is not as it was written: {problems[0]}{more}; "
            "unless you edited it, delete any such file, and run the job again"
        )
    print("Verified: every file is present and matches its checksum.")
