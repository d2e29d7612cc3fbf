"""Every option, declared once for Python, the command line and pipelines. Light to import.

A public function takes an option by naming it as a keyword. Its signature is then the list that its docstring, its
command and its pipelines are made from.
"""

import difflib
import inspect
import textwrap
from argparse import BooleanOptionalAction
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import wraps
from numbers import Integral, Real
from typing import Any, Literal, ParamSpec, TypeVar, get_args

from streamtrack.errors import InputError
from streamtrack.method.settings import FIELDS, Feature, Prior

Group = Literal["output", "input", "method", "resources"]
Parameters = ParamSpec("Parameters")
Returned = TypeVar("Returned")

FIELD_NAMES = (*FIELDS, "surface")
ZYX = ("Z", "Y", "X")


@dataclass(frozen=True)
class Option:
    """One option.

    Attributes
    ----------
    help
        What it means, for `--help` and for docstrings.
    argument
        The keywords of argparse's `add_argument`.
    parse
        Turns the option's name and a value from numpy, TOML or the command line into plain Python, or refuses it.
    is_path
        Whether a pipeline takes it as a path, with placeholders.
    """

    group: Group
    help: str
    argument: dict[str, Any] = field(default_factory=dict)
    parse: Callable[[str, Any], Any] | None = None
    is_path: bool = False


def number(name: str, value: Any) -> float:
    if not isinstance(value, Real):
        raise InputError(f"{name} holds {value!r}; give numbers")
    return float(value)


def count(name: str, value: Any) -> int:
    if not (isinstance(value, Integral) and int(value) > 0):
        raise InputError(f"{name} is {value!r}; give a whole number, 1 or more")
    return int(value)


def flag(name: str, value: Any) -> bool:
    import numpy as np

    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} is {value!r}; give true or false")
    return bool(value)


def _numbers(name: str, value: Any) -> tuple[float, ...]:
    import numpy as np

    return tuple(number(name, each) for each in np.ravel(np.asarray(value, object)).tolist())


def _one_number_or_three(name: str, value: Any) -> tuple[float, ...]:
    numbers = _numbers(name, value)
    return numbers * 3 if len(numbers) == 1 else numbers


def _rows(name: str, rows: Any, form: str, widths: tuple[int, ...]) -> list[list[int]]:
    """Rows of finite numbers, rounded to whole ones. Each has one of the `widths`."""
    import numpy as np

    try:
        arrays = [np.array(row, float) for row in rows]
    except (TypeError, ValueError):
        arrays = [np.array(np.nan)]
    if not all(row.ndim == 1 and len(row) in widths and np.isfinite(row).all() for row in arrays):
        raise InputError(f"{name} is {textwrap.shorten(repr(rows), 80)}; give {form}")
    return [[round(each) for each in row.tolist()] for row in arrays]


def _points(name: str, value: Any) -> list[list[int]]:
    """Rows of z, y, x and, where it was given, the object's value."""
    import numpy as np

    def listed(points: Any) -> Any:
        return [points] if np.iterable(points) and any(np.isscalar(each) for each in points) else points

    form = "[(z, y, x), ...] or {value: [(z, y, x), ...]}"
    if not isinstance(value, Mapping):
        return _rows(name, listed(value), form, (3, 4))
    rows = [[*row, key] for key, points in value.items() for row in _rows(name, listed(points), form, (3,))]
    return _rows(name, rows, form, (4,))


def _ends(name: str, value: Any) -> list[list[int]]:
    import numpy as np

    if isinstance(value, Mapping):
        value = [(key, index) for key, slices in value.items() for index in np.ravel(slices)]
    return sorted(_rows(name, value, "[(value, slice), ...] or {value: [slice, ...]}", (2,)))


def _field_names(_name: str, value: Any) -> tuple[str, ...]:
    texts = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    asked = [part for text in texts for part in str(text).split(",")]
    if unknown := [name for name in asked if name not in (*FIELD_NAMES, "contour")]:
        raise InputError(f"there is no field {unknown[0]!r}; choose from {', '.join(FIELD_NAMES)}")
    return tuple(name for name in FIELD_NAMES if name in asked)


