"""Pages from the templates in this package. Every value that a template is given is escaped as text."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from streamtrack.export.files import MARK
from streamtrack.export.images import OME_UNITS


def write_page(path: Path, template: str, /, **values: Any) -> None:
    """Fill a template, and write it as it is made, so that a page of any length takes little memory."""
    with path.open("w", encoding="utf-8", errors="replace", newline="\n") as file:
        file.writelines(_environment().get_template(template).generate(mark=MARK, **values))


def text_of(value: Any) -> str:
    """A value of a table or of JSON, to four significant digits or to a whole number."""
    if isinstance(value, list | tuple):
        return ", ".join(f"[{text_of(entry)}]" if isinstance(entry, list) else text_of(entry) for entry in value)
    if isinstance(value, bool):
        return "yes" if value else "no"
    if value is None or (isinstance(value, float) and np.isnan(value)):
        return ""
    if isinstance(value, float):
        return f"{value:.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"
    return str(value)


def unit_text(unit: str | None, power: int = 1) -> str:
    """A unit of length, area or volume. Without a name, it is that of the spacing."""
    return (OME_UNITS[unit] if unit else "units") + ("", "²", "³")[power - 1]


def flattened(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Nested JSON as rows of a name and a text, without what has no value."""
    for name, value in values.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{prefix}{name}: ")
        elif value not in (None, "", []):
            yield prefix + name.replace("_", " "), text_of(value)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        lstrip_blocks=True,
    )
    environment.filters |= {"text": text_of, "unit": unit_text, "count": "{:,}".format}
    return environment
