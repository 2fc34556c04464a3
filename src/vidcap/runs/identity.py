"""Checking a config against its classes, and reducing it to what decides the results."""

import hashlib
import inspect
from pathlib import Path
from typing import Any

import pytorch_lightning as pl

import vidcap
from vidcap.core.errors import VidcapError, require, unknown
from vidcap.core.files import digest
from vidcap.core.parts import check_options, import_class, options_of
from vidcap.core.paths import runs_dir
from vidcap.data_modules import CaptionDataModule, VisualGenome
from vidcap.methods import CaptionModule, SceneGraphClassifiers
from vidcap.runs.config import CLASS_SECTIONS, Config, Experiment
from vidcap.runs.folder import RunFolder

WANDB_KEYS = ("project", "entity", "group", "job_type", "tags", "mode")
_WITHOUT_EFFECT = {
    "model": (),
    "data": ("num_workers", "eval_batch_size", "lighter", "url", "md5"),
    "trainer": (
        "enable_progress_bar",
        "enable_model_summary",
        "log_every_n_steps",
        "logger",
        "profiler",
        "default_root_dir",
    ),
}


def base_classes(experiment: Experiment) -> tuple[type[pl.LightningModule], type[pl.LightningDataModule]]:
    """Of the model and the data. All experiments but that of the scene-graph classifiers make captions."""
    path = experiment.config.get("model", {}).get("class_path")
    if isinstance(path, str) and issubclass(import_class(path), SceneGraphClassifiers):
        return SceneGraphClassifiers, VisualGenome
    return CaptionModule, CaptionDataModule


def class_of(experiment: Experiment, section: str) -> type:
    path = experiment.config.get(section, {}).get("class_path")
    require(isinstance(path, str), f"{section}.class_path is not set; extend an experiment, or name a class")
    cls, base = import_class(path), base_classes(experiment)[CLASS_SECTIONS.index(section)]
    require(issubclass(cls, base), f"{section}.class_path {path} must derive from {base.__name__}")
    return cls


def completed(experiment: Experiment) -> Config:
    """The config with every option of the model and the data written out. Refuses unknown keys and wrong types."""
    config = dict(experiment.config)
    try:
        for section in CLASS_SECTIONS:
            cls = class_of(experiment, section)
            config[section] = config[section] | {"init_args": check_options(cls, config[section]["init_args"], section)}
        for section, known in (("trainer", options_of(pl.Trainer)), ("wandb", WANDB_KEYS)):
            for key in config.get(section, {}):
                if key not in known:
                    raise unknown(f"key of {section}", key, known)
    except VidcapError as error:
        raise VidcapError(f"{experiment.origin}: {error}") from None
    return config


def essentials(experiment: Experiment) -> dict[str, Any]:
    """The settings that can change results and are not at their defaults, so new options keep old hashes."""
    config = completed(experiment)
    kept: dict[str, Any] = {}
    for section, neutral in _WITHOUT_EFFECT.items():
        cls: type = pl.Trainer
        values = config.get(section, {})
        if section in CLASS_SECTIONS:
            cls, values = class_of(experiment, section), values["init_args"]
            kept[section] = config[section]["class_path"]
        options = options_of(cls)
        kept |= {f"{section}.{k}": v for k, v in values.items() if k not in neutral and v != options[k].default}
    return kept


def code_digest(model: pl.LightningModule, data: pl.LightningDataModule) -> str:
    """A hash of the source of the run's classes, with the networks and losses that they use."""
    package = Path(vidcap.__file__).parent
    files = {path for folder in ("models", "losses") for path in (package / folder).glob("*.py")}
    specs = []
    if isinstance(model, CaptionModule):
        specs = [*model.architecture["encoders"], *model.architecture["decoders"], *filter(None, [model.masking])]
    parts = [import_class(spec["type"]) for spec in specs if "." in spec["type"]]
    for cls in (type(model), type(data), *parts):
        ours = [
            c
            for c in cls.__mro__
            if not c.__module__.startswith(("torch", "lightning", "pytorch_l", "builtins", "__main__"))
        ]
        files |= {Path(inspect.getfile(c)) for c in ours}
    return hashlib.sha256(b"".join(sorted(path.read_bytes() for path in files))).hexdigest()[:16]


def run_folder(experiment: Experiment, extra: dict[str, Any] | None = None) -> tuple[RunFolder, dict[str, Any]]:
    """Where an experiment's run lives, and the settings that identify it."""
    settings = essentials(experiment) | (extra or {})
    default = runs_dir() / experiment.name / f"seed{experiment.seed}-{digest(settings)[:8]}"
    path = Path(experiment.config.get("run_dir") or default).expanduser().absolute()
    return RunFolder(path), settings | {"seed": experiment.seed}
