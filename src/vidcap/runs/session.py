"""One start of a run: holds its folder, and fits and evaluates into it."""

import logging
import os
import shutil
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.loggers import WandbLogger
from pytorch_lightning.utilities.exceptions import MisconfigurationException

from vidcap.config.lightning_cli import ExperimentCLI, one_line
from vidcap.config.merging import as_list
from vidcap.config.optimizers import GivenOptimizers
from vidcap.core.devices import announce
from vidcap.core.files import replacing
from vidcap.core.run import BEST, LAST, DamagedRecord, Run, weights_hash
from vidcap.core.settings import is_shorter
from vidcap.errors import VidcapError, require, some
from vidcap.features.pretrained import trusting
from vidcap.methods import CaptionModule
from vidcap.methods.evaluation import Evaluation
from vidcap.runs.activity import Activity, CsvLog, ProgressLines, Rewinding
from vidcap.runs.checkpointing import AtomicIO, Checkpoints
from vidcap.runs.finding import Start, mention_shorter_run
from vidcap.runs.recording import Recording
from vidcap.runs.signals import Signals
from vidcap.runs.wandb_logging import log_model, wandb_logger
from vidcap.trained.locations import is_hub_name, locate
from vidcap.trained.model import ENSEMBLE, TrainedModel


class Session:
    """Builds a run's model, data and trainer. Nothing is written until it is `held`."""

    def __init__(self, start: Start, fresh: bool = False, accept_code: bool = False) -> None:
        self.start, self.run, self.experiment = start, start.run, start.experiment
        self.fresh, self.accept_code = fresh, accept_code
        self.config = {key: value for key, value in self.experiment.config.items() if key != "ckpt_path"}
        self.cli = ExperimentCLI(self.experiment, self.run.path)
        self.model, self.data = self.cli.model, self.cli.datamodule
        self.data.learner, self.data.is_rehearsal = self.model, bool(self.cli.trainer_options["fast_dev_run"])
        self.trust = bool(self.experiment.options("model").get("trust"))

        self.evaluation = Evaluation(self.config["monitor"]) if isinstance(self.model, CaptionModule) else None
        self.signals = Signals(as_list(self.cli.trainer_options["plugins"]))
        self.activity = Activity(self.run)
        minutes = self.config.get("checkpoint_minutes", 10)
        self.checkpoints = Checkpoints(self.run, minutes, self.evaluation, self.signals)
        self.trainer = self.cli.build_trainer(
            logger=[CsvLog(self.run.path), *as_list(self.cli.trainer_options["logger"])],
            default_root_dir=self.run.path,
            callbacks=self._callbacks(),
            plugins=[AtomicIO()],
            enable_checkpointing=True,
        )
        if self.evaluation:
            Evaluation.of(self.trainer)
            self.model.stages.folder = self.run.path
        self.main_process = self.activity.keeps_time = self.trainer.is_global_zero
        if self.trainer.local_rank > 0:
            logging.getLogger("vidcap").setLevel(logging.ERROR)

    def _callbacks(self) -> list[pl.Callback]:
        callbacks: list[pl.Callback] = [self.signals, self.activity, Rewinding(), self.checkpoints]
        if self.evaluation:
            callbacks = [self.evaluation, Recording(self.start, self.data, self.evaluation), *callbacks]
        if self.cli.trainer_options["enable_progress_bar"] is None and not self.cli.shows_bar:
            callbacks.append(ProgressLines())
        optimizer, scheduler = self.cli.class_spec("optimizer"), self.cli.class_spec("lr_scheduler")
        if optimizer or scheduler:
            callbacks.append(GivenOptimizers(self.model, optimizer, scheduler))
        return callbacks

    # With --fresh the other processes must not believe the folder, which the main one may not have emptied yet.

    @property
    def fitted(self) -> bool:
        return not self.fresh and self.run.fitted

    def finished(self, test: bool) -> bool:
        return not self.fresh and self.run.finished(test)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Lock and open the folder, fetch the data, and stop cleanly on a signal."""
        with self.signals.handled(self.trainer), trusting(self.trust), ExitStack() as stack:
            if self.main_process:
                stack.enter_context(self.run.locked())
                self._open()
                self.data.prepare_data()  # before other processes start, as they would time out waiting
            yield

    def _open(self) -> None:
        run, start = self.run, self.start
        try:
            if run.exists and not (self.fresh and run.only_scores):
                self.check_settings()
        except DamagedRecord:
            if not self.fresh:
                raise
        if self.fresh:
            run.set_aside()
        elif run.exists and not (run.has_trained or run.results):
            run.forget()
        if not run.exists:
            known: dict[str, Any] = {"settings": start.settings, "places": self.experiment.places}
            known["arms_of_models"] = self._arms_of_models()
            if start.path and "weights" in start.extra:
                holder = Run.holding(start.path)
                known["model"] = os.path.relpath(start.path.resolve(), run.path.resolve())
                known["fitted"] = holder.fitted if holder else True
            run.begin(self.config, self.experiment.trusted, **known)
        run.check(accept_code=self.accept_code)
        run.note(import_path=self.experiment.import_path)

    def check_settings(self) -> None:
        changed = self.start.conflicts()
        require(
            "weights" not in changed or not self.run.only_scores,
            f"{self.run.path}: its scores are not of {self.start.path} as it is now; pass --fresh",
        )
        remedy = "choose another run_dir"
        if is_shorter(self.run.settings, self.start.settings):
            remedy += f", and add ckpt_path={self.run.path} to go on from this one"
        what = "a trained run" if "weights" in changed else f"a run with another {some(changed)}"
        require(not changed, f"{self.run.path}: holds {what}; {remedy}")

    def _arms_of_models(self) -> dict[str, str]:
        """Of the other models that it reads, by which `compare` knows the seeds of one arm."""
        models = {key: place for key, place in self.experiment.places.items() if key.startswith("model.")}
        paths = {key: locate(place) for key, place in models.items() if os.path.exists(place) or is_hub_name(place)}
        arms = {}
        for key, path in (paths | dict.fromkeys(self.start.extra.keys() & {"weights"}, self.start.path)).items():
            assert path
            holder = Run.holding(path) if path.is_file() else None
            arms[key] = f"{holder.arm} {path.name}" if holder else weights_hash(path)
        return arms

    @contextmanager
    def working(self) -> Iterator[None]:
        """Log to W&B and keep time, and say in one line what Lightning has against the settings."""
        with ExitStack() as stack:
            stack.callback(self.activity.finish)
            if self.main_process:
                self.run.note_code()
                if self._wants_wandb():
                    logger = stack.enter_context(wandb_logger(self.run, self.config))
                    self.trainer.loggers = [*self.trainer.loggers, *as_list(logger)]
            announce("Preparing features", self.trainer.strategy.root_device)
            try:
                yield
            except (MisconfigurationException, ValueError, RuntimeError) as error:
                if not _raised_by_lightning(error):
                    raise
                raise VidcapError(f"{self.experiment.origin}: trainer: {one_line(error)}") from error

    def _wants_wandb(self) -> bool:
        given = self.cli.trainer_options["logger"]
        has_own = any(isinstance(logger, WandbLogger) for logger in as_list(given))
        return not (given is False or has_own or self.data.is_rehearsal)

    def fit(self) -> None:
        if self.main_process:
            (self.run.path / "results.json").unlink(missing_ok=True)  # any scores so far are of earlier weights
        checkpoint: Path | None = self.run.path / LAST
        if self.fresh or not (self.run.path / LAST).exists():
            checkpoint = self.start.path
            self.checkpoints.resumes_own = self._take_over_history()
            if not checkpoint and not self.fresh:
                mention_shorter_run(self.start)
        self.trainer.fit(self.model, datamodule=self.data, ckpt_path=checkpoint)
        self.checkpoints.finish(self.trainer, self.model)
        if self.main_process:
            self.run.note(fitted=True)
        self.trainer.strategy.barrier()
        self.signals.after_training()

    def _take_over_history(self) -> bool:
        """From the run whose last checkpoint this one goes on from, so that its best weights may stay the best."""
        earlier = self.start.path.parents[1] if self.start.path else None
        if not (earlier and self.start.path == earlier / LAST and (earlier / BEST).exists()):
            return False
        history = [*earlier.glob("validations/*.json"), *earlier.glob("checkpoints/stage*.ckpt")]
        for file in (earlier / BEST, earlier / "metrics.csv", *history):
            if self.main_process and file.exists():
                with replacing(self.run.path / file.relative_to(earlier)) as temporary:
                    shutil.copyfile(file, temporary)
        return True

    def load_model(self) -> None:
        """From now on the run's checkpoint is scored, with the experiment's search."""
        assert self.evaluation
        is_own = "weights" not in self.start.extra
        path = self.run.checkpoint if is_own else self.start.path
        assert path
        model = TrainedModel.load(path, self.trust or (is_own and self.experiment.trusted))
        self.model.check_architecture(model)
        model.check_data(replace(self.data.outline(), sizes=model.data.sizes))
        model.search = replace(self.model.search, frequencies=model.search.frequencies)
        model.trust, model.run = self.trust, None
        if path.is_file() or self.model.options.ensemble_with:  # an export keeps its own
            model.partner_sources = self.model.options.ensemble_with or []
        if model.sentence_model != self.model.needs.sentence_model:
            model.masker = None
        if model.chosen == ENSEMBLE and self.model.options.report != ENSEMBLE:  # then validation chooses
            model.chosen = self.run.results.get("chosen", ENSEMBLE)
        self.evaluation.model = model

    def evaluate(self, stage: str) -> Any:
        """`stage` is `validate`, `test` or `predict`."""
        options = {} if stage == "predict" else {"verbose": False}
        return getattr(self.trainer, stage)(self.model, datamodule=self.data, **options)

    def log_model_if_asked(self) -> None:
        if self.main_process and self.config.get("wandb", {}).get("log_model"):
            for logger in self.trainer.loggers:
                if isinstance(logger, WandbLogger):
                    log_model(logger.experiment, self.run)


def _raised_by_lightning(error: BaseException) -> bool:
    innermost, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    return innermost.f_globals.get("__name__", "").startswith(("pytorch_lightning.", "lightning_fabric."))
