"""One self-contained HTML page for checking a result."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from streamtrack.core.boxes import shape_of
from streamtrack.core.locations import Location, name_of
from streamtrack.core.progress import Progress, silent
from streamtrack.errors import InputError
from streamtrack.execute.pool import Pool, local_pool
from streamtrack.export.files import new_file, reads_of
from streamtrack.io.selection import Selection
from streamtrack.report.charts import Chart
from streamtrack.report.encoding import GreyCodes, data_url, plane_data
from streamtrack.report.flags import carried_share, flag_slices
from streamtrack.report.notices import notices_of
from streamtrack.report.objects import MEASURES, SPECK_VOXELS, Listing
from streamtrack.report.overlay import CONTOUR_COLOUR, HEAT_COLOURS, ID_COLOURS, PALETTE
from streamtrack.report.rendering import flattened, unit_text, write_page
from streamtrack.report.stack import Stack, open_input
from streamtrack.report.views import Views, draw_overview, read_views

SUFFIXES = (".html", ".htm")
#: Flagged slices to list, worst first.
MOST_FLAGS = 100
#: The usual grey windows of medical CT, as black and white in Hounsfield units.
CT_WINDOWS = {"soft tissue": (-160, 240), "lung": (-1350, 150), "bone": (-450, 1050)}
#: A scan with intensities below this has air in Hounsfield units.
HOUNSFIELD_AIR = -900


def write_report(
    location: str | os.PathLike[str],
    file: str | os.PathLike[str],
    *,
    source: Any = None,
    channel: int | str | None = None,
    time: int | None = None,
    centre: Sequence[int] | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> list[str]:
    """Write the page of a stored result or a label volume, and return the notices that it shows.

    `source` is the image to show it over, and `centre` a z, y, x voxel of that image. For a label volume, `channel`
    and `time` choose among those of `source`.
    """
    if not str(file).lower().endswith(SUFFIXES):
        raise InputError(f"the report's name is {name_of(file)}; give one that ends in .html")
    stack, notices = _opened(location, source, Selection(channel=channel, time=time))
    reads = [*reads_of(stack.result), *(place for volume in stack.volumes for place in volume.locations)]
    with new_file(file, overwrite, reads) as path:
        write_report_page(path, Location.of(location).filename, stack, local_pool(progress=progress), centre, notices)
    return notices


def _opened(location: str | os.PathLike[str], source: Any, selection: Selection) -> tuple[Stack, list[str]]:
    """The stack to show, and why it lacks its input, if it does."""
    from streamtrack.objects.opening import result_in

    result = result_in(location)
    if result is None:
        notices = ["No image is shown under these labels. Name it with --input."] if source is None else []
        return Stack.of_labels(location, source, selection), notices
    if selection != Selection():
        raise InputError("a result is shown over its own channel and time; leave out --channel and --time")
    orientation = result.provenance.orientation
    try:
        return Stack(result, open_input(result, source), orientation), []
    except InputError as error:
        if source is not None:
            raise
        return Stack(result, None, orientation), [f"The input is not shown: {error}. Name it with --input."]


def write_report_page(
    path: Path, title: str, stack: Stack, pool: Pool, centre: Sequence[int] | None = None, notices: Sequence[str] = ()
) -> None:
    """Write the page at `path`, whatever is there."""
    centre = centre and _voxel_in(stack, centre)
    counts = stack.result.counts()
    flags = flag_slices(*counts) if counts else []
    listing = Listing.of(stack, pool)
    views = read_views(stack, listing, centre, [flag.slice for flag in flags[:MOST_FLAGS]], pool)
    codes = GreyCodes.fitted([plane.image for plane in views.slices])
    colours = listing.colours(stack.spacing)
    overview = draw_overview(stack, views.slices[views.opening])
    settings = stack.result.provenance.to_dict()
    settings.pop("regions", None)
    write_page(
        path,
        "report.html",
        title=title,
        stack=stack,
        notices=[*notices, *notices_of(stack.result)],
        windows=_windows(codes, stack),
        views=views,
        is_partial=shape_of(views.slices[0].box)[1:] != stack.shape[1:],
        listing=listing,
        swatches=[PALETTE[colour] for colour in colours],
        palette=PALETTE,
        phases=_phases(views),
        measures={name: MEASURES[name] for name in listing.measures},
        speck_voxels=SPECK_VOXELS,
        charts=_charts(*counts) if counts else [],
        flags=sorted(flags[:MOST_FLAGS]),
        flag_count=len(flags),
        shown={plane.index for plane in views.slices},
        overview=overview and {"url": data_url(overview[0], "png"), "aspect": overview[1]},
        settings=flattened(settings),
        data=_script_data(stack, views, codes, pool)
        | {"colours": {str(each.id): colour for each, colour in zip(listing.objects, colours, strict=True)}},
    )


def _voxel_in(stack: Stack, centre: Sequence[int]) -> tuple[int, ...]:
    """A z, y, x index of the uncropped input, as the stack's own."""
    start = np.array(stack.orientation.zyx(stack.start))
    voxel = centre - start
    if (voxel < 0).any() or (voxel >= stack.result.shape).any():
        last = start + stack.result.shape - 1
        raise InputError(f"centre is {list(centre)}; give a z, y, x index from {start.tolist()} to {last.tolist()}")
    return stack.orientation.swept(voxel.tolist())


def _script_data(stack: Stack, views: Views, codes: GreyCodes, pool: Pool) -> dict[str, Any]:
    """What the page's script draws from."""
    unit = stack.result.geometry.unit
    groups = {"slices": views.slices, "closeUps": views.close_ups, "orthogonal": views.orthogonal}
    threads = pool.on_this_machine()
    return {
        **{
            name: threads.gather(lambda plane: plane_data(plane, stack, codes), group) for name, group in groups.items()
        },
        "opening": views.opening,
        "intensities": codes.intensities.tolist(),
        "window": codes.window,
        "hasInput": stack.volume is not None,
        "noun": stack.id_variable,
        "unit": unit and unit_text(unit),
        "palette": ID_COLOURS.tolist(),
        "contourColour": CONTOUR_COLOUR,
        "heat": HEAT_COLOURS.tolist() if "evidence" in stack.layers else None,
    }


def _windows(codes: GreyCodes, stack: Stack) -> dict[str, Sequence[float]]:
    """The grey windows on offer, by name."""
    low, high = codes.intensities[[0, -1]].tolist()
    is_ct = low < HOUNSFIELD_AIR and stack.result.geometry.affine is not None
    return {"auto": codes.window, "full": (low, high), **(CT_WINDOWS if is_ct else {})}


def _phases(views: Views) -> range:
    return range(1, 1 + max(int(plane.layers.get("phase", np.uint8(0)).max()) for plane in views.slices))


def _charts(counts: np.ndarray, carried: np.ndarray) -> list[Chart]:
    most = max(int(counts.max()), 1)
    return [
        Chart.of("Contour pixels", counts, most, f"{most:,}"),
        Chart.of("Share carried from the previous slice", carried_share(counts, carried), 1, "100%"),
    ]
