"""The runs that a study finds finished: checking that their scores still stand, or setting them aside."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack

from vidcap.errors import VidcapError, some
from vidcap.studies.jobs import Job, make_jobs
from vidcap.studies.plan import Study

log = logging.getLogger(__name__)


class Checks:
    """Checks each finished run once. Changed data is refused, and the rest is kept for the notes under the table."""

    def __init__(self) -> None:
        self._warnings: dict[Job, list[str]] = {}

    def check(self, jobs: Sequence[Job]) -> None:
        due = [job for job in jobs if job.finished and job not in self._warnings]
        if due:
            log.info("Checking the data and code of %d finished run(s)", len(due))

        for job in due:
            try:
                self._warnings[job] = job.check_finished()
            except VidcapError as error:
                raise VidcapError(f"{job}: {error}") from error
        for sentence in self._sentences(due):
            log.warning("%s", sentence)

    def notes(self) -> list[str]:
        return [f"Warning: {sentence}." for sentence in self._sentences(list(self._warnings))]

    def _sentences(self, jobs: Sequence[Job]) -> list[str]:
        """One for each kind of warning, however many runs it is about."""
        names_by_kind = defaultdict(list)
        for job in jobs:
            for warning in self._warnings[job]:
                kind = warning.replace(str(job.folder.path), "the run")
                names_by_kind[kind].append(f"{job.arm} (seed {job.seed})")
        return [f"for {some(names)}, {kind}" for kind, names in names_by_kind.items()]


def set_aside(study: Study) -> None:
    """Set all its runs aside now. Their commands get no `--fresh`, with which a requeued job would start over."""
    jobs = make_jobs(study, test=False)
    while True:
        folders = [job.folder for job in jobs if job.folder.path.exists()]
        with ExitStack() as locks:
            for folder in folders:
                locks.enter_context(folder.locked())  # a run in progress stops this before anything has moved
            for folder in folders:
                folder.set_aside()

        # The same run may have a second folder, under another spelling of its paths.
        jobs = make_jobs(study, test=False)
        if not any(job.folder.exists for job in jobs):
            return
