"""The page that lists a pipeline's inputs, with those that most need a look first."""

import hashlib
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from streamtrack.batch.description import PAGES
from streamtrack.batch.ledger import Ledger
from streamtrack.batch.pipeline import Pipeline

#: The figures by which inputs are compared. Each is a positive number, or None.
COMPARED: dict[str, Callable[[dict[str, Any]], float | None]] = {
    "the number of regions": lambda figures: figures["regions"] and figures["regions"] + 1,
    "the number of contour voxels": lambda figures: figures["contour_voxels"],
    "the objects' diameter": lambda figures: figures["diameter"],
    "the share of the darkest phase": lambda figures: (figures["phase_shares"] or [None])[0],
    "the number of phases": lambda figures: len(figures["phase_shares"] or []),
    "sigma": lambda figures: figures["sigma"] and figures["sigma"][-1],
    "the noise": lambda figures: figures["noise"],
    "the voxels' volume": lambda figures: math.prod(figures["spacing"]),
}
#: An outlier is this many robust standard deviations from the median, in its logarithm, and at least this ratio.
OUTLIER_DEVIATIONS = 3.5
OUTLIER_RATIO = 1.3
#: The standard deviation of a normal distribution, over its median absolute deviation.
MAD_TO_DEVIATION = 1.4826
#: Of fewer inputs, none can be told to be the odd one.
FEWEST_COMPARED = 3


def index_recipe(pipeline: Pipeline, ledger: Ledger) -> str:
    digest = hashlib.sha256(repr((pipeline.path, pipeline.table)).encode())
    for entry in ledger:
        digest.update(repr(replace(entry, status="")).encode())  # the page does not say which run did what
    return digest.hexdigest()[:32]


def write_index(path: Path, pipeline: Pipeline, ledger: Ledger) -> None:
    """Write the page at `path`, with links that hold at the pipeline's `index`."""
    from streamtrack.report.rendering import write_page

    folder = (pipeline.index or path).parent
    log_ratios, oddness = _compared(ledger)
    has_failed = np.array([entry.status == "failed" for entry in ledger])
    has_warning = np.array([bool(entry.warnings) for entry in ledger])
    worst = oddness.max(axis=1)
    is_outlier = worst > 1
    order = np.lexsort((-np.where(is_outlier, worst, 0), ~has_warning, ~has_failed))

    def link(file: str | Path) -> dict[str, Any]:
        # Escaped, and led by "./", so that no name can pass for a scheme, a query or a fragment.
        relative = Path(os.path.relpath(file, folder)).as_posix()
        name = Path(file).name
        return {"url": f"./{quote(os.fsencode(relative))}", "name": name, "is_report": name.lower().endswith(PAGES)}

    def rows() -> Iterator[dict[str, Any]]:
        for position in order.tolist():
            entry = ledger[position]
            ratios = zip(COMPARED, np.exp(log_ratios[position]), oddness[position], strict=True)
            yield {
                "entry": entry,
                "name": entry.input.removeprefix(f"{pipeline.path.parent}{os.sep}"),
                "links": [link(file) for file in entry.exports],
                "outliers": [f"{name} is {ratio:.3g} times the median" for name, ratio, odd in ratios if odd > 1],
            }

    write_page(
        path,
        "index.html",
        title=pipeline.path.name,
        total=len(ledger),
        failed=int(has_failed.sum()),
        odd=int(((has_warning | is_outlier) & ~has_failed).sum()),
        has_times=any(entry.time for entry in ledger),
        table=pipeline.table and link(pipeline.table),
        rows=rows(),
    )


def _compared(ledger: Ledger) -> tuple[np.ndarray, np.ndarray]:
    """For each entry and figure: the logarithm of its ratio to the median, and that over the limit for an outlier."""
    logs = np.full((len(ledger), len(COMPARED)), np.nan)
    for position, entry in enumerate(ledger):
        if entry.figures:
            logs[position] = [math.log(figure(entry.figures) or math.nan) for figure in COMPARED.values()]
    oddness = np.zeros_like(logs)
    for values, odd in zip(logs.T, oddness.T, strict=True):
        known = ~np.isnan(values)
        if known.sum() >= FEWEST_COMPARED:
            values -= np.median(values[known])
            deviation = MAD_TO_DEVIATION * np.median(abs(values[known]))
            odd[known] = abs(values[known]) / max(OUTLIER_DEVIATIONS * deviation, math.log(OUTLIER_RATIO))
    return logs, oddness
