"""Progress on stderr: a bar on a terminal, and plain lines anywhere else."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from streamtrack._simd.jit import announce_compiling
from streamtrack.core.progress import Progress

#: Plain lines for each stage.
LINES = 10


@contextmanager
def progress_display() -> Iterator[Progress]:
    announce_compiling(lambda: print("Compiling kernels; later runs reuse them.", file=sys.stderr, flush=True))
    if not sys.stderr.isatty():
        yield _print_line
        return
    from rich.console import Console
    from rich.progress import Progress as Bar

    with Bar(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("starting", total=None)

        def show(stage: str, done: int, total: int) -> None:
            if done == 0:
                bar.reset(task, description=stage, total=total)
            bar.update(task, completed=done)

        yield show


def _print_line(stage: str, done: int, total: int) -> None:
    if total > 1 and done and (LINES * done // total) > (LINES * (done - 1) // total):
        sys.stderr.write(f"{stage}: {done} of {total}\n")
