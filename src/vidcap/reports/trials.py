"""Reading the systems to compare: from run folders, folders of runs, and files of predictions."""

import functools
import json
import logging
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from vidcap.core.clip import Clip
from vidcap.core.files import digest
from vidcap.errors import VidcapError, require, some
from vidcap.metrics.scoring import check_language, scoring_method
from vidcap.readers.columns import Named
from vidcap.readers.predictions import References, read_predictions, read_references
from vidcap.readers.videos import VideoIndex
from vidcap.runs.folder import RunFolder
from vidcap.runs.measuring import backbones_of, scored_clips

log = logging.getLogger(__name__)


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
    seen_in_training: int | None = None  # how many of its clips the model was trained on, if that is known
    seed: int | None = None
    folder: RunFolder | None = None
    split: str = "test"
    categories: dict[str, str] = field(default_factory=dict)  # by clip, where a file of references gives them

    def clips(self, videos: str | os.PathLike[str] | None = None) -> list[Clip]:
        """In the order of their ids. Their files are those under `videos`, or else those that the run had."""
        if self.folder:
            clips = scored_clips(self.folder, self.split)
        else:
            named = sorted(self.references.items())
            clips = [Clip(name, self.split, texts, category=self.categories.get(name)) for name, texts in named]
        if videos:
            index = VideoIndex(Path(videos))
            require(index.videos, f"{videos}: holds no videos")
            for clip in clips:
                clip.video = index.find(clip.id.rsplit("_", 2)[0] if clip.segment else clip.id)
        return clips

    def is_built_on(self, model: str) -> bool:
        return self.folder is not None and model in backbones_of(self.folder)


def trial_of_run(folder: RunFolder, split: str, system: str | None = None) -> Trial:
    seed = folder.record["settings"]["seed"]
    results = folder.results
    if split not in results:
        hint = "; try --split val" if "val" in results else ""
        raise VidcapError(f"{folder.path}: has no {split} scores{hint}")

    scores, predictions = results[split], "predictions"
    if system:
        require(split in results["systems"].get(system, {}), f"{folder.path}: has no system '{system}'")
        scores = results["systems"][system][split]
        if len(results["systems"]) > 1:
            predictions = f"predictions.{system}"

    references_path = folder.split_file(split, "references")
    references = read_references(references_path)
    return Trial(
        origin=str(folder.path),
        captions=read_predictions(folder.split_file(split, predictions), references, references_path),
        references=references,
        language=results["language"],
        scoring=results["scoring"],
        scores=scores,
        listed_clips=scores["listed_clips"],
        seen_in_training=results[split].get("seen_in_training"),
        seed=seed,
        folder=folder,
        split=split,
    )


@dataclass
class PredictionFiles:
    """How files of predictions are read, and the references that they are scored against."""

    references_path: Path
    language: str = "en"
    split: str | None = None
    partial: bool = False
    columns: Named | None = None  # of the references
    prediction_columns: Named | None = None

    @functools.cached_property
    def references(self) -> References:
        return read_references(self.references_path, self.language, self.split, self.columns)

    def trial(self, path: Path) -> Trial:
        captions = read_predictions(path, self.references, self.references_path, self.partial, self.prediction_columns)
        check_language(list(captions.values()), self.language, path)
        return Trial(
            origin=str(path),
            captions=captions,
            references={clip: self.references[clip] for clip in captions},
            language=self.language,
            scoring=scoring_method(self.language),
            listed_clips=len(self.references),
            categories=self.references.categories,
        )


@dataclass
class _System:
    label: str
    trials: list[Trial] = field(default_factory=list)


def read_systems(paths: Sequence[Path], split: str, files: PredictionFiles | None = None) -> dict[str, list[Trial]]:
    """Each system's trials, by its name, in the order given. Runs that differ only in their seed are one system."""
    systems: dict[str, _System] = {}
    for path in paths:
        require(path.exists(), f"{path}: no such run or file")
        if path.is_file():
            if files is None:
                raise VidcapError(f"{path}: a file of predictions needs --references")
            systems[str(path)] = _System(path.stem, [files.trial(path)])
            continue

        for folder in runs_in(path):
            system = systems.setdefault(_all_but_the_seed(folder), _System(folder.record["name"]))
            trial = trial_of_run(folder, split)
            is_new = all(trial.seed != other.seed for other in system.trials)
            require(is_new, f"{folder.path}: this run and seed are given twice")
            system.trials.append(trial)

    return _by_name(list(systems.values()))


def runs_in(path: Path) -> list[RunFolder]:
    """A folder stands for the runs that were trained in it. Further scores of a model must be named themselves."""
    if RunFolder(path).exists:
        return [RunFolder(path)]

    found = [RunFolder(record.parent) for record in sorted(path.glob("*/run.json"))]
    require(found, f"{path}: holds no runs")
    trained = [folder for folder in found if not _only_scores(folder)]
    if not trained:  # such as the folder of a study's decode arm
        return found

    left_out = [folder.path.name for folder in found if folder not in trained]
    if left_out:
        log.info("%s: left out %s, which `vidcap test` or `decode` wrote; name one to compare it", path, some(left_out))
    return trained


def _only_scores(folder: RunFolder) -> bool:
    """Whether the folder holds the scores of a model that was trained elsewhere."""
    return folder.is_retest or "decoded" in folder.record["settings"]


def _all_but_the_seed(folder: RunFolder) -> str:
    settings = {key: value for key, value in folder.record["settings"].items() if key != "seed"}
    if "decoded" in settings:
        settings["decoded"] = True  # each seed has a model of its own
    text = json.dumps(settings, sort_keys=True)
    text = re.sub(r"seed\d+-[0-9a-f]{8}", "", text)  # a shared warm-up has a folder for each seed
    return digest([folder.record["name"], text])


def _by_name(systems: list[_System]) -> dict[str, list[Trial]]:
    """Systems with one label are told apart by the end of their paths."""
    labels = [system.label for system in systems]
    named = {}
    for system in systems:
        name = system.label
        if labels.count(name) > 1:
            name = "/".join(Path(system.trials[0].origin).parts[-2:])
        require(name not in named, f"two of these have the same name: {name}")
        named[name] = sorted(system.trials, key=lambda trial: trial.seed or 0)
    return named
