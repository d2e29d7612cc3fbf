"""The parts of the report's page, as HTML. Text is escaped here, unless a parameter says that it is markup."""

import base64
import io
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import numpy as np
from PIL import Image

#: Pictures up to this many pixels a side are enlarged as sharp squares. Larger ones are smoothed as they shrink,
#: or thin contours would drop out.
COARSE_PIXELS = 600
JPEG_QUALITY = 90
#: Columns of a chart. Where there are more slices, a column spans the lowest and highest value of several.
COLUMNS = 1000


def text_of(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(f"[{text_of(entry)}]" if isinstance(entry, list) else text_of(entry) for entry in value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return "" if np.isnan(value) else np.format_float_positional(value, 5, fractional=False, trim="-")
    return str(value)


def paragraph(text: str, kind: str = "") -> str:
    return f'<p class="{kind}">{escape(text)}</p>'


def pair(*markup: str) -> str:
    return f'<div class="pair">{"".join(markup)}</div>'


def table(headings: Sequence[str], markup: Iterable[Sequence[str]], slices: Sequence[int] = ()) -> str:
    """Rows of cells. Given `slices`, a click on each row shows its slice."""
    lines = ["".join(f"<th>{escape(heading)}</th>" for heading in headings).join(("<tr>", "</tr>"))]
    for at, cells in enumerate(markup):
        opening = f'<tr data-slice="{slices[at]}">' if slices else "<tr>"
        lines.append(opening + "".join(f"<td>{cell}</td>" for cell in cells) + "</tr>")
    return f'<div class="table"><table>{"".join(lines)}</table></div>'


def figure(caption: str, aspect: float, picture: Image.Image, marks: Image.Image | None = None) -> str:
    """A picture at its physical width to height, under a layer of marks that can be switched off."""
    layers = f'<img alt="{escape(caption)}" src="{_data_url(picture)}">'
    if marks:
        layers += f'<img alt="" class="marks" src="{_data_url(marks)}">'
    kind = "plane coarse" if max(picture.size) <= COARSE_PIXELS else "plane"
    return (
        f'<figure><div class="{kind}" style="--aspect: {aspect:.6f}">{layers}</div>'
        f"<figcaption>{escape(caption)}</figcaption></figure>"
    )


def chart(title: str, values: np.ndarray, top: float, top_label: str, flagged: Sequence[int]) -> str:
    """A curve from 0 to `top`, with gaps at NaN and a tick at each flagged slice. One unit across is one slice."""
    starts = np.arange(0, len(values), -(-len(values) // COLUMNS))
    lows, highs = (100 - 100 * extreme.reduceat(values, starts) / top for extreme in (np.fmin, np.fmax))
    path, pen = [], "M"
    for start, low, high in zip(starts, lows, highs, strict=True):
        if not np.isnan(low):
            path.append(f"{pen}{start + 0.5},{low:.1f}V{high:.1f}")
        pen = "M" if np.isnan(low) else "L"
    ticks = "".join(f"M{index + 0.5},0V100" for index in flagged)
    return f"""<figure class="chart"><figcaption>{escape(title)}</figcaption>
<span class="top">{escape(top_label)}</span>
<svg viewBox="0 -2 {len(values)} 104" preserveAspectRatio="none" role="img" aria-label="{escape(title)}">
<path class="flags" d="{ticks}"/><path class="curve" d="{"".join(path)}"/><path class="cursor" d="M0.5,-2V102"/></svg>
<span class="bottom">0</span><span class="ends"><span>slice 0</span><span>{len(values) - 1:,}</span></span></figure>"""


def _data_url(picture: Image.Image) -> str:
    """Grey images are noisy, and only JPEG makes them small. Results stay exact."""
    kind, encoded = "jpeg" if picture.mode == "L" else "png", io.BytesIO()
    picture.save(encoded, kind, quality=JPEG_QUALITY, compress_level=3)
    return f"data:image/{kind};base64,{base64.b64encode(encoded.getvalue()).decode()}"
