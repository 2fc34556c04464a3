"""How long a run is, and which learning rates follow our schedule."""

import logging
import math
import sys
from collections.abc import Sequence

import pytorch_lightning as pl
from pytorch_lightning.callbacks import Timer
from torch.optim import Optimizer

from vidcap.errors import require

ENDLESS = sys.maxsize

log = logging.getLogger(__name__)


def cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * min(progress, 1))) / 2


def _timer(trainer: pl.Trainer) -> Timer | None:
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, Timer) and callback.time_remaining() is not None:
            return callback
    return None


def has_time_limit(trainer: pl.Trainer) -> bool:
    return _timer(trainer) is not None


def planned_batches(trainer: pl.Trainer, done: int, must_end: bool = False) -> int:
    """A run that only `max_time` ends is expected to go on at its pace so far."""
    steps = trainer.estimated_stepping_batches
    if steps != math.inf:
        return max(1, int(steps) * trainer.accumulate_grad_batches)
    timer = _timer(trainer)
    if timer is None:
        require(not must_end, "model.schedule needs the run to have an end; set trainer.max_steps or trainer.max_time")
        return ENDLESS
    elapsed, remaining = timer.time_elapsed(), timer.time_remaining() or 0
    estimate = math.ceil(done * (elapsed + remaining) / elapsed) if done and elapsed else ENDLESS
    return trainer.strategy.broadcast(max(done + 1, estimate))  # all processes must take the same rate


class Rates:
    """Moves our own optimiser's rates, each group in proportion. A user's optimiser or scheduler is left alone."""

    def __init__(self, trainer: pl.Trainer, own: Optimizer | None, rate: float, options: Sequence[str]) -> None:
        """`rate` is the method's learning rate, and `options` are those that would have changed it."""
        self.optimizer = own if own in trainer.optimizers and not trainer.lr_scheduler_configs else None
        groups = self.optimizer.param_groups if self.optimizer else []
        self.factors = [group["lr"] / rate if rate else 1.0 for group in groups]
        if self.optimizer is None and options:
            log.warning(
                "The given optimiser or scheduler sets the learning rate, in place of %s", " and ".join(options)
            )

    def set(self, rate: float) -> None:
        if self.optimizer:
            for group, factor in zip(self.optimizer.param_groups, self.factors, strict=False):
                group["lr"] = rate * factor
