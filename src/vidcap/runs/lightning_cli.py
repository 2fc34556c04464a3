"""LightningCLI, fed with a merged experiment."""

import inspect
import json
import logging
import re
import sys
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from jsonargparse import ArgumentError
from pytorch_lightning.callbacks import ProgressBar
from pytorch_lightning.cli import LightningArgumentParser, LightningCLI
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from vidcap.config.experiment import LIGHTNING_KEYS, Config, Experiment
from vidcap.config.merging import as_list, merge, with_init_args
from vidcap.errors import VidcapError
from vidcap.runs.classes import base_classes

TRAINER_DEFAULTS = {"devices": 1, "num_sanity_val_steps": 0, "enable_model_summary": False, "log_every_n_steps": 20}

# jsonargparse says why a value is none of the other things that its key could take, which buries the one real cause.
_BOILERPLATE = re.compile(
    r"Does not validate against|Subtypes:|Errors:|Not a valid subclass of \w+$|Subclass types expect|a class path \("
    r"|a dict with|Expected a <class '(bool|NoneType)'>|Given value type|Given value: \[?(Namespace|\{)"
)


class ExperimentCLI(LightningCLI):
    """Builds an experiment's model and data, and trainers on request. It runs nothing itself.

    Args:
        experiment: With all settings merged in.
        folder: The run's, where the user's own loggers write. Without it they are not built.
        arguments: LightningCLI's flags that print and exit, such as `--help` and `--print_config`.
    """

    model: Any
    datamodule: Any

    def __init__(self, experiment: Experiment, folder: Path | None = None, arguments: Sequence[str] = ()) -> None:
        self.experiment = experiment
        _quieten()
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "config.yaml")
            file.write_text(json.dumps(_for_lightning(experiment.config, folder)))
            try:
                super().__init__(
                    *base_classes(experiment),
                    subclass_mode_model=True,
                    subclass_mode_data=True,
                    save_config_callback=None,
                    trainer_defaults=TRAINER_DEFAULTS,
                    auto_configure_optimizers=False,
                    load_from_checkpoint_support=False,
                    parser_kwargs={"exit_on_error": False, "prog": "vidcap {fit,validate,test,predict}"},
                    run=False,
                    args=["--config", str(file), *arguments],
                )
            except (ArgumentError, ValueError, MisconfigurationException, VidcapError) as error:
                # jsonargparse wraps whatever a constructor raises.
                cause = error.__cause__ if isinstance(error.__cause__, VidcapError) else error
                raise VidcapError(f"{experiment.origin}: {one_line(cause)}") from None

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_optimizer_args()
        parser.add_lr_scheduler_args()
        parser.add_argument(
            "--ckpt_path",
            type=str | None,
            help="A run folder or checkpoint to score or to go on from. A run needs no --config.",
        )

    def instantiate_trainer(self, **kwargs: Any) -> pl.Trainer:
        """Left to `build_trainer`, as a run's own loggers and callbacks come later."""
        return None  # type: ignore[return-value]

    @property
    def trainer_options(self) -> dict[str, Any]:
        """The arguments of the `Trainer`, with the user's callbacks and loggers built."""
        return dict(vars(self.config_init["trainer"]))

    def class_spec(self, key: str) -> Config | None:
        """The checked `class_path` and `init_args` of the `optimizer` or `lr_scheduler`."""
        spec = self.config_init.get(key)
        return spec.as_dict() if spec else None

    @property
    def shows_bar(self) -> bool:
        """By default only on a terminal, or if the user has a bar of their own."""
        options = self.trainer_options
        if options["enable_progress_bar"] is not None:
            return options["enable_progress_bar"]
        has_own = any(isinstance(callback, ProgressBar) for callback in as_list(options["callbacks"]))
        return has_own or sys.stdout.isatty()

    def build_trainer(self, **replaced: Any) -> pl.Trainer:
        """`callbacks` and `plugins` are added to the user's; other arguments take the place of theirs."""
        options = self.trainer_options | {"enable_progress_bar": self.shows_bar}
        for key in ("callbacks", "plugins"):
            options[key] = as_list(options[key]) + replaced.pop(key, [])
        return self._build(options | replaced)

    def build_bare_trainer(self) -> pl.Trainer:
        """On the same devices, but one that shows and writes nothing."""
        silent = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False}
        return self._build(self.trainer_options | silent | {"callbacks": None, "profiler": None})

    def _build(self, options: dict[str, Any]) -> pl.Trainer:
        try:
            return pl.Trainer(**options)
        except (MisconfigurationException, ValueError, RuntimeError) as error:
            raise VidcapError(f"{self.experiment.origin}: trainer: {one_line(error)}") from None


