"""Which files of a folder are its slices, and in what order."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from streamtrack.core.locations import Location
from streamtrack.errors import InputError
from streamtrack.io.selection import choose, listing

_NUMBER = re.compile(r"\d+")


def numbered_slices(filenames: Sequence[str], dataset: object, where: str) -> list[str]:
    """The files whose names differ only in a number, in its order. A file that is named like no other is a stray."""
    if len(filenames) == 1:
        return list(filenames)
    families = defaultdict(list)
    for filename in filenames:
        families[name_pattern(filename)].append(filename)
    patterns = sorted(pattern for pattern, members in families.items() if len(members) > 1)
    if not patterns:
        raise InputError(f"the images of {where} are not numbered: {listing(filenames)}; give one, or number them")
    members = families[patterns[choose("dataset", dataset, patterns, where)]]
    numbered = sorted(zip(_counter(members, where), members, strict=True))
    pairs = list(itertools.pairwise(numbered))
    step = min(after - before for (before, _), (after, _) in pairs)
    for (before, earlier), (after, later) in pairs:
        if after - before != step:
            raise InputError(
                f"{where} lacks slice {before + step}, between {earlier} and {later}; "
                "restore it, or give a glob that takes the slices on one side"
            )
    return [filename for _, filename in numbered]


def check_alike(folder: Location, this: tuple[str, Any, Any], first: tuple[str, Any, Any]) -> None:
    """Refuse a slice, given by its name, shape and type, that differs from the first."""
    if this[1:] != first[1:]:
        raise InputError(
            f"{(folder / this[0]).name} is {this[2]} of shape {this[1]}, but {first[0]} is {first[2]} of shape "
            f"{first[1]}; all slices must be alike"
        )


def name_pattern(filename: str) -> str:
    """A file's name with # for each number."""
    return _NUMBER.sub("#", filename).lower().replace(".tiff", ".tif")


def _counter(members: Sequence[str], where: str) -> Sequence[int]:
    """Each file's slice number: of the numbers that no two names share, the densest, so not a time stamp."""
    columns = list(zip(*([int(digits) for digits in _NUMBER.findall(name)] for name in members), strict=True))
    distinct = [column for column in columns if len(set(column)) == len(members)]
    has_groups = any(1 < len(set(column)) <= min(len(members) / 2, 8) for column in columns)
    if not distinct or has_groups:
        raise InputError(
            f"the names in {where} do not count through one stack: {listing(members[:4])}; "
            "give a glob that fixes every number but the slice's, such as '*_c1.tif'"
        )
    return min(distinct, key=lambda column: max(column) - min(column))
