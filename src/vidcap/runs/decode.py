"""Scoring a trained model with other search settings or on other data, into a folder of its own."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vidcap.config.experiment import Config, Experiment, load_experiment
from vidcap.config.merging import as_list
from vidcap.core.batch import Needs
from vidcap.core.code import code_digest
from vidcap.core.devices import announce, default_device
from vidcap.core.files import digest_files
from vidcap.core.progress import progress
from vidcap.decoding.search import SETTINGS
from vidcap.errors import require, some
from vidcap.evaluation.evaluator import SPLIT_METRICS, Evaluator
from vidcap.evaluation.perplexity import Perplexity
from vidcap.inference import load_model
from vidcap.metrics.java import check_java
from vidcap.runs.classes import completed
from vidcap.runs.folder import RunFolder
from vidcap.runs.identity import run_folder
from vidcap.runs.lightning_cli import ExperimentCLI
from vidcap.runs.measuring import add_measures
from vidcap.runs.recording import input_hashes
from vidcap.runs.reopening import experiment_of_run, folder_of
from vidcap.runs.results import log_scores, note_clips, write_predictions, write_scores
from vidcap.runs.settings import flattened
from vidcap.runs.staleness import code_warnings
from vidcap.runs.wandb_logging import wandb_logger
from vidcap.trained.locations import weights_file
from vidcap.trained.model import ENSEMBLE, TrainedModel

MODEL_KEYS = (*SETTINGS, "report", "ensemble_with", "all_systems", "perplexity_captions", "trust")
OTHER_SECTIONS = ("data", "name", "run_dir", "wandb", "measures")

log = logging.getLogger(__name__)


def decode(
    source: str, overrides: Sequence[Config] = (), test: bool = True, fresh: bool = False, trust: bool = False
) -> RunFolder:
    """Score what is not yet scored of the validation and test clips. The model's own folder is only read."""
    job = _Decoding(source, overrides, trust)
    check_java()
    with job.folder.locked():
        job.open(fresh)
        job.prepare_data()
        note_clips(job.folder, job.data)
        splits = [split for split in job.splits(test) if split not in job.folder.results]
        if splits:
            with wandb_logger(job.folder, job.config) as logger:
                for split in splits:
                    job.score(split, as_list(logger))
        job.folder.note(fitted=True, model=str(job.model.path and job.model.path.absolute()))
        add_measures(job.folder, job.config.get("measures"))
    return job.folder


def check_overrides(overrides: Iterable[Config]) -> None:
    """Refuse settings that only training could follow."""
    refused = []
    for override in overrides:
        for key in flattened(override):
            section, *rest = key.replace(".init_args", "").split(".")
            if not (section in OTHER_SECTIONS or (section == "model" and rest and rest[0].rstrip("+") in MODEL_KEYS)):
                refused.append(key)
    allowed = ", ".join(f"model.{key}" for key in MODEL_KEYS)
    require(not refused, f"decoding cannot change {some(refused)}; it takes data.*, {allowed}")


def check_current(source: str, overrides: Sequence[Config]) -> None:
    """Refuse a finished decoding whose model has been trained again, or whose data have changed."""
    job = _Decoding(source, overrides, trust=False)
    job.check_same_model()
    job.prepare_data()


@dataclass
class Scoring:
    """In the place of a method, for the data module."""

    needs: Needs


