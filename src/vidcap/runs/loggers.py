"""The Lightning logger that writes a run's `metrics.csv`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_only

from vidcap.runs.metrics_log import append_to_log, rewind_log


class CsvLog(Logger):
    """One row for each value. Lightning's `CSVLogger` would delete the file on resuming.

    As the first logger it also decides where a profiler or a user's `ModelCheckpoint` writes: under
    `save_dir/name`, which keeps their `last.ckpt` clear of the run's own.
    """

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.path = folder / "metrics.csv"

    @property
    def save_dir(self) -> str:
        return str(self.path.parent)

    @property
    def name(self) -> str:
        return "lightning_logs"

    @property
    def version(self) -> str:
        return ""

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        """They are in `config.yaml`."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        append_to_log(self.path, [(step or 0, key, float(value)) for key, value in metrics.items()])


class Rewinding(pl.Callback):
    """Forgets the logged steps that a resumed run is about to repeat."""

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        for logger in trainer.loggers:
            if isinstance(logger, CsvLog) and trainer.is_global_zero:
                rewind_log(logger.path, trainer.global_step)
