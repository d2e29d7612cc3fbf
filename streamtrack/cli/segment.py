"""`streamtrack segment INPUT OUTPUT`"""

import time
from argparse import ArgumentParser, Namespace

from streamtrack.cli.describe import print_outcome
from streamtrack.cli.options import add_options, given_options
from streamtrack.execute.keywords import options_of
from streamtrack.segmenting import segment


def configure(parser: ArgumentParser) -> None:
    parser.epilog = (
        "With --diameter it finds objects such as nuclei or grains; with a line --feature, the cells between walls; "
        "with neither, materials or tissues."
    )
    parser.add_argument("input", metavar="INPUT", help="a volume: file, folder of slices, or URL")
    parser.add_argument("output", metavar="OUTPUT", help="the zarr store to write, or to resume")
    add_options(parser, options_of(segment))


def run(args: Namespace) -> None:
    from streamtrack.cli.progress import progress_display
    from streamtrack.execute.job import Job
    from streamtrack.execute.options import Options
    from streamtrack.segmenting.job import StoredSegmenting

    options = Options.of(**given_options(args, "input", "output"))
    start = time.perf_counter()
    with progress_display() as progress:
        outcome = StoredSegmenting(Job.open(args.input, options, progress), args.output).run()
    print_outcome(outcome, time.perf_counter() - start)
