"""The options of one call, sorted and checked without touching a file."""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, Self

from streamtrack.core.locations import name_of
from streamtrack.core.orientation import Orientation
from streamtrack.errors import InputError
from streamtrack.execute.keywords import OPTIONS, refuse_unknown
from streamtrack.execute.resources import Resources
from streamtrack.io.selection import Selection
from streamtrack.method.calibration import Calibration
from streamtrack.method.settings import Settings
from streamtrack.store.results import Result


@dataclass(frozen=True)
class Options:
    """All that was asked of a job. Triples are in z, y, x order.

    Attributes
    ----------
    calibration, initial
        As they were given: a path or an object.
    others
        The given options that have no place of their own here, by name, but for flags that are off. They count towards
        a job's identity.
    """

    selection: Selection
    settings: Settings
    resources: Resources
    orientation: Orientation
    spacing: tuple[float, ...] | None
    unit: str | None
    fields: tuple[str, ...]
    calibration: Any
    initial: Any
    overwrite: bool
    others: dict[str, Any]

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """The options among the arguments of a call, which is given as its `locals()`."""
        return cls.of(**{name: value for name, value in arguments.items() if name in OPTIONS})

    @classmethod
    def of(cls, **keywords: Any) -> Self:
        """Check the keywords. None stands for any option's default."""
        refuse_unknown(keywords, OPTIONS)
        given = {name: _parsed(name, value) for name, value in keywords.items() if value is not None}
        if "noise" in given and "calibration" in given:
            raise InputError("noise and calibration were both given; give one, as a calibration holds the noise")
        spacing = given.get("spacing")

        def take(kind: type) -> Any:
            return kind(**{each.name: given.pop(each.name) for each in fields(kind) if each.name in given})

        return cls(
            selection=take(Selection),
            settings=take(Settings),
            resources=take(Resources),
            orientation=take(Orientation),
            spacing=spacing,
            unit=given.pop("unit", None),
            fields=given.pop("fields", ()),
            calibration=given.pop("calibration", None),
            initial=given.pop("initial", None),
            overwrite=given.pop("overwrite", False),
            others={name: value for name, value in given.items() if value is not False},
        )

    def settings_for(self, spacing: tuple[float, ...]) -> Settings:
        """The settings as the method takes them, with the swept axis first."""
        return reordered(replace(self.settings, spacing=spacing), self.orientation.order)

    def given_calibration(self) -> Calibration | None:
        """The calibration to use, with the swept axis first, or None if one is to be measured."""
        if self.calibration is None:
            return None
        return _calibration_in(self.calibration).permuted(self.orientation.order)


def reordered(settings: Settings, order: tuple[int, ...]) -> Settings:
    """The settings of the stack transposed to that order of axes."""
    triples: dict[str, Any] = {
        name: tuple(value[axis] for axis in order) for name, value in asdict(settings).items() if type(value) is tuple
    }
    return replace(settings, **triples)


def _parsed(name: str, value: Any) -> Any:
    parse = OPTIONS[name].parse
    return parse(name, value) if parse else value


def _calibration_in(given: Any) -> Calibration:
    if isinstance(given, Calibration):
        return given
    if isinstance(given, str | os.PathLike):
        calibration = Result.open(given).provenance.calibration
        name = name_of(given)
    else:
        stored = getattr(given, "attrs", {}).get("streamtrack", {}).get("calibration")
        calibration = stored and Calibration.from_dict(stored)
        name = f"this {type(given).__name__}"
    if not calibration:
        raise InputError(f"calibration cannot be taken from {name}; give a result of `track`, or its path")
    return calibration
