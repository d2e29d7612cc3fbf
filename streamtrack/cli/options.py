"""The options of `execute.keywords` as arguments. They keep their Python names, and defaults are left to Python."""

from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Collection
from pathlib import Path
from typing import Any

from streamtrack.core.locations import is_url, name_of
from streamtrack.execute.keywords import OPTIONS

TITLES = {"resources": "resources (none changes the result)"}


def add_options(parser: ArgumentParser, names: Collection[str]) -> None:
    """Add these options, each in its group. `options_of` gives those of a function."""
    groups = {}
    for name, option in OPTIONS.items():
        if name in names:
            if option.group not in groups:
                groups[option.group] = parser.add_argument_group(TITLES.get(option.group, option.group))
            flag = f"--{name.replace('_', '-')}"
            groups[option.group].add_argument(flag, default=SUPPRESS, help=option.help, **option.argument)


def local_path(text: str) -> Path:
    """The type of an argument that cannot be a URL."""
    if is_url(text):
        raise ArgumentTypeError(f"{name_of(text)} is a URL; give a local path")
    return Path(text)


def given_options(args: Namespace, *own: str) -> dict[str, Any]:
    """The options that the user gave, as Python keywords, without the arguments named in `own`."""
    return {name: value for name, value in vars(args).items() if name not in ("verb", "verbose", *own)}
