"""Write docs/reference.md from the docstrings of the public names. A test fails when the page is out of date.

python scripts/reference.py
"""

import inspect
import re
import textwrap
from pathlib import Path

import streamtrack

PAGE = Path(__file__).parents[1] / "docs" / "reference.md"
#: These come first, in this order, and the other names follow alphabetically.
LEADING = ("segment", "follow", "track", "track_slices", "open_stack", "open_result", "surface_table", "export_result")
INTRODUCTION = """# Python reference

<!-- Written by scripts/reference.py. Edit the docstrings, and run it again. -->

Everything here is `streamtrack.NAME`. Triples are always in z, y, x order. The commands take the same options:
`min_volume=50` is `--min-volume 50`, and `streamtrack COMMAND --help` lists them."""
#: The numpydoc sections that list names, each with an indented meaning, and the heading of their first column.
LISTS = {"Parameters": "Parameter", "Attributes": "Attribute"}


def page() -> str:
    others = sorted(set(streamtrack.__all__) - set(LEADING), key=lambda name: (name[0].isupper(), name))
    names = [*LEADING, *others]
    contents = ", ".join(f"[`{name}`](#{name.lower()})" for name in names)
    return "\n\n".join([INTRODUCTION, contents, *map(entry, names)]) + "\n"


def entry(name: str) -> str:
    thing = getattr(streamtrack, name)
    description, *sections = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(thing), flags=re.MULTILINE)
    parts = [f"## {name}"]
    if inspect.isfunction(thing):
        parts.append(f"```text\n{signature(name, thing)}\n```")
    parts.append(markdown(description))
    parts += [section(title, text) for title, text in zip(sections[::2], sections[1::2], strict=True)]
    return "\n\n".join(parts)


def signature(name: str, function) -> str:
    """The call with its defaults, and without the annotations that would bury them."""
    parameters = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return textwrap.fill(f"{name}{inspect.Signature(parameters)}", 100, subsequent_indent="    ")


def section(title: str, text: str) -> str:
    if title == "Examples":
        return f"```pycon\n{text.strip()}\n```"
    items = [
        (heading.partition(" : "), markdown(" ".join(meaning.split())))
        for heading, meaning in re.findall(r"^(\S.*)\n?((?: .*\n?)*)", text, re.MULTILINE)
    ]
    if title in LISTS:
        rows = [f"| {LISTS[title]} | Meaning |", "|---|---|"]
        for (names, _, kind), meaning in items:
            choices = f" One of {kind.strip('{}')}." if kind.startswith("{") else ""
            rows.append(f"| `{names}` | " + f"{meaning}{choices}".replace("|", r"\|") + " |")
        return "\n".join(rows)
    if title in ("Returns", "Yields", "Raises"):
        return "\n\n".join(f"**{title}** `{heading[0]}`. {meaning}" for heading, meaning in items)
    return f"**{title}.** {markdown(text)}"


def markdown(text: str) -> str:
    return text.strip().replace("``", "`")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
