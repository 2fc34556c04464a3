"""Warnings about Lightning settings that run, but hardly do what was meant."""

import logging
from collections.abc import Iterable

import pytorch_lightning as pl

from vidcap.metrics import METRICS
from vidcap.runs.optimizers import GivenOptimizers

log = logging.getLogger(__name__)


def check_monitors(callbacks: Iterable[pl.Callback]) -> None:
    """Lightning's callbacks and torch's plateau scheduler take lower for better unless they are told otherwise."""
    for callback in callbacks:
        watcher = callback.plateau if isinstance(callback, GivenOptimizers) else callback
        monitor = str(getattr(watcher, "monitor", None))
        if monitor.rpartition("/")[2] in METRICS and getattr(watcher, "mode", None) == "min":
            name = type(watcher).__name__
            log.warning("%s takes a lower %s for better, but higher is; give it mode=max", name, monitor)
