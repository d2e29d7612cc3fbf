"""The `streamtrack` command. Each verb is a module with `configure(parser)` and `run(args)`."""

import argparse
import atexit
import gc
import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import NoReturn

from streamtrack import __version__
from streamtrack.cli.describe import printable
from streamtrack.core.locations import without_credentials
from streamtrack.errors import InputError, StreamtrackError
from streamtrack.execute.heap import share_freed_memory

logger = logging.getLogger("streamtrack")

#: New objects before the first search for garbage, and between later ones. Importing makes many, and little garbage.
STARTUP_OBJECTS = 500_000
LATER_OBJECTS = 100_000

VERBS = {
    "demo": "make a noisy sphere, track it and save a picture",
    "track": "find the contours of a stack",
    "segment": "label the objects, cells or phases of a stack",
    "follow": "follow painted objects through a stack",
    "info": "describe a stack or a result, or verify a result",
    "export": "write a result as an image, a table or a mesh",
    "report": "write an HTML page for checking a result",
    "run": "process many stacks, as a TOML file describes",
}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}; see `{self.prog} --help`")


class SafeFormatter(logging.Formatter):
    """Formats a record as one line that holds no credentials of the URLs among `words`, or of any other."""

    def __init__(self, words: Sequence[str]) -> None:
        super().__init__()
        self._words = words

    def format(self, record: logging.LogRecord) -> str:
        message = without_credentials(record.getMessage(), *self._words)
        return " ".join(["streamtrack:", *map(printable, message.splitlines())])


def script() -> NoReturn:
    """Run one command in a process of its own, which can be set up to start and end quickly."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would spin on the workers' cores
    gc.set_threshold(STARTUP_OBJECTS)
    gc.callbacks.append(lambda *_: gc.set_threshold(LATER_OBJECTS))
    share_freed_memory()
    statuses: list[int] = []
    atexit.register(_end_at_once, statuses)  # the first to be registered is the last to run
    statuses.append(main())
    sys.exit(statuses[0])


def _end_at_once(statuses: list[int]) -> None:
    """Spare the interpreter from taking every module and kernel apart, which is a twentieth of a small job."""
    if statuses:
        with suppress(OSError):  # `main` has reported it
            sys.stdout.flush()
        os._exit(statuses[0])


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. The exit status is 0 on success, 2 for unusable input, and 1 for any other failure."""
    words = list(sys.argv[1:] if argv is None else argv)
    with _logging_to_stderr(words):
        try:
            args = parse(words)
            if args.verbose:
                logger.setLevel(logging.INFO)
            status = import_module(f"streamtrack.cli.{args.verb}").run(args) or 0
            sys.stdout.flush()
            return status
        except (StreamtrackError, OSError) as error:
            logger.error("%s", error)
            return 2 if isinstance(error, InputError) else 1
        except KeyboardInterrupt:
            logger.error("interrupted")
            return 130


@contextmanager
def _logging_to_stderr(words: Sequence[str]) -> Iterator[None]:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(SafeFormatter([*words, *(word.partition("=")[2] for word in words if word[:2] == "--")]))
    level = logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.WARNING)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def parse(words: Sequence[str]) -> argparse.Namespace:
    """The arguments of a command. Only its own verb is imported."""
    parser = Parser(prog="streamtrack", description="Find and follow surfaces through image stacks of any size.")
    parser.add_argument("--version", action="version", version=f"streamtrack {__version__}")
    verbs = parser.add_subparsers(dest="verb", metavar="COMMAND", required=True)
    for name, purpose in VERBS.items():
        verb_parser = verbs.add_parser(name, help=purpose, description=f"{purpose[0].upper()}{purpose[1:]}.")
        if name in words[:1]:
            verb_parser.add_argument("-v", "--verbose", action="store_true", help="log each step to stderr")
            import_module(f"streamtrack.cli.{name}").configure(verb_parser)
            if not {"--", "-h", "--help"} & set(words):  # options may then stand among a list of files
                return verb_parser.parse_intermixed_args(words[1:], argparse.Namespace(verb=name))
    return parser.parse_args(words)
