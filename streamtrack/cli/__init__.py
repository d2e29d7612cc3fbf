"""The `streamtrack` command. Each verb is a module with `configure(parser)` and `run(args)`."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from streamtrack import __version__
from streamtrack.cli.info import printable
from streamtrack.errors import InputError, StreamtrackError

VERBS = {
    "demo": "make a noisy sphere, track it and save a picture",
    "track": "find the contours of a stack",
    "follow": "follow painted objects through a stack",
    "info": "describe a stack or a result, or verify a result",
    "export": "write a result as an image, a table or a mesh",
    "report": "write an HTML page for checking a result",
    "run": "track many stacks, as a TOML file describes",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


def script() -> NoReturn:
    """Run one command in a process of its own, which can be set up to start and end quickly."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would spin on the workers' cores
    gc.set_threshold(100_000)  # importing makes many objects and little garbage
    status = main()
    gc.freeze()  # spares a last search through all of them
    sys.exit(status)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. The exit status is 0 on success, 2 for unusable input, and 1 for any other failure."""
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        args = build_parser(words[0] if words else None).parse_args(words)
        return import_module(f"streamtrack.cli.{args.verb}").run(args) or 0
    except (StreamtrackError, OSError) as error:
        print("streamtrack:", *map(printable, str(error).splitlines()), file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print("streamtrack: interrupted", file=sys.stderr)
        return 130


def build_parser(verb: str | None) -> Parser:
    """The parser, with the arguments of one verb alone, so that no other verb is imported."""
    parser = Parser(prog="streamtrack", description="Find and follow surfaces through image stacks of any size.")
    parser.add_argument("--version", action="version", version=f"streamtrack {__version__}")
    verbs = parser.add_subparsers(dest="verb", metavar="COMMAND", required=True)
    for name, purpose in VERBS.items():
        verb_parser = verbs.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        if name == verb:
            import_module(f"streamtrack.cli.{name}").configure(verb_parser)
    return parser
