"""Saving the best and the latest checkpoint, and stopping cleanly on a signal."""

import io
import logging
import math
import signal
import threading
import time
from pathlib import Path
from typing import Any

import pytorch_lightning as pl
import torch
from pytorch_lightning.callbacks import Checkpoint
from pytorch_lightning.plugins.io import TorchCheckpointIO

from vidcap.core.checkpoint_files import BEST, LAST, read_checkpoint
from vidcap.core.files import replacing
from vidcap.runs.loggers import CsvLog

AGREE_EVERY = 10  # steps between the processes' votes on saving, each of which waits for the device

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
    """`best.ckpt` by a validation score; `last.ckpt` after each epoch, every few minutes, and on SIGTERM or Ctrl-C.

    Lightning's `ModelCheckpoint` writes its `last.ckpt` only with a new best, and SIGTERM makes it exit with 0.
    """

    def __init__(self, folder: Path, minutes: float, monitor: str) -> None:
        self.folder, self.seconds, self.monitor = folder, 60 * minutes, monitor
        self.stopping = False
        self.best = -math.inf
        self.signal = 0

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.best = state_dict["best"] if (self.folder / BEST).exists() else -math.inf

    def on_train_start(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self.saved_at = time.monotonic()
        for logger in trainer.loggers:
            if isinstance(logger, CsvLog):
                logger.rewind(trainer.global_step)
        if threading.current_thread() is threading.main_thread():  # Lightning restores the handlers afterwards
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, _: object) -> None:
        if self.signal == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal = number

    def on_train_batch_end(
        self, trainer: pl.Trainer, module: pl.LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        done = batch_idx + 1
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True  # makes Lightning validate the final weights
        validation_follows = (
            trainer.is_last_batch or trainer.should_stop or done % (trainer.val_check_batch or math.inf) == 0
        )
        if validation_follows or done % trainer.accumulate_grad_batches:
            return
        if trainer.world_size == 1 or trainer.global_step % AGREE_EVERY == 0:
            self._save_last(trainer, due=time.monotonic() - self.saved_at > self.seconds)

    def on_validation_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking:
            score = float(trainer.callback_metrics[f"val/{self.monitor}"])
            log.info(
                "Epoch %d, step %d: validation %s %.4g",
                trainer.current_epoch + 1,
                trainer.global_step,
                self.monitor,
                score,
            )
            if score > self.best:
                self.best = score
                trainer.save_checkpoint(self.folder / BEST, weights_only=True)

    def on_train_epoch_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        self._save_last(trainer, due=True)
        self._exit_if_stopping(trainer)

    def on_train_end(self, trainer: pl.Trainer, module: pl.LightningModule) -> None:
        if self.best == -math.inf:  # nothing was validated
            trainer.save_checkpoint(self.folder / BEST, weights_only=True)

    def _save_last(self, trainer: pl.Trainer, due: bool) -> None:
        stop = bool(self.signal)
        if trainer.world_size > 1:
            stop, due = (trainer.strategy.reduce_boolean_decision(vote, all=False) for vote in (stop, due))
        if due or stop:
            trainer.save_checkpoint(self.folder / LAST, weights_only=False)
            self.saved_at = time.monotonic()
        self.stopping = stop

    def on_train_batch_start(self, trainer: pl.Trainer, *_: Any) -> None:
        self._exit_if_stopping(trainer)  # not at the end of the saved step, which has yet to be logged
        # The x-axis of the logs, which Lightning can leave one off after resuming.
        trainer.fit_loop.epoch_loop._batches_that_stepped = trainer.global_step

    def _exit_if_stopping(self, trainer: pl.Trainer) -> None:
        if self.stopping:
            log.warning("Stopped at step %d and saved; the same command carries on", trainer.global_step)
            raise SystemExit(128 + (self.signal or signal.SIGTERM))
