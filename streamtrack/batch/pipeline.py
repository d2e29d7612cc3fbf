"""A pipeline: its inputs, found and checked, and an item of work for each input and time point."""

import os
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from streamtrack.batch.commands import Seed
from streamtrack.batch.description import Description, Export, path_text
from streamtrack.batch.paths import Found, find, located
from streamtrack.batch.receipts import HIDDEN, digest_of, has_receipt
from streamtrack.batch.summary import is_summary_without_receipt
from streamtrack.core.locations import is_url, name_of, without_credentials
from streamtrack.errors import InputError, StreamtrackError
from streamtrack.execute.keywords import OPTIONS, options_in
from streamtrack.execute.options import Options
from streamtrack.execute.resources import Resources
from streamtrack.io.volume import open_volume
from streamtrack.store.results import is_result

ALL_TIMES = "all"


@dataclass(frozen=True)
class Item:
    """One time point of one input, and all that is to be made of it. Paths are absolute.

    Attributes
    ----------
    rows
        Where it keeps its rows of the cohort table, if there is one.
    record
        Where it keeps its figures and its thumbnail.
    reads
        The paths and URLs that its job reads.
    """

    command: str
    source: str
    time: int
    seed: Seed
    output: str
    options: Options
    exports: list[Export]
    rows: Export | None
    record: Path
    needs_thumbnail: bool
    reads: list[str]

    @property
    def writes(self) -> list[str]:
        return [self.output, *(export.file for export in self.exports)]

    @property
    def label(self) -> str:
        """Its input's name without credentials, and its time point if one was chosen."""
        return name_of(self.source) + ("" if self.options.selection.time is None else f" at time {self.time}")


class Input(NamedTuple):
    """An input, the positions of the overrides that match it, and the number of its items."""

    found: Found
    overrides: tuple[int, ...]
    time_count: int = 1


