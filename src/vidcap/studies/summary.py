"""From a study's finished runs to its comparison."""

import statistics
from collections.abc import Sequence

from vidcap.studies import consistency
from vidcap.studies.comparison import Comparison, Row, compare, trial_of_run
from vidcap.studies.jobs import Job
from vidcap.studies.plan import Study


def summarize(study: Study, jobs: Sequence[Job], split: str) -> Comparison:
    finished = {arm.name: [job for job in jobs if job.arm == arm.name and job.finished] for arm in study.arms}
    if not all(job.folder.has_test_clips for each in finished.values() for job in each):
        split = "val"
    rows = []
    for arm in (arm for arm in study.arms if finished[arm.name]):
        for system in (None, *arm.systems):
            name = f"{arm.name}/{system}" if system else arm.name
            trials = [trial_of_run(job.folder, split, system) for job in finished[arm.name]]
            rows.append(Row(name, trials, arm.baseline, study.paper_scores(name)))
    compare(rows)
    comparison, paper = Comparison(study.name, split, rows), study.file.paper
    if any(row.paper for row in rows):
        comparison.notes.append(
            f"In brackets: {paper.source}. Those are test scores on the paper's data and features, which ours are not."
        )
    comparison.notes += filter(None, [paper.note])
    for arm_name, each in finished.items() if study.file.analysis else ():
        if each:
            comparison.consistency[arm_name] = measured = [consistency.measure(job) for job in each]
            values = ", ".join(_correlation(seed["CIDEr"], seed["distance"]) for seed in measured)
            comparison.notes.append(f"{arm_name}: correlation of consistency distance with CIDEr, by seed: {values}.")
    return comparison


def _correlation(first: list[float], second: list[float]) -> str:
    try:
        return f"{statistics.correlation(first, second):.2f}"
    except statistics.StatisticsError:  # one epoch, or captions that never changed
        return "undefined"