def one_line(error: BaseException) -> str:
    lines = [line.strip().removeprefix("- ") for line in str(error).splitlines()]
    kept = " ".join(line for line in lines if not _BOILERPLATE.match(line)) or str(error)
    return " ".join(kept.split())[:400]


def _for_lightning(config: Config, folder: Path | None) -> Config:
    """The keys that LightningCLI knows, with each of the trainer's classes in the form that it takes."""
    config = {key: value for key, value in config.items() if key in LIGHTNING_KEYS and value is not None}
    trainer = dict(config.get("trainer", {}))
    for key in ("callbacks", "plugins", "logger"):
        if as_list(trainer.get(key)):
            trainer[key] = [_class_spec(item) for item in as_list(trainer[key])]
    for key in ("strategy", "profiler"):
        if isinstance(trainer.get(key), dict):
            trainer[key] = _class_spec(trainer[key])
    if as_list(trainer.get("logger")):
        trainer["logger"] = [_saving_in(folder, logger) for logger in trainer["logger"]] if folder else None
    interval = trainer.get("val_check_interval")
    if isinstance(interval, str) and ":" in interval:
        trainer["val_check_interval"] = f"0{interval}"  # or LightningCLI would read 1:00:00:00 as a number in base 60
    return config | {"trainer": trainer}


def _class_spec(item: Any) -> Config:
    spec = with_init_args(item) if isinstance(item, dict) else {"class_path": item}
    if not isinstance(spec.get("class_path"), str):
        raise VidcapError(f"trainer: {item} names no class; name it first, as in trainer.callbacks+=EarlyStopping")
    # Lightning's manual uses the other of its two package names.
    return spec | {"class_path": spec["class_path"].replace("lightning.pytorch.", "pytorch_lightning.")}


def _saving_in(folder: Path, logger: Config) -> Config:
    """One of Lightning's loggers writes to the run's folder, unless it is told where else."""
    module, _, name = logger["class_path"].rpartition(".")
    cls = getattr(pl.loggers, name, None) if module.split(".")[0] in ("", "pytorch_lightning") else None
    if isinstance(cls, type) and "save_dir" in inspect.signature(cls).parameters:
        return merge({"init_args": {"save_dir": str(folder)}}, logger)
    return logger


def _quieten() -> None:
    """Drop Lightning's advice about things that are meant to be as they are, but not what the user asked it for."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for name in ("pytorch_lightning.profilers", "pytorch_lightning.callbacks"):
        logging.getLogger(name).setLevel(logging.INFO)
    for message in (
        "LightningCLI's args parameter",
        ".*does not have many workers",
        ".*smaller than the logging interval",
        r"Found \d+ module\(s\) in eval mode",
        "You're resuming from a checkpoint that ended",
        "Using `DistributedSampler` with the dataloaders",
        "The `srun` command is available",
        ".*LeafSpec",
        "predict returned None",
        "Total length of `.*` across ranks is zero",  # ZeroShot's training clips
    ):
        warnings.filterwarnings("ignore", message)
    warnings.filterwarnings("ignore", module="pytorch_lightning.cli")
