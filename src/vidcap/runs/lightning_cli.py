"""LightningCLI, fed with a merged experiment."""

import json
import logging
import os
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from jsonargparse import ArgumentError
from pytorch_lightning.cli import LightningCLI
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from vidcap.core.errors import VidcapError
from vidcap.runs.config import Experiment
from vidcap.runs.identity import base_classes, completed
from vidcap.runs.loggers import wandb_mode

TRAINER_DEFAULTS = {"devices": 1, "num_sanity_val_steps": 0, "enable_model_summary": False, "log_every_n_steps": 20}
_LIGHTNING_KEYS = ("seed_everything", "model", "data", "trainer")


class ExperimentCLI(LightningCLI):
    """Builds an experiment's model and data, and trainers on request. It runs nothing itself."""

    model: Any
    datamodule: Any

    def __init__(self, experiment: Experiment, subcommand: str | None = None, arguments: Sequence[str] = ()) -> None:
        self.experiment, self.arguments = experiment, list(arguments)
        _quieten()
        if not any(argument.endswith("help") or argument == "-h" or ".help=" in argument for argument in arguments):
            self.resolved = completed(experiment)
            wandb_mode(self.resolved.get("wandb", {}))
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "config.yaml")
            file.write_text(json.dumps({k: v for k, v in experiment.config.items() if k in _LIGHTNING_KEYS}))
            options = {"exit_on_error": False, "prog": "vidcap"}
            try:
                super().__init__(
                    *base_classes(experiment),
                    subclass_mode_model=True,
                    subclass_mode_data=True,
                    save_config_callback=None,
                    trainer_defaults=TRAINER_DEFAULTS,
                    auto_configure_optimizers=False,
                    load_from_checkpoint_support=False,
                    parser_kwargs=options | ({subcommand: {"exit_on_error": False}} if subcommand else {}),
                    run=bool(subcommand),
                    args=[*filter(None, [subcommand]), "--config", str(file), *arguments],
                )
            except (ArgumentError, ValueError, VidcapError) as error:
                # jsonargparse wraps whatever a constructor raises.
                cause = error.__cause__ if isinstance(error.__cause__, VidcapError) else error
                raise VidcapError(f"{experiment.origin}: {' '.join(str(cause).split())[:400]}") from None

    def _parse_ckpt_path(self) -> None:
        """Lightning would let the checkpoint's hyperparameters overrule the command line."""

    def _run_subcommand(self, subcommand: str) -> None:
        """Left to `Session`, which holds the run folder."""

    def instantiate_trainer(self, **kwargs: Any) -> pl.Trainer:
        """Left to `build_trainer`: the loggers need the folder."""
        return None  # type: ignore[return-value]

    def build_trainer(self, **replaced: Any) -> pl.Trainer:
        options = dict(self.setting("trainer").items())
        for key in ("callbacks", "plugins"):
            given = options[key] or []
            options[key] = [*(given if isinstance(given, list) else [given]), *replaced.pop(key, [])]
        if options["enable_progress_bar"] is None:
            options["enable_progress_bar"] = os.isatty(1)
        try:
            return pl.Trainer(**options | replaced)
        except (MisconfigurationException, ValueError) as error:
            raise VidcapError(f"{self.experiment.origin}: trainer: {' '.join(str(error).split())}") from None

    def setting(self, key: str) -> Any:
        """An instantiated top-level value, such as `trainer` or `ckpt_path`."""
        return self._get(self.config_init, key)


def _quieten() -> None:
    """Drop Lightning's advice about things that are meant to be as they are."""
    for name in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in (
        "LightningCLI's args parameter",
        ".*does not have many workers",
        ".*smaller than the logging interval",
        r"Found \d+ module\(s\) in eval mode",
        "You're resuming from a checkpoint that ended",
        "Using `DistributedSampler` with the dataloaders",
        ".*LeafSpec",
        "predict returned None",
    ):
        warnings.filterwarnings("ignore", message)
    warnings.filterwarnings("ignore", module="pytorch_lightning.cli")
