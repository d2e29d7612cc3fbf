"""A pipeline file, read and checked for its form. No input is looked at here."""

import inspect
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self

from streamtrack.batch.commands import COMMANDS
from streamtrack.core.locations import is_url, name_of
from streamtrack.errors import InputError
from streamtrack.execute.keywords import options_in, refuse_unknown
from streamtrack.export import export_result, kind_of
from streamtrack.objects.table import Criteria

KEYS = ("command", "inputs", "output", "exports", "table", "index", "summary", "settings", "override")
PAGES = (".html", ".htm")
TABLES = (".csv", ".parquet")
#: The keywords of `export_result` that say what a file holds.
EXPORT_OPTIONS = [
    name
    for name in inspect.signature(export_result).parameters
    if name not in ("result", "file", "overwrite", "progress", *options_in("resources"))
]


@dataclass(frozen=True)
class Export:
    """A file to write from a result, with the keywords of `export_result`, or those of a report."""

    file: str
    options: dict[str, Any]

    @property
    def is_report(self) -> bool:
        return self.file.lower().endswith(PAGES)

    @classmethod
    def of(cls, key: str, given: Any) -> Self:
        """From a name, or from a table of `file` and options."""
        options = dict(given) if isinstance(given, dict) else {"file": given}
        export = cls(
            _local_name(f"a file of {key}" if isinstance(given, dict) else key, options.pop("file", None)), options
        )
        refuse_unknown(options, ["centre"] if export.is_report else EXPORT_OPTIONS)
        if not export.is_report:
            kind = kind_of(export.file, **{name: options.get(name) for name in ("table", "ras", "intensity")})
            if kind == "zarr" and Path(export.file).parent.name == "labels":
                raise InputError(
                    f"{export.file} lies inside an image, which a pipeline leaves alone; name a .zarr beside it"
                )
            if options.get("intensity", True) is not True:
                raise InputError(f"intensity is {options['intensity']!r}; give true, to measure each input's channels")
            Criteria(**{each.name: options.get(each.name) for each in fields(Criteria)})
        return export


@dataclass(frozen=True)
class Description:
    """The keys of a pipeline file. Names are as written, with their placeholders.

    Attributes
    ----------
    shared
        The settings, with `output` and `exports`.
    overrides
        The patterns of each override, and what it changes in `shared`.
    """

    command: str
    inputs: list[str]
    shared: dict[str, Any]
    overrides: list[tuple[list[str], dict[str, Any]]]
    summary: str
    table: Export | None
    index: str | None

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InputError(f"cannot read it as TOML in UTF-8: {error}") from None
        command = content.get("command", "track")
        if not (isinstance(command, str) and command in COMMANDS):
            raise InputError(f"command is {command!r}; choose one of {', '.join(COMMANDS)}")
        _check_keys(content, command)
        table = Export.of("table", content["table"]) if "table" in content else None
        if table and not table.file.lower().endswith(TABLES):
            raise InputError(f"table is {table.file!r}; end it in .csv or .parquet")
        index = _local_name("index", content["index"]) if "index" in content else None
        if index and not index.lower().endswith(PAGES):
            raise InputError(f"index is {index!r}; end it in .html")
        outputs = {"output": path_text("output", content.get("output")), "exports": content.get("exports", [])}
        return cls(
            command,
            _patterns("inputs", content.get("inputs")),
            _changes(outputs | content.get("settings", {})),
            [(_patterns("match", each.get("match")), _changes(each)) for each in content.get("override", [])],
            _local_name("summary", content.get("summary", f"{path.stem}.summary.json")),
            table,
            index,
        )


def path_text(key: str, value: Any) -> str:
    if not (isinstance(value, str) and value):
        raise InputError(f"{key} is {'missing' if value is None else repr(value)}; give a path in quotes")
    if any(letter in value for letter in "\0\b\t\n\f\r"):
        raise InputError(f"{key} is {name_of(value)!r}, in which a backslash began an escape; write / instead")
    return value


def _check_keys(content: Mapping[str, Any], command: str) -> None:
    known = COMMANDS[command].settings
    if misplaced := [key for key in content if key in known]:
        raise InputError(f"{misplaced[0]} is a setting; move it under [settings]")
    refuse_unknown(content, KEYS)
    settings = content.get("settings", {})
    overrides = content.get("override", [])
    if not isinstance(settings, dict):
        raise InputError("settings is not a table; begin it with the line [settings]")
    if not isinstance(overrides, list) or not all(isinstance(override, dict) for override in overrides):
        raise InputError("override is not a list of tables; begin each one with the line [[override]]")
    if misplaced := [key for key in settings if key in KEYS]:
        raise InputError(f"{misplaced[0]} is not a setting; move it above [settings]")
    for name in (name for table in (settings, *overrides) for name in table if name not in known):
        if others := [other for other in COMMANDS if name in COMMANDS[other].settings]:
            raise InputError(f'{command} takes no {name}; leave it out, or give command = "{others[0]}"')
    refuse_unknown(settings, known)
    for override in overrides:
        refuse_unknown(override, (*known, "match", "output", "exports"))


def _changes(table: Mapping[str, Any]) -> dict[str, Any]:
    changes = {name: value for name, value in table.items() if name != "match"}
    if "exports" in changes:
        given = changes["exports"]
        changes["exports"] = [Export.of("exports", each) for each in (given if isinstance(given, list) else [given])]
    return changes


def _patterns(key: str, given: Any) -> list[str]:
    return [path_text(key, pattern) for pattern in (given if given and isinstance(given, list) else [given])]


def _local_name(key: str, value: Any) -> str:
    if is_url(path_text(key, value)):
        raise InputError(f"{key} is a URL; give a local path")
    return value
