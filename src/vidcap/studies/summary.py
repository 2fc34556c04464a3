"""From a study's finished runs to its comparison."""

import statistics
from collections.abc import Sequence

from vidcap.reports.comparison import Comparison, Row, add_measures, compare
from vidcap.reports.trials import trial_of_run
from vidcap.studies import consistency
from vidcap.studies.jobs import DecodeJob, Job
from vidcap.studies.plan import Arm, Study


def summarize(study: Study, jobs: Sequence[Job], split: str) -> Comparison:
    finished: dict[str, list[Job]] = {arm.name: [] for arm in study.arms}
    for job in jobs:
        if job.arm in finished and job.finished:  # a shared warm-up is no arm
            finished[job.arm].append(job)
            if not job.folder.has_test_clips:
                split = "val"

    rows = []
    for arm in study.arms:
        if finished[arm.name]:
            rows += _rows(study, arm, finished[arm.name], split)
    compare(rows)

    measures: list[str] = next(filter(None, (job.experiment.config.get("measures") for job in jobs)), [])
    comparison = Comparison(study.name, split, rows, add_measures(rows, measures))
    paper = study.file.paper
    if any(row.paper for row in rows):
        comparison.notes.append(
            f"In brackets: {paper.source}. Those are test scores on the paper's data and features, which ours are not."
        )
    if paper.note:
        comparison.notes.append(paper.note)

    if study.file.analysis == "consistency":
        for name, arm_jobs in finished.items():
            _add_consistency(comparison, name, arm_jobs)
    return comparison


def _rows(study: Study, arm: Arm, jobs: list[Job], split: str) -> list[Row]:
    """The arm's own row, then one for each of its `systems`."""
    rows = []
    for system in (None, *arm.systems):
        name = f"{arm.name}/{system}" if system else arm.name
        trials = [trial_of_run(job.folder, split, system) for job in jobs]
        rows.append(Row(name, trials, arm.baseline, study.paper_scores(name)))
    return rows


def _add_consistency(comparison: Comparison, arm: str, jobs: list[Job]) -> None:
    by_seed = [consistency.measure(job) for job in jobs if not isinstance(job, DecodeJob)]
    if by_seed:
        comparison.consistency[arm] = by_seed
        values = ", ".join(_correlation(seed["CIDEr"], seed["distance"]) for seed in by_seed)
        comparison.notes.append(f"{arm}: correlation of consistency distance with CIDEr, by seed: {values}.")


def _correlation(first: list[float], second: list[float]) -> str:
    try:
        return f"{statistics.correlation(first, second):.2f}"
    except statistics.StatisticsError:  # one epoch, or captions that never changed
        return "undefined"
