"""Option groups that several verbs share. Options carry their Python names, and defaults are left to Python."""

from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Callable
from typing import Any, get_args

from streamtrack.method.settings import Feature, Prior

ZYX = ("Z", "Y", "X")


def add_input_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("input", argument_default=SUPPRESS).add_argument
    add("--spacing", type=float, nargs=3, metavar=ZYX, help="voxel size (default: the file's own, else 1)")
    add("--channel", help="channel to read: its index, from 0, or its name")
    add("--time", type=int, metavar="INDEX", help="time point to read, from 0")
    add("--dataset", metavar="NAME", help="array or series to read, where the file holds several")
    add("--level", type=int, metavar="INDEX", help="pyramid level to read (default: 0, the finest)")
    add(
        "--dims", metavar="LETTERS", help="the stored dimensions, slowest first, such as czyx (default: the file's own)"
    )
    add("--crop", metavar="Z0:Z1,Y0:Y1,X0:X1", help="part to read, in voxels")
    add("--mask", metavar="PATH", help="volume that is 0 where data is to be ignored")
    add("--nodata", type=float, metavar="VALUE", help="intensity that stands for missing data")


def add_scale_options(add: Callable[..., object]) -> None:
    add("--sigma", type=float, nargs="+", help="scale in the units of spacing: one number or Z Y X (default: chosen)")
    add("--noise", type=float, help="deviation of white voxel noise, in intensity units (default: measured)")


def add_method_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("method", argument_default=SUPPRESS).add_argument
    add("--feature", choices=get_args(Feature), help="steps between regions (default), or thin walls")
    add_scale_options(add)
    add("--calibration", metavar="RESULT", help="take scale and noise from an earlier result")
    add("--strength", type=float, help="keep only edges of at least this many noise deviations")
    add("--contrast", type=float, help="least edge height, in intensity units (default: leave out texture)")
    add("--axis", choices="zyx", help="axis to sweep along (default: z)")
    add("--initial", metavar="PATH", help="filled 2D mask whose outline starts the first slice")
    add("--births", action=BooleanOptionalAction, help="let contours start anywhere (default: yes)")
    add("--prior", choices=get_args(Prior), help="what the previous slice contributes (default: surface)")
    add("--relax", action=BooleanOptionalAction, help="refine the evidence by relaxation (default: yes)")


def add_resource_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("resources (none changes the result)", argument_default=SUPPRESS).add_argument
    add("--workers", type=int, metavar="N", help="tasks to run at once (default: one a core)")
    add("--memory", metavar="SIZE", help="budget for this process, or for each process of a cluster, such as 4GB")
    add("--scheduler", metavar="ADDRESS", help="dask scheduler to join (default: local threads)")
    add("--block", type=int, nargs=3, metavar=ZYX, help="voxels in a task (default: planned)")


def given_options(args: Namespace, *own: str) -> dict[str, Any]:
    """The options that the user gave, as Python keywords, without the arguments named in `own`."""
    return {name: value for name, value in vars(args).items() if name not in ("verb", *own)}
