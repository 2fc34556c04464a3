"""Saving the best and the latest checkpoint."""

import io
import logging
import math
import time
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO

from vidcap.core.checkpoint_files import BEST, LAST, read_checkpoint
from vidcap.core.files import replacing
from vidcap.errors import require
from vidcap.runs.signals import Signals

AGREE_EVERY = 10  # steps between the processes' votes on saving, each of which waits for the device
MOST_AT_RISK = 60  # seconds of unsaved training when a validation begins, as no checkpoint can be written during one

log = logging.getLogger(__name__)


class AtomicIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        buffer = io.BytesIO()
        torch.save(checkpoint, buffer)
        with replacing(Path(path)) as temporary:
            temporary.write_bytes(buffer.getbuffer())

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return read_checkpoint(Path(path))


class Checkpoints(Checkpoint):
    """`best.ckpt` by a validation score; `last.ckpt` after each epoch, every few minutes, and on a signal.

    Lightning's `ModelCheckpoint` writes its `last.ckpt` only with a new best.
    """

    def __init__(self, folder: Path, minutes: float, monitor: str, signals: Signals) -> None:
        self.folder, self.seconds, self.monitor, self.signals = folder, 60 * minutes, monitor, signals
        self.best = -math.inf
        self.resumes_own = True  # false if training starts from a checkpoint whose best score is not this run's
        self.validated_step: int | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict["best"] if self.resumes_own else -math.inf

    def on_fit_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        require(self.best == -math.inf or (self.folder / BEST).exists(), lost_best(self.folder))

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self.saved_at = time.monotonic()
        _begin_next_epoch_if_resumed(trainer)

    def on_train_batch_start(self, trainer: pl.Trainer, *_: Any) -> None:
        if self.signals.saved:  # not at the end of the saved step, which has yet to be logged
            self.signals.exit()

    def on_train_batch_end(
        self, trainer: pl.Trainer, module: pl.LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        _validate_if_last(trainer, batch_idx)

        # Resuming from here would skip a validation that is due, or lose accumulated gradients.
        if trainer.is_last_batch or trainer.should_stop or _validation_follows(trainer, batch_idx):
            return
        if (batch_idx + 1) % trainer.accumulate_grad_batches:
            return

        if _validation_follows(trainer, batch_idx + trainer.accumulate_grad_batches):
            self._save_last(trainer, min(self.seconds, MOST_AT_RISK))
        elif trainer.world_size == 1 or trainer.global_step % AGREE_EVERY == 0:
            self._save_last(trainer, self.seconds)

    def on_validation_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        self.validated_step = step = trainer.global_step
        score = float(trainer.callback_metrics[f"val/{self.monitor}"])
        log.info("Epoch %d, step %d: validation %s %.4g", trainer.current_epoch + 1, step, self.monitor, score)
        if score > self.best:
            self.best = score
            trainer.save_checkpoint(self.folder / BEST, weights_only=True)

        within_epoch = not (trainer.is_last_batch or trainer.should_stop)
        if within_epoch and (trainer.fit_loop.batch_idx + 1) % trainer.accumulate_grad_batches == 0:
            self._save_last(trainer, self.seconds)

    def on_train_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._save_last(trainer, 0)

    def on_train_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if self.validated_step not in (None, trainer.global_step):
            log.warning(
                "Training was stopped at step %d, but last validated at step %d; the later weights are only in %s",
                trainer.global_step,
                self.validated_step,
                self.folder / LAST,
            )

    def save_if_never_validated(self, trainer: pl.Trainer) -> None:
        if self.best == -math.inf:
            trainer.save_checkpoint(self.folder / BEST, weights_only=True)

    def _save_last(self, trainer: pl.Trainer, after_seconds: float) -> None:
        """If that long has passed since the last time, or a signal has come."""
        stop = bool(self.signals.received)
        due = time.monotonic() - self.saved_at >= after_seconds
        if trainer.world_size > 1:
            stop = trainer.strategy.reduce_boolean_decision(stop, all=False)
            due = trainer.strategy.reduce_boolean_decision(due, all=False)
        if due or stop:
            trainer.save_checkpoint(self.folder / LAST, weights_only=False)
            self.saved_at = time.monotonic()
        self.signals.saved = stop


def lost_best(folder: Path) -> str:
    return (
        f"{folder / BEST} is gone, and other weights would be reported in its place; restore it, pass --fresh, "
        f"or go on from the latest weights in a new folder with ckpt_path={folder / LAST} run_dir=NEW"
    )


def _begin_next_epoch_if_resumed(trainer: pl.Trainer) -> None:
    """Given `max_steps`, Lightning would end the checkpoint's epoch a second time, and so train one epoch too few."""
    loop = trainer.fit_loop
    if not loop.restarted_on_epoch_end:
        return
    max_steps = trainer.max_steps
    loop.epoch_loop.max_steps = -1
    loop.restarting = False  # which it overrules while `max_steps` is set
    loop.epoch_loop.max_steps = max_steps
    loop.reset_restart_stage()
    loop.epoch_progress.increment_completed()


def _validation_follows(trainer: pl.Trainer, batch_idx: int) -> bool:
    """Whether Lightning is set to validate after that batch of this epoch, by its count of batches."""
    if not trainer.val_check_batch:  # it goes by the clock
        return False
    if trainer.check_val_every_n_epoch is None:
        earlier_batches = trainer.fit_loop.total_batch_idx - trainer.fit_loop.batch_idx
        return (earlier_batches + batch_idx + 1) % trainer.val_check_batch == 0
    in_this_epoch = (trainer.current_epoch + 1) % trainer.check_val_every_n_epoch == 0
    return in_this_epoch and (batch_idx + 1) % trainer.val_check_batch == 0


def _validate_if_last(trainer: pl.Trainer, batch_idx: int) -> None:
    """Have the final weights validated, whatever the interval. Otherwise they could not become the best."""
    ends_last_epoch = trainer.is_last_batch and trainer.current_epoch + 1 == trainer.max_epochs
    if trainer.global_step == trainer.max_steps or (ends_last_epoch and not _validation_follows(trainer, batch_idx)):
        trainer.should_stop = True
        trainer.val_check_batch = 1  # as `should_stop` counts for nothing before `min_epochs`
    if trainer.should_stop and trainer.check_val_every_n_epoch is not None:
        trainer.check_val_every_n_epoch = 1
