"""How long a run is, and which learning rates follow our schedule."""

import math
import sys
from collections.abc import Sequence
from typing import Any

import pytorch_lightning as pl
from pytorch_lightning.callbacks import Timer

from vidcap.errors import require

ENDLESS = sys.maxsize


def cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * min(progress, 1))) / 2


def _timer(trainer: pl.Trainer) -> Timer | None:
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, Timer) and callback.time_remaining() is not None:
            return callback
    return None


def time_left(trainer: pl.Trainer) -> float:
    timer = _timer(trainer)
    return (timer.time_remaining() or 0) if timer else math.inf


def planned_batches(trainer: pl.Trainer, done: int, must_end: bool = False) -> int:
    """A run that only `max_time` ends is expected to go on at its pace so far."""
    steps = trainer.estimated_stepping_batches
    if steps != math.inf:
        # An epoch's last step takes the batches that are left, however few.
        batches, group = trainer.num_training_batches, trainer.accumulate_grad_batches
        epochs, rest = divmod(int(steps), math.ceil(batches / group) or 1)
        return max(1, epochs * int(batches) + rest * group)
    timer = _timer(trainer)
    if timer is None:
        require(not must_end, "model.schedule needs the run to have an end; set trainer.max_steps or trainer.max_time")
        return ENDLESS
    elapsed, remaining = timer.time_elapsed(), timer.time_remaining() or 0
    estimate = math.ceil(done * (elapsed + remaining) / elapsed) if done and elapsed else ENDLESS
    return trainer.strategy.broadcast(max(done + 1, estimate))  # all processes must take the same rate


def check_warmup(warmup: int, total: int) -> None:
    require(warmup < total, f"the warm-up takes {warmup} steps, but the run only {total}")


def check_no_schedule(remedies: Sequence[str]) -> None:
    require(not remedies, f"a scheduler sets the learning rate, so vidcap's schedule cannot; set {' '.join(remedies)}")


class Rates:
    """Moves the optimiser's rates, each group in proportion, for as long as no scheduler does."""

    def __init__(self, trainer: pl.Trainer, rate: float, remedies: Sequence[str]) -> None:
        """`rate` is the method's learning rate, and `remedies` are the settings that would keep it constant."""
        if trainer.lr_scheduler_configs:
            check_no_schedule(remedies)
        self.factors = [group["lr"] / rate if rate else 1.0 for group in _groups(trainer)]
        self.last = None if remedies else rate

    def set(self, trainer: pl.Trainer, rate: float) -> None:
        """A constant rate is left alone, so that a callback may change it. Weight averaging adds a scheduler late."""
        if rate != self.last and not trainer.lr_scheduler_configs:
            self.last = rate
            for group, factor in zip(_groups(trainer), self.factors, strict=False):
                group["lr"] = rate * factor


def _groups(trainer: pl.Trainer) -> list[dict[str, Any]]:
    return [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