@dataclass(frozen=True)
class Pipeline:
    """Only the inputs' names are held. Items are made as they are needed, so that an archive may be of any length."""

    path: Path
    description: Description
    inputs: list[Input]
    given_resources: Mapping[str, Any]

    @classmethod
    def read(cls, path: Path, resources: Mapping[str, Any]) -> Self:
        """Check all that can be known without reading a voxel. `resources` replace the file's."""
        with _about(str(path)):
            description = Description.read(path)
            pipeline = cls(path.absolute(), description, _find_inputs(description, path.absolute().parent), resources)
            pipeline = replace(pipeline, inputs=[pipeline._with_time_count(each) for each in pipeline.inputs])
            pipeline = pipeline._without_own_files()
            pipeline._check_writes()
        return pipeline

    def __len__(self) -> int:
        return sum(each.time_count for each in self.inputs)

    def __iter__(self) -> Iterator[Item]:
        for each in self.inputs:
            keywords = self._keywords(each)
            for time in range(each.time_count):
                with _about(each.found.below):
                    item = self._item(each.found, keywords | ({"time": time} if _is_time_lapse(keywords) else {}))
                yield item

    @property
    def summary(self) -> Path:
        return self._located(self.description.summary)

    @property
    def table(self) -> Path | None:
        return self._located(self.description.table.file) if self.description.table else None

    @property
    def index(self) -> Path | None:
        return self._located(self.description.index) if self.description.index else None

    @property
    def own_files(self) -> dict[str, Path]:
        """The files that are about all inputs, by what they are."""
        files = {"the summary": self.summary, "the table": self.table, "the index": self.index}
        return {name: file for name, file in files.items() if file}

    @property
    def records(self) -> Path:
        """The folder of what is kept from one run for the next."""
        return self.summary.parent / HIDDEN / "records"

    @property
    def resources(self) -> Resources:
        keywords = {**self.description.shared, **self.given_resources}
        return Resources(**{name: keywords[name] for name in options_in("resources") if name in keywords})

    def _located(self, name: str) -> Path:
        return Path(located(name, self.path.parent))

    def _keywords(self, each: Input) -> dict[str, Any]:
        keywords = dict(self.description.shared)
        for position in each.overrides:
            keywords |= self.description.overrides[position][1]
        return {**keywords, **self.given_resources}

    def _item(self, found: Found, keywords: dict[str, Any]) -> Item:
        time = keywords.get("time", 0)
        if not (type(time) is int or (isinstance(time, str) and time.isdecimal())):
            raise InputError(f'time is {time!r}; give a time point, from 0, or "{ALL_TIMES}"')
        reads = [found.location]

        def placed(key: str, template: Any) -> str:
            return located(found.named(path_text(key, template), int(time)), self.path.parent)

        def read(key: str, template: Any) -> str:
            reads.append(placed(key, template))
            return reads[-1]

        output = placed("output", keywords.pop("output"))
        exports = [replace(export, file=placed("exports", export.file)) for export in keywords.pop("exports")]
        seed = keywords.pop("seed", None)
        if isinstance(seed, dict) and all(index.isdecimal() for index in seed):
            seed = {int(index): read("seed", template) for index, template in seed.items()}
        elif seed is not None:
            seed = read("seed", seed)
        keywords |= {name: read(name, template) for name, template in keywords.items() if OPTIONS[name].is_path}
        options = Options.of(**keywords)
        command = self.description.command
        table = self.description.table
        if table and command == "track" and "surface" not in options.fields:
            raise InputError('a table lists objects; give command = "segment", or fields = ["surface"] in [settings]')
        # A name that outlasts a move of the whole archive.
        record = self.records / digest_of(name_of(output) if is_url(output) else os.path.relpath(output, self.records))
        rows = table and replace(table, file=f"{record}{Path(table.file).suffix.lower()}")
        has_index = self.description.index is not None
        return Item(command, found.location, int(time), seed, output, options, exports, rows, record, has_index, reads)

    def _with_time_count(self, each: Input) -> Input:
        keywords = self._keywords(each)
        if not _is_time_lapse(keywords):
            return each
        with _about(each.found.below):
            options = self._item(each.found, keywords | {"time": 0}).options
        try:
            volume = open_volume(each.found.location, replace(options.selection, mask=None), options.spacing)
        except Exception:  # it is kept, to fail in its own turn
            return each
        return each._replace(time_count=volume.time_count)

    def _without_own_files(self) -> Self:
        """A pattern such as *.tif also matches what an earlier run wrote beside the inputs."""
        earlier = {each.found.location for each in self.inputs if has_receipt(each.found.location)}
        if earlier:
            own = {file for item in self for file in item.writes if file in earlier}
            earlier &= own | set(map(str, self.own_files.values()))
        if is_summary_without_receipt(self.summary):
            earlier.add(str(self.summary))
        inputs = [each for each in self.inputs if each.found.location not in earlier]
        if not inputs:
            raise InputError("inputs matches only streamtrack's own results; name the stacks to read")
        return replace(self, inputs=inputs)

    def _writes(self) -> Iterator[tuple[str, str]]:
        """Each file or store to be written, and whose it is."""
        yield from ((str(file), name) for name, file in self.own_files.items())
        yield from ((location, item.label) for item in self for location in item.writes)

    def _check_writes(self) -> None:
        """Refuse names that coincide or nest, as they would on a disk that ignores case too."""

        def owner_of(parts: tuple[str, ...]) -> str:
            return next(owner for location, owner in self._writes() if _parts(location) == parts)

        taken: set[int] = set()  # hashes, as the names of a large archive would take much memory
        for location, owner in self._writes():
            if hash(parts := _parts(location)) in taken:
                raise InputError(
                    f"{owner_of(parts)} and {owner} would both be written to {name_of(location)}; "
                    "tell them apart with {name}, {parent}, {path} or {time}"
                )
            taken.add(hash(parts))
        reads = {hash(_parts(location)) for item in self for location in item.reads} | {hash(_parts(str(self.path)))}
        for location, owner in self._writes():
            parts = _parts(location)
            for outer in (parts[:length] for length in range(len(parts)) if hash(parts[:length]) in taken):
                raise InputError(
                    f"{owner} would be written inside the result of {owner_of(outer)}; end output with .zarr"
                )
            # One input's result may calibrate others, and no job replaces a store that it reads.
            if hash(parts) in reads and not is_url(location) and Path(location).is_file():
                raise InputError(f"{owner} would replace {location}, which the pipeline reads; choose another name")


@contextmanager
def _about(subject: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{without_credentials(subject)}: {without_credentials(str(error))}") from None


def _is_time_lapse(keywords: Mapping[str, Any]) -> bool:
    return keywords.get("time") == ALL_TIMES


def _find_inputs(description: Description, folder: Path) -> list[Input]:
    inputs: dict[str, Input] = {}
    for found in (found for pattern in description.inputs for found in find(pattern, folder)):
        if not _is_earlier_result(found.location):
            inputs.setdefault(_composed(found.location), Input(found, ()))
    for position, (patterns, _) in enumerate(description.overrides):
        for pattern in patterns:
            matched = inputs.keys() & {_composed(found.location) for found in find(pattern, folder)}
            if not matched:
                raise InputError(
                    f"the override for {name_of(pattern)!r} matches none of the inputs; write it as inputs is"
                )
            for location in matched:
                inputs[location] = inputs[location]._replace(overrides=(*inputs[location].overrides, position))
    return list(inputs.values())


def _is_earlier_result(location: str) -> bool:
    """An input that cannot be looked into is kept, to fail in its own turn."""
    with suppress(StreamtrackError):
        return is_result(location)
    return False


def _parts(location: str) -> tuple[str, ...]:
    resolved = location if is_url(location) else os.path.realpath(location).replace(os.sep, "/")
    return tuple(_composed(resolved).casefold().split("/"))


def _composed(location: str) -> str:
    """One spelling for accents, which macOS lists apart from their letters and keyboards type joined."""
    return unicodedata.normalize("NFC", location)
