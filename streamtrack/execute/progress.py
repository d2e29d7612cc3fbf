"""How a job tells of its progress. Displays only listen."""

from collections.abc import Callable

#: Called, from any thread, with a stage's name, the steps done in it, and its steps in all.
Progress = Callable[[str, int, int], None]


def silent(stage: str, done: int, total: int) -> None:
    """The progress of a job that nobody watches."""
