"""The JSON file that says how each input of a pipeline ended."""

import json
from pathlib import Path

from streamtrack.batch.ledger import Ledger
from streamtrack.batch.receipts import has_receipt

ABOUT = "a pipeline's summary, written by streamtrack"
#: Far above the summary of any archive. A larger file is something else, and is not read.
LARGEST_BYTES = 2**28


def write_summary(path: Path, ledger: Ledger) -> None:
    """Write it a line an input."""
    with path.open("w", encoding="utf-8") as file:
        file.write(f'{{"about": {json.dumps(ABOUT)},\n"counts": {json.dumps(ledger.counts())},\n"inputs": [')
        for position, entry in enumerate(ledger):
            fields = {"input": entry.input, "time": entry.time, "output": entry.output, "status": entry.status}
            fields |= {"error": entry.error} if entry.error else {}
            fields |= {**entry.figures, "exports": entry.exports, "warnings": entry.warnings}
            file.write(("\n" if position == 0 else ",\n") + json.dumps(fields))
        file.write("\n]}\n")


def is_summary_without_receipt(path: Path) -> bool:
    """Whether this is a summary as the first release wrote it, which kept no receipts."""
    try:
        text = "" if has_receipt(str(path)) or path.stat().st_size > LARGEST_BYTES else path.read_text("utf-8")
        stored = json.loads(text)
        content = {"about": ABOUT, "counts": stored["counts"], "inputs": stored["inputs"]}
    except (OSError, ValueError, KeyError, TypeError):
        return False
    return text == json.dumps(content, indent=1) + "\n"
