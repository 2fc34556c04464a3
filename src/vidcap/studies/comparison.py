"""Systems side by side: their scores over seeds, and their differences from a baseline."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from vidcap.annotations.predictions import read_predictions, read_references
from vidcap.core.errors import require
from vidcap.core.files import digest
from vidcap.metrics.by_clip import BY_CLIP, ClipScorer
from vidcap.metrics.scoring import Scorer, check_language, scoring_method
from vidcap.runs.folder import RunFolder
from vidcap.studies.statistics import Difference, Scores, difference

SHOWN = ("BLEU-4", "METEOR", "ROUGE-L", "CIDEr")


@dataclass
class Trial:
    """One system's captions from one seed."""

    origin: str
    captions: dict[str, str]
    references: dict[str, list[str]]
    language: str
    scoring: str
    scores: dict[str, float] | None = None
    listed_clips: int = 0
    seed: int | None = None
    folder: RunFolder | None = None


def trial_of_run(folder: RunFolder, split: str, system: str | None = None) -> Trial:
    seed, results = folder.record["settings"]["seed"], folder.results
    require(split in results, f"{folder.path}: has no {split} scores" + "; try --split val" * ("val" in results))
    require(not system or system in results["systems"], f"{folder.path}: has no system '{system}'")
    scores = results["systems"][system][split] if system else results[split]
    path = folder.split_file(split, "references")
    references = read_references(path)
    name = f"predictions.{system}" if system and len(results["systems"]) > 1 else "predictions"
    captions = read_predictions(folder.split_file(split, name), references, path)
    language, scoring = results["language"], results["scoring"]
    return Trial(
        str(folder.path), captions, references, language, scoring, scores, scores["listed_clips"], seed, folder
    )


def trial_of_file(
    path: Path, references: dict[str, list[str]], references_path: Path, language: str, partial: bool
) -> Trial:
    captions = read_predictions(path, references, references_path, partial)
    check_language(list(captions.values()), language, path)
    kept = {clip: references[clip] for clip in captions}
    return Trial(str(path), captions, kept, language, scoring_method(language), listed_clips=len(references))


@dataclass
class Row:
    name: str
    trials: list[Trial]
    baseline: str
    paper: dict[str, float] = field(default_factory=dict)
    clips: list[str] = field(default_factory=list)
    by_clip: dict[str, Scores] = field(default_factory=dict)
    differences: dict[str, Difference] = field(default_factory=dict)

    def values(self, metric: str) -> list[float]:
        return [trial.scores[metric] for trial in self.trials if trial.scores and metric in trial.scores]


@dataclass
class Comparison:
    title: str
    split: str
    rows: list[Row]
    notes: list[str] = field(default_factory=list)
    consistency: dict[str, list[dict[str, list[float]]]] = field(default_factory=dict)  # by arm, then seed


def compare(rows: Sequence[Row], partial: bool = False) -> None:
    """Fill in the rows. Those with one baseline must have been scored alike, on the same clips."""
    for baseline in dict.fromkeys(row.baseline for row in rows):
        first = next((row for row in rows if row.name == baseline), None)
        group = [row for row in rows if row.baseline == baseline or row is first]
        trials = [trial for row in group for trial in row.trials]
        scorer = Scorer(_common_references(trials, partial), trials[0].language)
        for trial in trials:
            if trial.scores is None or len(trial.references) > len(scorer.references):
                trial.scores = scorer.scores(trial.captions)
        by_clip = ClipScorer(scorer)
        for row in (row for row in group if not row.by_clip):
            each = [by_clip(trial.captions) for trial in row.trials]
            row.clips, row.by_clip = list(scorer.references), {m: np.stack([e[m] for e in each]) for m in BY_CLIP}
        for row in group:
            if first and row is not first:
                same_seeds = [t.seed for t in row.trials] == [t.seed for t in first.trials]
                row.differences = {m: difference(row.by_clip[m], first.by_clip[m], same_seeds) for m in BY_CLIP}


def _common_references(trials: Sequence[Trial], partial: bool) -> dict[str, list[str]]:
    first = trials[0]
    clips = sorted(set.intersection(*(set(trial.references) for trial in trials)))
    for trial in trials:
        pair = f"{first.origin} and {trial.origin}"
        require(trial.scoring == first.scoring, f"{pair} were scored differently: {first.scoring}; {trial.scoring}")
        require(
            trial.references.keys() == first.references.keys() or (partial and clips),
            f"{pair} have different clips ({len(first.references)} and {len(trial.references)}, with {len(clips)} "
            "common to all)" + "; pass --partial to compare on those" * bool(clips),
        )
        for clip in clips:
            same = sorted(trial.references[clip]) == sorted(first.references[clip])
            require(same, f"{pair} have different references, first for {clip}")
    return {clip: first.references[clip] for clip in clips}


def rows_of_paths(
    paths: Sequence[Path], references: Path | None, language: str, split: str | None, partial: bool
) -> list[Row]:
    """Runs that differ only in their seed make one row. The first row is the baseline."""
    groups: dict[str, tuple[str, list[Trial]]] = {}
    given = read_references(references, language, split) if references else None
    for path in paths:
        require(path.exists(), f"{path}: no such run or file")
        if path.is_file():
            require(references, f"{path}: a file of predictions needs --references")
            assert references and given
            groups[str(path)] = path.stem, [trial_of_file(path, given, references, language, partial)]
            continue
        found = [path] if RunFolder(path).exists else [record.parent for record in sorted(path.glob("*/run.json"))]
        require(found, f"{path}: holds no runs")
        for folder in map(RunFolder, found):
            settings = {key: value for key, value in folder.record["settings"].items() if key != "seed"}
            # A shared warm-up has a folder for each seed.
            key = digest(
                [folder.record["name"], re.sub(r"seed\d+-[0-9a-f]{8}", "", json.dumps(settings, sort_keys=True))]
            )
            trials, trial = (
                groups.setdefault(key, (folder.record["name"], []))[1],
                trial_of_run(folder, split or "test"),
            )
            require(
                all(trial.seed != other.seed for other in trials), f"{folder.path}: this run and seed are given twice"
            )
            trials.append(trial)
    labels = [label for label, _ in groups.values()]
    names = [
        label if labels.count(label) == 1 else "/".join(Path(trials[0].origin).parts[-2:])
        for label, trials in groups.values()
    ]
    require(len(set(names)) == len(names), f"two of these have the same name: {', '.join(names)}")
    return [
        Row(n, sorted(t, key=lambda trial: trial.seed or 0), names[0])
        for n, (_, t) in zip(names, groups.values(), strict=True)
    ]
