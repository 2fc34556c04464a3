"""Systems side by side: their scores over seeds, and their differences from a baseline."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from vidcap.core.clip import Clip
from vidcap.errors import VidcapError, require
from vidcap.evaluation.measures import MEASURES, parse_measures
from vidcap.metrics.by_clip import BY_CLIP, ClipScorer
from vidcap.metrics.scoring import Scorer
from vidcap.reports.markup import one_line
from vidcap.reports.statistics import Difference, Scores, difference
from vidcap.reports.trials import PredictionFiles, Trial, read_systems

SHOWN = ("BLEU-4", "METEOR", "ROUGE-L", "CIDEr")


@dataclass
class Row:
    name: str
    trials: list[Trial]
    baseline: str
    paper: dict[str, float] = field(default_factory=dict)
    clips: list[str] = field(default_factory=list)
    by_clip: dict[str, Scores] = field(default_factory=dict)
    differences: dict[str, Difference] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.name, self.baseline = one_line(self.name), one_line(self.baseline)  # a file's name may hold anything

    def values(self, metric: str) -> list[float]:
        if metric in MEASURES:
            return self.by_clip[metric].mean(1).tolist() if metric in self.by_clip else []
        return [trial.scores[metric] for trial in self.trials if trial.scores and metric in trial.scores]

    @property
    def seeds(self) -> list[int | None]:
        return [trial.seed for trial in self.trials]

    @property
    def seen_in_training(self) -> int:
        """The most scored clips that any of its models is known to have been trained on."""
        return max(trial.seen_in_training or 0 for trial in self.trials)


@dataclass
class Comparison:
    title: str
    split: str
    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    consistency: dict[str, list[dict[str, list[float]]]] = field(default_factory=dict)  # by arm, then seed


def first_row_of_each_run(rows: Sequence[Row]) -> list[Row]:
    """Without the further rows of an arm's `systems`, which come from the same folders."""
    first: dict[str, Row] = {}
    for row in rows:
        first.setdefault(row.trials[0].origin, row)
    return list(first.values())


def rows_of_paths(paths: Sequence[Path], split: str, files: PredictionFiles | None = None) -> list[Row]:
    """The first row is the baseline."""
    systems = read_systems(paths, split, files)
    baseline = next(iter(systems))
    return [Row(name, trials, baseline) for name, trials in systems.items()]


def compare(rows: Sequence[Row], partial: bool = False) -> None:
    """Fill in the rows. Those with one baseline must have been scored alike, on the same clips."""
    for group in _by_baseline(rows):
        _score(group, partial)
        _find_differences(group)


def add_measures(rows: Sequence[Row], names: Sequence[str], videos: str | os.PathLike[str] | None = None) -> list[str]:
    """Add measures such as BERTScore to rows that have been compared. Returns the notes that name their models."""
    notes = []
    for group in _by_baseline(rows) if names else ():
        trials = [trial for row in group for trial in row.trials]
        clips = _clips_with_videos(trials, group[0].clips, videos)
        for measure in parse_measures(names, trials[0].language):
            scores = iter(measure.by_clip([trial.captions for trial in trials], clips))
            for row in group:
                row.by_clip[measure.name] = np.stack([next(scores) for _ in row.trials])
            notes.append(measure.note([row.name for row in group if row.trials[0].is_built_on(measure.model)]))
        _find_differences(group)
    return list(dict.fromkeys(notes))


def _clips_with_videos(
    trials: Sequence[Trial], names: Sequence[str], videos: str | os.PathLike[str] | None
) -> list[Clip]:
    """Each as the first trial that has its video knows it."""
    clips: dict[str, Clip] = {}
    for trial in trials:
        clips |= {clip.id: clip for clip in trial.clips(videos) if not (clip.id in clips and clips[clip.id].video)}
        if all(clips[name].video for name in names):
            break
    return [clips[name] for name in names]


def _by_baseline(rows: Sequence[Row]) -> list[list[Row]]:
    return [[row for row in rows if row.baseline == name] for name in dict.fromkeys(row.baseline for row in rows)]


def _find_differences(group: Sequence[Row]) -> None:
    baseline = next((row for row in group if row.name == row.baseline), None)  # None if none of its runs finished
    for row in group:
        if baseline and row is not baseline:
            row.differences = _differences(row, baseline)


def _score(rows: Sequence[Row], partial: bool) -> None:
    """Score every trial on the clips that all have, as a whole and clip by clip."""
    trials = [trial for row in rows for trial in row.trials]
    scorer = Scorer(_common_references(trials, partial), trials[0].language)
    clip_scorer = ClipScorer(scorer)

    for row in rows:
        by_seed = []
        for trial in row.trials:
            if trial.scores is None:
                trial.scores = scorer.scores(trial.captions)
            elif len(trial.references) > len(scorer.references):
                trial.scores = scorer.scores(trial.captions, [metric for metric in SHOWN if metric in trial.scores])
            # A run does not measure METEOR on its validation clips.
            by_seed.append(clip_scorer(trial.captions, [metric for metric in BY_CLIP if metric in trial.scores]))

        row.clips = list(scorer.references)
        for metric in BY_CLIP:
            if all(metric in scores for scores in by_seed):
                row.by_clip[metric] = np.stack([scores[metric] for scores in by_seed])


def _differences(row: Row, baseline: Row) -> dict[str, Difference]:
    same_seeds = row.seeds == baseline.seeds
    metrics = [metric for metric in row.by_clip if metric in baseline.by_clip]
    return {metric: difference(row.by_clip[metric], baseline.by_clip[metric], same_seeds) for metric in metrics}


def _common_references(trials: Sequence[Trial], partial: bool) -> dict[str, list[str]]:
    first = trials[0]
    clips = sorted(set(first.references).intersection(*(trial.references for trial in trials)))

    for trial in trials:
        pair = f"{first.origin} and {trial.origin}"
        require(trial.scoring == first.scoring, f"{pair} were scored differently: {first.scoring}; {trial.scoring}")

        if trial.references.keys() != first.references.keys() and not (partial and clips):
            counts = f"{len(first.references)} and {len(trial.references)}, with {len(clips)} common to all"
            hint = "; pass --partial to compare on those" if clips else ""
            raise VidcapError(f"{pair} have different clips ({counts}){hint}")

        for clip in clips:
            same = sorted(trial.references[clip]) == sorted(first.references[clip])
            require(same, f"{pair} have different references, first for {clip}")
    return {clip: first.references[clip] for clip in clips}
