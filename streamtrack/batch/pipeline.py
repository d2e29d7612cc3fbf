"""A pipeline file, checked and turned into one job an input."""

import os
import tomllib
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from streamtrack.api import track
from streamtrack.batch.paths import Found, find, located
from streamtrack.batch.summary import is_unedited_summary
from streamtrack.core.locations import name_of, without_credentials
from streamtrack.errors import InputError, StreamtrackError
from streamtrack.execute.keywords import OPTIONS, options_of, refuse_unknown
from streamtrack.execute.options import Options
from streamtrack.store.results import is_result

KEYS = ("inputs", "output", "summary", "settings", "override")
#: Overwriting is asked for on the command line: in a file it would outlast the one run that it was meant for.
SETTINGS = tuple(name for name in options_of(track) if name != "overwrite")
PATH_SETTINGS = tuple(name for name in SETTINGS if OPTIONS[name].is_path)


@dataclass(frozen=True)
class Item:
    """One input of a pipeline, with its output and its options."""

    source: str
    output: str
    options: Options

    @property
    def reads(self) -> list[str]:
        """The paths and URLs that its job reads."""
        given = (self.source, self.options.selection.mask, self.options.initial, self.options.calibration)
        return [location for location in given if location is not None]


@dataclass(frozen=True)
class Pipeline:
    jobs: list[Item]
    summary: str

    @classmethod
    def read(cls, path: Path, resources: Mapping[str, Any]) -> "Pipeline":
        """Check all that can be known without opening an input. `resources` replace the file's."""
        with _about(str(path)):
            try:
                content = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            except (OSError, ValueError) as error:
                raise InputError(f"cannot read it as TOML in UTF-8: {error}") from None
            _check_keys(content)
            folder = path.absolute().parent
            summary = located(_text(content, "summary", f"{path.stem}.summary.json"), folder)
            keywords = _keywords_by_input(content, folder, summary)
            jobs = [_job(found, {**given, **resources}, folder) for found, given in keywords.items()]
            _check_outputs(jobs, summary)
            _check_summary(summary, [str(path), *(location for job in jobs for location in job.reads)])
        return cls(jobs, summary)


@contextmanager
def _about(subject: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{without_credentials(subject)}: {without_credentials(str(error))}") from None


def _check_keys(content: Mapping[str, Any]) -> None:
    if misplaced := [key for key in content if key in SETTINGS]:
        raise InputError(f"{misplaced[0]} is a setting; move it under [settings]")
    refuse_unknown(content, KEYS)
    settings, overrides = content.get("settings", {}), content.get("override", [])
    if not isinstance(settings, dict):
        raise InputError("settings is not a table; begin it with the line [settings]")
    if not isinstance(overrides, list) or not all(isinstance(override, dict) for override in overrides):
        raise InputError("override is not a list of tables; begin each one with the line [[override]]")
    if misplaced := [key for key in settings if key in KEYS]:
        raise InputError(f"{misplaced[0]} is not a setting; move it above [settings]")
    refuse_unknown(settings, SETTINGS)
    for override in overrides:
        refuse_unknown(override, (*SETTINGS, "match", "output"))


def _keywords_by_input(content: Mapping[str, Any], folder: Path, summary: str) -> dict[Found, dict[str, Any]]:
    """Each input's output template and settings, with its overrides applied in the file's order."""
    shared = {"output": _text(content, "output"), **content.get("settings", {})}
    inputs: dict[str, Found] = {}
    for found in (found for pattern in _patterns(content, "inputs") for found in find(pattern, folder)):
        # A pattern such as *.zarr also matches what an earlier run wrote beside the inputs.
        is_summary = found.location == summary and is_unedited_summary(Path(summary))
        if not is_summary and not _is_earlier_output(found.location):
            inputs.setdefault(_composed(found.location), found)
    if not inputs:
        raise InputError("inputs matches only streamtrack's own results; name the stacks to track")
    keywords = {location: dict(shared) for location in inputs}
    for override in content.get("override", []):
        for pattern in _patterns(override, "match"):
            matched = keywords.keys() & {_composed(found.location) for found in find(pattern, folder)}
            if not matched:
                raise InputError(
                    f"the override for {name_of(pattern)!r} matches none of the inputs; write it as inputs is"
                )
            for location in matched:
                keywords[location] |= {name: value for name, value in override.items() if name != "match"}
    return {inputs[location]: given for location, given in keywords.items()}


def _is_earlier_output(location: str) -> bool:
    """An input that cannot be looked into is kept, to fail in its own turn."""
    with suppress(StreamtrackError):
        return is_result(location)
    return False


def _job(found: Found, keywords: dict[str, Any], folder: Path) -> Item:
    with _about(str(found.below)):
        names = [name for name in ("output", *PATH_SETTINGS) if name in keywords]
        keywords |= {name: located(found.named(_text(keywords, name)), folder) for name in names}
        output = keywords.pop("output")
        return Item(found.location, output, Options.of(**keywords))


def _check_outputs(jobs: Sequence[Item], summary: str) -> None:
    """Refuse outputs that coincide or nest, as they would on a disk that ignores case too."""
    owners: dict[tuple[str, ...], str] = {_parts(summary): "the summary"}
    for job in jobs:
        if (parts := _parts(job.output)) in owners:
            raise InputError(
                f"{owners[parts]} and {name_of(job.source)} would both be written to {name_of(job.output)}; "
                "tell them apart with {name}, {parent} or {path} in output"
            )
        owners[parts] = name_of(job.source)
    for parts, owner in owners.items():
        for length in range(len(parts)):
            if outer := owners.get(parts[:length]):
                raise InputError(f"{owner} would be written inside the result of {outer}; end output with .zarr")


def _check_summary(summary: str, reads: Sequence[str]) -> None:
    if "://" in summary:
        raise InputError("summary is a URL; give a local path")
    if _parts(summary) in map(_parts, reads):
        raise InputError(f"the summary would replace {summary}, which the pipeline reads; choose another")


def _parts(location: str) -> tuple[str, ...]:
    resolved = location if "://" in location else Path(os.path.realpath(location)).as_posix()
    return tuple(_composed(resolved).casefold().split("/"))


def _composed(location: str) -> str:
    """One spelling for accents, which macOS lists apart from their letters and keyboards type joined."""
    return unicodedata.normalize("NFC", location)


def _patterns(table: Mapping[str, Any], key: str) -> list[str]:
    given = table.get(key)
    return [_text({key: pattern}, key) for pattern in (given if given and isinstance(given, list) else [given])]


def _text(table: Mapping[str, Any], key: str, default: str | None = None) -> str:
    value = table.get(key, default)
    if not (isinstance(value, str) and value):
        raise InputError(f"{key} is {'missing' if value is None else repr(value)}; give a path in quotes")
    return value
