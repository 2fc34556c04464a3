"""LightningCLI, with a run folder behind it."""

import json
import logging
import os
import tempfile
import warnings
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import pytorch_lightning as pl
import torch
from jsonargparse import ArgumentError
from pytorch_lightning.cli import LightningCLI
from pytorch_lightning.utilities import rank_zero_only
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from vidcap.annotations.predictions import write_captions
from vidcap.data_modules import CaptionDataModule
from vidcap.errors import VidcapError, require
from vidcap.files import digest, digest_files
from vidcap.methods import CaptionModule
from vidcap.methods.checkpoint import BEST, LAST, find_checkpoint
from vidcap.metrics.java import check_java
from vidcap.paths import runs_dir
from vidcap.runs.checkpointing import AtomicIO, Checkpoints
from vidcap.runs.config import Experiment
from vidcap.runs.folder import RunFolder
from vidcap.runs.identity import code_digest, completed, essentials
from vidcap.runs.loggers import CsvLog, wandb_logger, wandb_mode
from vidcap.runs.recording import Recording

TRAINER_DEFAULTS = {
    "devices": 1,
    "num_sanity_val_steps": 0,
    "enable_model_summary": False,
    "log_every_n_steps": 20,
}
_LIGHTNING_KEYS = ("seed_everything", "model", "data", "trainer")

log = logging.getLogger(__name__)


def run_folder(experiment: Experiment, extra: dict[str, Any] | None = None) -> tuple[RunFolder, dict[str, Any]]:
    """Where an experiment's run lives, and the settings that identify it."""
    settings = essentials(experiment) | (extra or {})
    default = runs_dir() / experiment.name / f"seed{experiment.seed}-{digest(settings)[:8]}"
    path = Path(experiment.config.get("run_dir") or default).expanduser().absolute()
    return RunFolder(path), settings | {"seed": experiment.seed}


class ExperimentCLI(LightningCLI):
    """Builds an experiment's model and data. As a context manager, it holds the run folder and builds the trainer."""

    model: CaptionModule
    datamodule: CaptionDataModule

    def __init__(
        self,
        experiment: Experiment,
        subcommand: str | None = None,
        arguments: Sequence[str] = (),
        fresh: bool = False,
    ) -> None:
        self.experiment, self.fresh, self.arguments = experiment, fresh, list(arguments)
        self.stack = ExitStack()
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
                    CaptionModule,
                    CaptionDataModule,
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
        """Left to `run_subcommand`, once the folder is held."""

    def instantiate_trainer(self, **kwargs: Any) -> pl.Trainer:
        """Left to `build_trainer`: the loggers need the folder."""
        return None  # type: ignore[return-value]

    def build_trainer(self, **replaced: Any) -> pl.Trainer:
        options = dict(self._get(self.config_init, "trainer").items())
        for key in ("callbacks", "plugins"):
            given = options[key] or []
            options[key] = [*(given if isinstance(given, list) else [given]), *replaced.pop(key, [])]
        if options["enable_progress_bar"] is None:
            options["enable_progress_bar"] = os.isatty(1)
        try:
            return pl.Trainer(**options | replaced)
        except (MisconfigurationException, ValueError) as error:
            raise VidcapError(f"{self.experiment.origin}: trainer: {' '.join(str(error).split())}") from None

    def __enter__(self) -> Self:
        self.folder, settings = self._identify()
        self.recording = Recording(self.folder, self.model, self.datamodule)
        self.main_process = rank_zero_only.rank == 0  # type: ignore[attr-defined]
        trainer = self.build_trainer(logger=False)  # bad options are refused before the folder exists
        if self.subcommand in (None, "fit"):
            self.model.check_plan(self.datamodule.outline(), trainer.max_epochs)
        check_java()
        with ExitStack() as stack:
            if self.main_process:
                stack.enter_context(self.folder.locked())
                self.folder.open(self.resolved, settings, code_digest(self.model, self.datamodule), self.fresh)
                self.folder.note(import_path=self.experiment.import_path)
            loggers = self._loggers()
            checkpoints = Checkpoints(self.folder.path, self.experiment.config.get("checkpoint_minutes", 10))
            self.trainer = self.build_trainer(
                logger=loggers,
                default_root_dir=self.folder.path,
                callbacks=[self.recording, checkpoints],
                plugins=[AtomicIO()],
                enable_checkpointing=True,
            )
            self.stack = stack.pop_all()
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        with self.stack:
            if self.wandb and self.wandb._experiment is not None and self.main_process:
                self.wandb.experiment.finish(exit_code=int(kind is not None))

    def _identify(self) -> tuple[RunFolder, dict[str, Any]]:
        """Another checkpoint than the run's own, or arguments that we do not merge, make another run."""
        extra: dict[str, Any] = {}
        if appended := [
            argument for argument in self.arguments if argument.startswith(("--trainer", "--model", "--data"))
        ]:
            extra["arguments"] = appended
        folder, _ = run_folder(self.experiment, extra)
        given = self._get(self.config_init, "ckpt_path")
        names = {"best": folder.path / BEST, "last": folder.path / LAST}
        self.checkpoint = find_checkpoint(names.get(str(given), given)).absolute() if given else None
        own = folder.path / (LAST if self.subcommand == "fit" else BEST)
        if self.checkpoint and self.checkpoint.resolve() != own.resolve():
            extra["checkpoint"] = digest_files([self.checkpoint])[self.checkpoint]
        elif self.subcommand not in (None, "fit"):
            require(
                own.exists(),
                f"{own}: no checkpoint for this config; run `vidcap fit` first, or pass --ckpt_path",
            )
        return run_folder(self.experiment, extra)

    def _loggers(self) -> list[Any]:
        given = self._get(self.config_init, "trainer")["logger"]
        self.wandb = None if given is False else wandb_logger(self.folder, self.resolved, self.main_process)
        others = given if isinstance(given, list) else [] if isinstance(given, bool | None) else [given]
        return [CsvLog(self.folder.path), *filter(None, [self.wandb]), *others]

    def download(self) -> None:
        """Before the processes start, as they would time out waiting for a long download."""
        self.datamodule.learner = self.model
        if self.main_process:
            self.datamodule.prepare_data()

    def fit(self) -> None:
        self.download()
        if self.folder.exists and self.folder.record.get("fitted"):
            return
        last = self.folder.path / LAST
        self.trainer.fit(self.model, datamodule=self.datamodule, ckpt_path=last if last.exists() else self.checkpoint)
        self.checkpoint = None
        if self.main_process:
            self.folder.note(fitted=True)
        self.trainer.strategy.barrier()

    def evaluate(self, stage: str) -> Any:
        options = {} if stage == "predict" else {"verbose": False}
        checkpoint = self.checkpoint or self.folder.path / BEST
        return getattr(self.trainer, stage)(self.model, datamodule=self.datamodule, ckpt_path=checkpoint, **options)

    def predict(self) -> Path:
        """Caption the test clips without scoring them."""
        shares: list[Any] = [self.evaluate("predict")] * self.trainer.world_size
        if self.trainer.world_size > 1:
            torch.distributed.all_gather_object(shares, shares[0])
        path = self.folder.split_file("test", "predictions")
        if self.main_process:
            write_captions(path, dict(sorted(item for share in shares for batch in share for item in batch.items())))
        return path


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
    ):
        warnings.filterwarnings("ignore", message)
    warnings.filterwarnings("ignore", module="pytorch_lightning.cli")
