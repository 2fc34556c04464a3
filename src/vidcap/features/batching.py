"""Running a backbone on batches of views from several clips, without waiting for the device after each."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vidcap.errors import some
from vidcap.features.backbones import Backbone
from vidcap.features.store import Store

# Pixels a batch. A CPU is fastest while a batch fits its caches; a GPU needs far more to be busy.
CPU_BATCH = 16 * 224 * 224
GPU_BATCH = 128 * 224 * 224


class View(NamedTuple):
    key: int
    pixels: Tensor  # (N, 3, height, width)
    video: Path


class Cost(NamedTuple):
    """Of one view."""

    seconds: float
    size: int  # in bytes


class _Running(NamedTuple):
    views: list[View]
    features: Tensor  # in the host's memory, but valid only once `done` has passed
    done: torch.cuda.Event | None


class Batcher:
    """Takes one source's views in order, and adds their features to its store.

    Rounding can depend on what else is in a batch. The store gets whole batches only, so after an interruption the
    remaining views fall into the same batches, and get the same features.

    `on_cost` is called once, before anything is stored.
    """

    def __init__(self, backbone: Backbone, store: Store, device: torch.device, on_cost: Callable[[Cost], None]) -> None:
        self.backbone = backbone
        self.store = store
        self.device = device
        self._on_cost: Callable[[Cost], None] | None = on_cost
        self._waiting: list[View] = []
        self._running: _Running | None = None

    def put(self, view: View) -> None:
        if self._waiting and view.pixels.shape != self._waiting[0].pixels.shape:
            self._run()
        self._waiting.append(view)

        budget = CPU_BATCH if self.device.type == "cpu" else GPU_BATCH
        if (len(self._waiting) + 1) * view.pixels[:, 0].numel() > budget:
            self._run()

    def finish(self) -> None:
        if self._waiting:
            self._run()
        self._collect()

    def _run(self) -> None:
        views, self._waiting = self._waiting, []
        running = self._start(views) if self._on_cost is None else self._start_timed(views, self._on_cost)
        self._on_cost = None

        self._collect()  # the batch before, while the device works on this one
        self._running = running
        if running.done is None:
            self._collect()

    def _start(self, views: list[View]) -> _Running:
        on_gpu = self.device.type == "cuda"
        frames = torch.cat([view.pixels for view in views])
        if on_gpu:
            frames = frames.pin_memory()

        pixels = frames.to(self.device, non_blocking=on_gpu).unflatten(0, (len(views), -1))
        features = self.backbone.encode(pixels).to("cpu", non_blocking=on_gpu)
        done = torch.cuda.current_stream(self.device).record_event() if on_gpu else None
        return _Running(views, features, done)

    def _start_timed(self, views: list[View], on_cost: Callable[[Cost], None]) -> _Running:
        if self.device.type == "cuda":  # a GPU's first call is mostly start-up
            _wait(self._start(views))

        started = time.perf_counter()
        running = _wait(self._start(views))
        on_cost(Cost((time.perf_counter() - started) / len(views), running.features[0].nbytes))
        return running

    def _collect(self) -> None:
        if self._running is None:
            return
        views, features, _ = _wait(self._running)
        self._running = None

        videos = list(dict.fromkeys(str(view.video) for view in views))
        self.store.add(np.array([view.key for view in views]), features, some(videos))


def _wait(running: _Running) -> _Running:
    if running.done is not None:
        running.done.synchronize()
    return running
