"""The classes that an experiment names, and checking its keys against them."""

import pytorch_lightning as pl

from vidcap.config.experiment import CLASS_SECTIONS, Config, Experiment
from vidcap.core.parts import check_options, import_class, options_of
from vidcap.data_modules import CaptionDataModule, VisualGenome
from vidcap.errors import VidcapError, require, unknown
from vidcap.methods import CaptionModule, SceneGraphClassifiers
from vidcap.runs.optimizers import check_optimizer_keys
from vidcap.runs.wandb_logging import check_wandb_keys


def base_classes(experiment: Experiment) -> tuple[type[pl.LightningModule], type[pl.LightningDataModule]]:
    """Of the model and the data. All experiments but that of the scene-graph classifiers make captions."""
    path = experiment.config.get("model", {}).get("class_path")
    if isinstance(path, str) and issubclass(import_class(path), SceneGraphClassifiers):
        return SceneGraphClassifiers, VisualGenome
    return CaptionModule, CaptionDataModule


def class_of(experiment: Experiment, section: str) -> type:
    path = experiment.config.get(section, {}).get("class_path")
    require(isinstance(path, str), f"{section}.class_path is not set; extend an experiment, or name a class")
    cls = import_class(path)
    base = base_classes(experiment)[CLASS_SECTIONS.index(section)]
    require(issubclass(cls, base), f"{section}.class_path {path} must derive from {base.__name__}")
    return cls


def completed(experiment: Experiment) -> Config:
    """The config with every option of the model and the data written out. Refuses unknown keys and wrong types."""
    config = dict(experiment.config)
    try:
        for section in CLASS_SECTIONS:
            cls = class_of(experiment, section)
            options = check_options(cls, config[section]["init_args"], section)
            config[section] = config[section] | {"init_args": options}

        known = options_of(pl.Trainer)
        for key in config.get("trainer", {}):
            if key not in known:
                raise unknown("key of trainer", key, known)
        check_optimizer_keys(config)
        check_wandb_keys(config.get("wandb", {}))
    except VidcapError as error:
        raise VidcapError(f"{experiment.origin}: {error}") from None
    return config
