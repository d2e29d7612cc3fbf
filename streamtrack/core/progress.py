"""How a job tells of its progress. Displays only listen."""

from collections.abc import Callable

#: Called with a stage's name, the steps done in it, and its steps in all. Calls may come from any thread, but one at a
#: time. An exception that it raises cancels the job, and reaches the caller.
Progress = Callable[[str, int, int], None]


def silent(stage: str, done: int, total: int) -> None:
    """The progress of a job that nobody watches."""
