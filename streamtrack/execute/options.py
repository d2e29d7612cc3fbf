"""The keywords of `track`, sorted and checked without touching a file."""

import difflib
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from numbers import Real
from typing import Any

import numpy as np

from streamtrack.core.orientation import Orientation
from streamtrack.errors import InputError
from streamtrack.execute.resources import Resources
from streamtrack.io.selection import Selection, without_credentials
from streamtrack.method.calibration import Calibration
from streamtrack.method.settings import FIELDS, Settings
from streamtrack.store.results import StoredResult

FIELD_NAMES = (*FIELDS, "surface")


def names_of(*groups: type) -> list[str]:
    return [field.name for group in groups for field in fields(group)]


OPTION_NAMES = (*names_of(Selection, Settings, Resources), "calibration", "initial", "fields", "axis", "overwrite")


@dataclass(frozen=True)
class TrackOptions:
    """All that can be asked of `track`. Triples are in z, y, x order."""

    selection: Selection
    settings: Settings
    resources: Resources
    orientation: Orientation
    spacing: tuple[float, ...] | None
    fields: tuple[str, ...]
    calibration: Any
    initial: Any
    overwrite: bool

    @classmethod
    def of(cls, **keywords: Any) -> "TrackOptions":
        """Check the keywords. None stands for any option's default."""
        refuse_unknown(keywords, OPTION_NAMES)
        given = {name: _parsed(name, value) for name, value in keywords.items() if value is not None}
        if "noise" in given and "calibration" in given:
            raise InputError("noise and calibration were both given; give one, as a calibration holds the noise")

        def group(kind: type) -> Any:
            return kind(**{name: given[name] for name in names_of(kind) if name in given})

        return cls(
            group(Selection),
            group(Settings),
            group(Resources),
            group(Orientation),
            given.get("spacing"),
            given.get("fields", ()),
            given.get("calibration"),
            given.get("initial"),
            given.get("overwrite", False),
        )

    def settings_for(self, spacing: tuple[float, ...]) -> Settings:
        """The settings as the method takes them, with the swept axis first."""
        return reordered(replace(self.settings, spacing=spacing), self.orientation.order)

    def given_calibration(self) -> Calibration | None:
        """The calibration to use, with the swept axis first, or None if one is to be measured."""
        given = self.calibration
        if given is None or isinstance(given, Calibration):
            return given and given.permuted(self.orientation.order)
        is_path = isinstance(given, str | os.PathLike)
        provenance = (
            StoredResult.open(given).provenance if is_path else getattr(given, "attrs", {}).get("streamtrack", {})
        )
        if not provenance.get("calibration"):
            named = without_credentials(str(given)) if is_path else f"this {type(given).__name__}"
            raise InputError(f"calibration cannot be taken from {named}; give a result of `track`, or its path")
        return Calibration.from_dict(provenance["calibration"]).permuted(self.orientation.order)


def reordered(settings: Settings, order: tuple[int, ...]) -> Settings:
    triples = {
        name: tuple(value[at] for at in order) for name, value in asdict(settings).items() if type(value) is tuple
    }
    return replace(settings, **triples)  # type: ignore[arg-type]


def refuse_unknown(keywords: Mapping[str, Any], known: Iterable[str]) -> None:
    known = sorted(known)
    for name in keywords:
        if name not in known:
            near = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean {near[0]!r}?" if near else f"the options are {', '.join(known)}"
            raise InputError(f"there is no option {name!r}; {hint}")


def _parsed(name: str, value: Any) -> Any:
    """A value as plain Python, whether it came from numpy, TOML or the command line."""
    if name in ("spacing", "sigma"):
        numbers = np.ravel(np.asarray(value, object)).tolist()
        return tuple(
            _number(name, number) for number in (numbers * 3 if name == "sigma" and len(numbers) == 1 else numbers)
        )
    if name in ("noise", "strength", "contrast"):
        return _number(name, value)
    if name in ("births", "relax", "overwrite"):
        if not isinstance(value, bool | np.bool_):
            raise InputError(f"{name} is {value!r}; give true or false")
        return bool(value)
    if name == "fields":
        texts = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        asked = [part for text in texts for part in str(text).split(",")]
        if unknown := [field for field in asked if field not in (*FIELD_NAMES, "contour")]:
            raise InputError(f"there is no field {unknown[0]!r}; choose from {', '.join(FIELD_NAMES)}")
        return tuple(field for field in FIELD_NAMES if field in asked)
    return value


def _number(name: str, value: Any) -> float:
    if not isinstance(value, Real):
        raise InputError(f"{name} holds {value!r}; give numbers")
    return float(value)