class _Decoding:
    def __init__(self, source: str, overrides: Sequence[Config], trust: bool) -> None:
        check_overrides(overrides)
        self.model = load_model(source, trust)
        experiment = _experiment(source, self.model, overrides, trust)
        self.config = completed(experiment)
        weights = weights_file(source)
        self.folder, self.settings = run_folder(experiment, {"decoded": digest_files([weights])[weights]})
        require(not self.folder.has_trained, f"{self.folder.path}: holds a trained run; choose another run_dir")

        cli = ExperimentCLI(experiment)
        self.options, self.data = cli.model, cli.datamodule  # the method is never built; it only holds the settings
        self.model.check_data(replace(self.data.outline(), sizes=self.model.data.sizes))
        self.partners = [load_model(other, trust or self.options.trust) for other in self.options.ensemble_with]

    def check_same_model(self) -> None:
        if self.folder.exists:
            require(
                self.folder.record["settings"].get("decoded") == self.settings["decoded"],
                f"{self.folder.path}: its scores are not of {self.model.name} as it is now; pass --fresh",
            )

    def open(self, fresh: bool) -> None:
        if not fresh:
            self.check_same_model()
        elif self.folder.exists:
            self.folder.set_aside()
        self.folder.open(self.config, self.settings, code_digest(self.settings), fresh=False)
        for warning in code_warnings(self.folder):
            log.warning("%s", warning)

    def prepare_data(self) -> None:
        lacks_idf = self.options.search.consensus and self.model.search.frequencies is None
        self.data.learner = Scoring(Needs(training=False, vocabulary=bool(lacks_idf)))
        self.data.prepare_data()
        self.data.setup("decode")
        summary = self.data.summary()
        for model in (self.model, *self.partners):
            model.check_data(summary.info)
        if lacks_idf:
            self.model.recover_frequencies(summary.info, summary.references)
        self.folder.check_inputs(input_hashes(self.data, self.options.ensemble_with))

    def splits(self, test: bool) -> list[str]:
        wanted = ("val", "test") if test else ("val",)
        splits = [split for split in wanted if self.data.corpus.splits[split]]
        require(splits, f"{self.data.root}: no {' or '.join(wanted)} clips")
        if not self.data.corpus.splits["test"]:
            log.warning("Only validation clips are scored. To score others, give them the split `test`")
        return splits

    def score(self, split: str, loggers: list[Any]) -> None:
        device, options, model = default_device(), self.options, self.model
        announce(f"Decoding the {split} clips", device)
        captioner = model.captioner.to(device)
        evaluator = Evaluator(
            captioner,
            replace(options.search, frequencies=model.search.frequencies),
            chosen=self._chosen(),
            metrics=SPLIT_METRICS[split],
            partners=self.partners,
            all_systems=options.all_systems or self._chosen() is None,
            perplexity=Perplexity(captioner, options.perplexity_captions) if split == "val" else None,
        )
        clips = self.data.corpus.splits[split].clips
        with progress(None, "Captioning", "clip", total=len(clips)) as bar:
            for batch in self.data.plain_batches(split):
                evaluator.update(batch.to(device))
                bar.update(len(batch.clips.ids))
        write_predictions(self.folder, split, evaluator.predictions(), clips, {})  # kept even if Java fails
        outcome = evaluator.compute()
        write_predictions(self.folder, split, outcome, clips, {})

        facts: dict[str, Any] = {"step": model.batches}
        if outcome.perplexity is not None:
            facts["figures"] = {"perplexity": outcome.perplexity}
        write_scores(
            self.folder, split, outcome, self.data, model.trained_on | evaluator.partners_trained_on(), **facts
        )
        log_scores(loggers, self.folder, split, outcome, clips)

    def _chosen(self) -> str | None:
        """The model's own choice stands. One that reported its ensemble chooses a decoder on validation, if asked."""
        if self.options.report == ENSEMBLE:
            return ENSEMBLE
        if self.model.chosen != ENSEMBLE:
            return self.model.chosen
        require(self.data.corpus.splits["val"], "model.report=best_decoder needs validation clips to choose one")
        return self.folder.results.get("chosen")


def _experiment(source: str, model: TrainedModel, overrides: Sequence[Config], trust: bool) -> Experiment:
    """The run's own, or one made of what the model knows of itself; under another name, so in another folder."""
    assert model.path
    if model.path.is_file() and folder_of(model.path):
        experiment = experiment_of_run(model.path, overrides)
    else:
        experiment = load_experiment([], [*_own_settings(source, model, trust), *overrides])
        require(
            "class_path" in experiment.config["data"],
            f"{source}: does not say which data to use; add data.class_path=Folder data.root=FOLDER, or the like",
        )
    given = {key: value for override in overrides for key, value in override.items()}
    experiment.config["name"] = given.get("name") or f"{experiment.name}_decoded"
    experiment.config["run_dir"] = given.get("run_dir")
    return experiment


def _own_settings(source: str, model: TrainedModel, trust: bool) -> list[Config]:
    options = {key: getattr(model.search, key) for key in SETTINGS}
    options["report"] = ENSEMBLE if model.chosen == ENSEMBLE else "best_decoder"
    settings = {"name": Path(source).stem, "seed": model.origin.get("seed", 0)}
    settings["model"] = {"class_path": "vidcap.methods.Supervised", "init_args": options}
    data = model.origin.get("data")
    if data and (trust or _is_ours(data)):
        return [settings, {"data": data}]

    features = {}
    for name, recipe in model.data.recipes.items():
        features[name] = {
            key: value for key, value in recipe.items() if key not in ("clip_frames", "weights", "parent")
        }
    return [settings, {"data": {"features": features, "frames": model.data.frames, "language": model.data.language}}]


def _is_ours(data: Config) -> bool:
    """Whether an export's data settings name only vidcap's classes, and nothing to download or interpolate."""
    for key, value in flattened(data).items():
        name = key.rpartition(".")[2]
        if name == "url" or "${" in str(value):
            return False
        names_class = name in ("class_path", "type") or key.rpartition(".")[0].endswith("features")
        if names_class and "." in str(value) and not str(value).startswith("vidcap."):
            return False
    return True