OPTIONS = {
    "fields": Option(
        "output",
        f"variables to add: {', '.join(FIELD_NAMES)} (which needs an output)",
        {"action": "extend", "nargs": "+", "metavar": "FIELD"},
        _field_names,
    ),
    "overwrite": Option(
        "output", "replace the streamtrack result at the output, and nothing else", {"action": "store_true"}, flag
    ),
    "spacing": Option(
        "input",
        "voxel size along z, y and x (default: the file's own, else 1)",
        {"type": float, "nargs": 3, "metavar": ZYX},
        _numbers,
    ),
    "unit": Option("input", "unit of the given spacing, or of a file's that has none: nm, um, mm and so on"),
    "channel": Option("input", "channel to read: its index, from 0, or its name"),
    "time": Option("input", "time point to read, from 0", {"type": int, "metavar": "INDEX"}),
    "dataset": Option("input", "array or series to read, where the file holds several", {"metavar": "NAME"}),
    "level": Option("input", "pyramid level to read (default: 0, the finest)", {"type": int, "metavar": "INDEX"}),
    "dims": Option(
        "input", "the stored dimensions, slowest first, such as czyx (default: the file's own)", {"metavar": "LETTERS"}
    ),
    "crop": Option("input", "part to read, in voxels, such as 10:50,:,0:200", {"metavar": "Z0:Z1,Y0:Y1,X0:X1"}),
    "mask": Option("input", "volume that is 0 where data is to be ignored", {"metavar": "PATH"}, is_path=True),
    "nodata": Option("input", "intensity that stands for missing data", {"type": float, "metavar": "VALUE"}),
    "points": Option(
        "input",
        "clicks inside objects, as voxels of the uncropped input: (z, y, x) for a new object, or (z, y, x, value); "
        "the value 0 marks background",
        parse=_points,
    ),
    "background": Option(
        "input", "the value in the seed that marks background", {"type": int, "metavar": "VALUE"}, count
    ),
    "ends": Option("input", "pairs of an object's value and a slice that it does not reach", parse=_ends),
    "feature": Option("method", "steps between regions (default), or thin walls", {"choices": get_args(Feature)}),
    "diameter": Option(
        "method",
        "width of a typical object, in the units of the spacing; a third off still works",
        {"type": float, "metavar": "D"},
        number,
    ),
    "dark": Option("method", "the objects are darker than their background", {"action": "store_true"}, flag),
    "phases": Option(
        "method", "number of materials or tissues (default: chosen)", {"type": int, "metavar": "K"}, count
    ),
    "calibrate_uncropped": Option(
        "method",
        "with a crop: calibrate on all the input, to preview what a run on all of it gives",
        {"action": "store_true"},
        flag,
    ),
    "sigma": Option(
        "method",
        "filter scale in the units of the spacing: one number, or z, y and x (default: chosen)",
        {"type": float, "nargs": "+"},
        _one_number_or_three,
    ),
    "noise": Option(
        "method",
        "standard deviation of white voxel noise, in intensity units (default: measured)",
        {"type": float},
        number,
    ),
    "calibration": Option(
        "method", "an earlier result, whose scale and noise to use", {"metavar": "RESULT"}, is_path=True
    ),
    "strength": Option(
        "method", "keep only edges of at least this many standard deviations of the noise", {"type": float}, number
    ),
    "contrast": Option(
        "method", "least edge height, in intensity units (default: leave out texture)", {"type": float}, number
    ),
    "axis": Option("method", "axis to sweep along, and to count slices along (default: z)", {"choices": [*"zyx"]}),
    "initial": Option(
        "method", "filled 2D mask whose outline starts the first slice", {"metavar": "PATH"}, is_path=True
    ),
    "births": Option("method", "let contours start anywhere (default: yes)", {"action": BooleanOptionalAction}, flag),
    "prior": Option("method", "what the previous slice contributes (default: surface)", {"choices": get_args(Prior)}),
    "relax": Option(
        "method", "refine the evidence by relaxation (default: yes)", {"action": BooleanOptionalAction}, flag
    ),
    "workers": Option("resources", "tasks to run at once (default: one a core)", {"type": int, "metavar": "N"}),
    "memory": Option(
        "resources", "budget for this process, or for each process of a cluster, such as 4GB", {"metavar": "SIZE"}
    ),
    "scheduler": Option(
        "resources",
        "dask scheduler to join, or threads (default: the active dask client, else threads)",
        {"metavar": "ADDRESS"},
    ),
    "block": Option(
        "resources",
        "voxels in a task, along z, y and x (default: planned)",
        {"type": int, "nargs": 3, "metavar": ZYX},
    ),
}


def options_of(function: Callable[..., object]) -> list[str]:
    """The names of the options that a public function takes."""
    return [name for name in inspect.signature(function).parameters if name in OPTIONS]


def options_in(group: Group) -> list[str]:
    return [name for name, option in OPTIONS.items() if option.group == group]


def takes_options(function: Callable[Parameters, Returned]) -> Callable[Parameters, Returned]:
    """Put a function's options into its docstring, at `{options}`, and answer a misspelt one with a hint."""
    known = list(inspect.signature(function).parameters)

    @wraps(function)
    def checked(*args: Parameters.args, **keywords: Parameters.kwargs) -> Returned:
        refuse_unknown(keywords, known)
        return function(*args, **keywords)

    entries = "\n".join(map(_docstring_entry, options_of(function)))
    checked.__doc__ = inspect.cleandoc(function.__doc__ or "").replace("{options}", entries)
    return checked


def refuse_unknown(names: Iterable[str], known: Iterable[str]) -> None:
    known = sorted(known)
    for name in names:
        if name not in known:
            near = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean {near[0]!r}?" if near else f"the options are {', '.join(known)}"
            raise InputError(f"there is no option {name!r}; {hint}")


def _docstring_entry(name: str) -> str:
    option = OPTIONS[name]
    choices = ", ".join(f'"{choice}"' for choice in option.argument.get("choices", ()))
    heading = f"{name} : {{{choices}}}" if choices else name
    sentence = f"{option.help[0].upper()}{option.help[1:]}."
    return f"{heading}\n{textwrap.indent(sentence, '    ')}"
