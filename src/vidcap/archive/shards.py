"""A job's shards as commands, for the launcher that studies use."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from vidcap.archive.job import Job
from vidcap.studies.processes import VIDCAP, Command

TRIES = 2


@dataclass
class Shard:
    job: Job
    arguments: Sequence[str]  # of `vidcap caption` for the whole job
    folder: Path

    def __str__(self) -> str:
        return "shard {}/{}".format(*self.job.shard)

    @property
    def log_file(self) -> Path:
        return self.folder / "shard-{}-of-{}.log".format(*self.job.shard)

    @property
    def finished(self) -> bool:
        return not self.job.untried()

    def command(self, variables: Mapping[str, str] | None = None) -> Command:
        self.folder.mkdir(parents=True, exist_ok=True)
        arguments = [*VIDCAP, "caption", "--shard={}/{}".format(*self.job.shard), *self.arguments]
        return Command(arguments, dict(variables or {}), self.log_file)


def run_shards(
    job: Job, count: int, arguments: Sequence[str], folder: Path, launch: Callable[[Sequence[Shard]], None]
) -> list[Shard]:
    """A shard that dies is started once more. Returns those that are still not finished."""
    left = [Shard(replace(job, shard=(part, count)), arguments, folder) for part in range(1, count + 1)]
    for _ in range(TRIES):
        if left:
            launch(left)
        left = [shard for shard in left if not shard.finished]
    return left
