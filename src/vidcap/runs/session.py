"""One start of a run: holds its folder, and fits and evaluates into it."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.loggers import WandbLogger
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from vidcap.config.experiment import Experiment
from vidcap.config.merging import as_list
from vidcap.core.checkpoint_files import BEST, LAST
from vidcap.core.code import code_digest
from vidcap.core.devices import announce
from vidcap.errors import VidcapError, require
from vidcap.methods import CaptionModule
from vidcap.runs.advice import check_monitors
from vidcap.runs.checkpointing import AtomicIO, Checkpoints, lost_best
from vidcap.runs.classes import completed
from vidcap.runs.lightning_cli import ExperimentCLI, one_line
from vidcap.runs.loggers import CsvLog, Rewinding
from vidcap.runs.optimizers import GivenOptimizers
from vidcap.runs.recording import Recording
from vidcap.runs.signals import Signals
from vidcap.runs.stages import ProgressLines, Stages
from vidcap.runs.staleness import code_warnings
from vidcap.runs.starting_points import copy_history, find_start, lengthens_a_run, mention_shorter_run
from vidcap.runs.wandb_logging import log_model, wandb_logger

log = logging.getLogger(__name__)


class Session:
    """Finds the run's folder and builds its model, data and trainer. Nothing is written until it is `held`."""

    def __init__(self, experiment: Experiment, training: bool, fresh: bool = False) -> None:
        self.experiment, self.trains, self.fresh = experiment, training, fresh
        self.config = {key: value for key, value in completed(experiment).items() if key != "ckpt_path"}
        self.start = find_start(experiment, training)
        self.folder = self.start.folder

        self.cli = ExperimentCLI(experiment, self.folder.path)
        self.model, self.data = self.cli.model, self.cli.datamodule
        self.makes_captions = isinstance(self.model, CaptionModule)

        self.signals = Signals(as_list(self.cli.trainer_options["plugins"]))
        self.stages = Stages(self.folder)
        minutes = self.config.get("checkpoint_minutes", 10)
        monitor = "CIDEr" if self.makes_captions else "accuracy"
        self.checkpoints = Checkpoints(self.folder.path, minutes, monitor, self.signals)
        self.callbacks = self._callbacks()
        self.trainer = self.cli.build_trainer(
            logger=[CsvLog(self.folder.path), *as_list(self.cli.trainer_options["logger"])],
            default_root_dir=self.folder.path,
            callbacks=self.callbacks,
            plugins=[AtomicIO()],
            enable_checkpointing=True,
        )
        self.main_process = self.stages.keeps_time = self.trainer.is_global_zero
        if self.trainer.local_rank > 0:
            logging.getLogger("vidcap").setLevel(logging.ERROR)

    def _callbacks(self) -> list[pl.Callback]:
        callbacks: list[pl.Callback] = [self.signals, self.stages, Rewinding(), self.checkpoints]
        if self.makes_captions:
            callbacks.insert(0, Recording(self.folder, self.model, self.data))
        if self.cli.trainer_options["enable_progress_bar"] is None and not self.cli.shows_bar:
            callbacks.append(ProgressLines())
        optimizer, scheduler = self.cli.class_spec("optimizer"), self.cli.class_spec("lr_scheduler")
        if optimizer or scheduler:
            callbacks.append(GivenOptimizers(self.model, optimizer, scheduler))
        return callbacks

    # With --fresh the other processes must not believe the folder, which the main one may not have emptied yet.
    @property
    def fitted(self) -> bool:
        return not self.fresh and self.folder.fitted

    def finished(self, test: bool) -> bool:
        return not self.fresh and self.folder.finished(test)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Lock and open the folder, and stop cleanly on a signal."""
        with self.signals.handled(self.trainer), ExitStack() as stack:
            if self.main_process:
                stack.enter_context(self.folder.locked())
                self.folder.open(self.config, self.start.settings, code_digest(self.start.settings), self.fresh)
                self.folder.note(import_path=self.experiment.import_path)
            yield

    @contextmanager
    def working(self) -> Iterator[None]:
        """Log to W&B and keep time, and say in one line what Lightning has against the settings."""
        with ExitStack() as stack:
            if self.main_process:
                self._note_changed_code()
                if self.trains and not (self.folder.path / LAST).exists() and lengthens_a_run(self.start):
                    copy_history(self.start)
            stack.callback(self.stages.finish)
            if self.main_process and self._wants_wandb():
                logger = stack.enter_context(wandb_logger(self.folder, self.config))
                self.trainer.loggers = [*self.trainer.loggers, *as_list(logger)]
            announce("Preparing features", self.trainer.strategy.root_device)
            try:
                yield
            except (MisconfigurationException, ValueError, RuntimeError) as error:
                if not _raised_by_lightning(error):
                    raise
                raise VidcapError(f"{self.experiment.origin}: trainer: {one_line(error)}") from error

    def _note_changed_code(self) -> None:
        """Weights that two versions of the code have trained are those of neither."""
        for warning in code_warnings(self.folder):
            log.warning("%s", warning)
            if not self.folder.fitted:
                self.folder.note(code="mixed" if self.folder.has_trained else code_digest(self.start.settings))

    def _wants_wandb(self) -> bool:
        given = self.cli.trainer_options["logger"]
        has_own = any(isinstance(logger, WandbLogger) for logger in as_list(given))
        return not (given is False or has_own or self.cli.trainer_options["fast_dev_run"])

    def fit(self) -> None:
        if self.fitted:
            return
        check_monitors([*as_list(self.cli.trainer_options["callbacks"]), *self.callbacks])
        if self.main_process:
            (self.folder.path / "results.json").unlink(missing_ok=True)  # any scores so far are of earlier weights
        last = self.folder.path / LAST
        checkpoint: Path | None
        if not self.fresh and last.exists():
            checkpoint = last
        else:
            checkpoint = self.start.checkpoint
            self.checkpoints.resumes_own = lengthens_a_run(self.start)
            if not checkpoint and not self.fresh:
                mention_shorter_run(self.experiment, self.start)

        self.trainer.fit(self.model, datamodule=self.data, ckpt_path=checkpoint)
        self.checkpoints.save_if_never_validated(self.trainer)
        if self.main_process:
            self.folder.note(fitted=True)
        self.trainer.strategy.barrier()
        self.signals.after_training()

    def evaluate(self, stage: str) -> Any:
        """`stage` is `validate`, `test` or `predict`."""
        checkpoint = self.folder.path / BEST
        if self.start.checkpoint and not self.trains:
            checkpoint = self.start.checkpoint
        require(checkpoint.exists(), lost_best(self.folder.path))
        options = {} if stage == "predict" else {"verbose": False}
        return getattr(self.trainer, stage)(self.model, datamodule=self.data, ckpt_path=checkpoint, **options)

    def log_model_if_asked(self) -> None:
        if not (self.main_process and self.config.get("wandb", {}).get("log_model")):
            return
        for logger in self.trainer.loggers:
            if isinstance(logger, WandbLogger):
                log_model(logger.experiment, self.folder)


def _raised_by_lightning(error: BaseException) -> bool:
    innermost, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    return innermost.f_globals.get("__name__", "").startswith(("pytorch_lightning.", "lightning_fabric."))
