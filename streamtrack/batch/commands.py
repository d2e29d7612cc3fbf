"""The commands that a pipeline can run."""

from collections.abc import Callable
from dataclasses import dataclass

from streamtrack.api import stored_tracking, track
from streamtrack.core.progress import Progress
from streamtrack.execute.job import Job
from streamtrack.execute.keywords import options_of
from streamtrack.execute.options import Options
from streamtrack.execute.stored import StoredJob
from streamtrack.following import follow
from streamtrack.segmenting import segment

#: A volume's path, or the paths of 2D images by slice.
Seed = str | dict[int, str] | None


@dataclass(frozen=True)
class Command:
    """A public function, and how to open its stored job from an input, a seed, an output, options and progress."""

    function: Callable[..., object]
    open: Callable[[str, Seed, str, Options, Progress], StoredJob]

    @property
    def settings(self) -> list[str]:
        # Overwriting is asked for on the command line: in a file it would outlast the one run that it was meant for.
        names = [name for name in options_of(self.function) if name != "overwrite"]
        return [*names, "seed"] if self.function is follow else names


def _tracking(source: str, _seed: Seed, output: str, options: Options, progress: Progress) -> StoredJob:
    return stored_tracking(source, output, options, progress)


def _segmenting(source: str, _seed: Seed, output: str, options: Options, progress: Progress) -> StoredJob:
    from streamtrack.segmenting.job import StoredSegmenting

    return StoredSegmenting(Job.open(source, options, progress), output)


def _following(source: str, seed: Seed, output: str, options: Options, progress: Progress) -> StoredJob:
    from streamtrack.following.job import Following, StoredFollowing

    return StoredFollowing(Following.open(source, seed, options, progress), output)


COMMANDS = {
    "track": Command(track, _tracking),
    "segment": Command(segment, _segmenting),
    "follow": Command(follow, _following),
}
