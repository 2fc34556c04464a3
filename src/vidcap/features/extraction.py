"""Running backbones over video files: one decode a clip for all sources and views, and batches of several clips."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vidcap.core.progress import MOST_THREADS, map_ahead, progress, seconds_of
from vidcap.errors import some
from vidcap.features.backbones import Backbone, FrameBackbone
from vidcap.features.store import Store, keys_of
from vidcap.video.reader import Segment, UnreadableVideo, read_frames
from vidcap.video.views import Framing, augment

# Pixels a batch. A CPU is fastest while a batch fits its caches; a GPU needs far more to be busy.
CPU_BATCH = 16 * 224 * 224
GPU_BATCH = 128 * 224 * 224


class View(NamedTuple):
    key: int
    pixels: Tensor  # (N, 3, height, width)
    video: Path


class _Running(NamedTuple):
    views: list[View]
    features: Tensor  # in the host's memory, but valid only once `done` has passed
    done: torch.cuda.Event | None


class Batcher:
    """Takes one source's views in order, and adds their features to its store.

    Rounding can depend on what else is in a batch. The store gets whole batches only, so after an interruption the
    remaining views fall into the same batches, and get the same features.

    """

    def __init__(self, backbone: Backbone, store: Store, device: torch.device) -> None:
        self.backbone = backbone
        self.store = store
        self.device = device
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
        running = self._start(views)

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

    def _collect(self) -> None:
        if self._running is None:
            return
        (views, features, done), self._running = self._running, None
        if done is not None:
            done.synchronize()

        videos = list(dict.fromkeys(str(view.video) for view in views))
        self.store.add(np.array([view.key for view in views]), features, some(videos))


TRIED_FRAMES = 2


@dataclass
class Job:
    video: Path
    name: str  # a hash of the clip, which keys its features and seeds its augmentations
    views: dict[str, list[int]]  # by source: the views to compute, where 0 is the plain one
    segment: Segment | None = None

    @property
    def size(self) -> int:
        """The number of views to compute. A training clip may have ten times a test clip's."""
        return sum(map(len, self.views.values()))


@torch.no_grad()
def extract(
    jobs: Sequence[Job],
    backbones: Mapping[str, Backbone],
    stores: Mapping[str, Store],
    frames: Mapping[str, int],
    device: torch.device,
) -> dict[str, str]:
    """Add the jobs' features to the stores, and return the cause for each job, by name, that cannot be read."""
    framings = {source: backbone.framing(frames[source]) for source, backbone in backbones.items()}
    failures = {}
    with ExitStack() as stack:
        batchers = {}
        for source, backbone in backbones.items():
            store = stack.enter_context(stores[source])
            batchers[source] = Batcher(backbone, store, device)

        decoded = map_ahead(partial(views_of, framings=framings), jobs)
        bar = stack.enter_context(progress(None, "Extracting features", "view", total=sum(job.size for job in jobs)))
        for job, sources in zip(jobs, decoded, strict=True):
            bar.update(job.size)
            if isinstance(sources, UnreadableVideo):
                failures[job.name] = str(sources)
                continue
            for source, views in sources.items():
                for view in views:
                    batchers[source].put(view)

        for batcher in batchers.values():
            batcher.finish()
    return failures


def views_of(job: Job, framings: Mapping[str, Framing]) -> dict[str, list[View]] | UnreadableVideo:
    counts = {framings[source].frames for source in job.views}
    try:
        decoded = {count: read_frames(job.video, count, job.segment) for count in counts}
    except UnreadableVideo as error:
        return error

    views: dict[str, list[View]] = {}
    for source, numbers in job.views.items():
        framing = framings[source]
        plain = framing.resize(decoded[framing.frames])
        keys = keys_of([job.name], max(numbers))[0].tolist()
        views[source] = []
        for number in numbers:
            pixels = augment(plain, seed=keys[number] % (1 << 32)) if number else plain
            views[source].append(View(keys[number], pixels, job.video))
    return views


@torch.no_grad()
def measure(job: Job, backbone: Backbone, frames: int, device: torch.device) -> tuple[float, Tensor]:
    """The seconds that a view of such a clip takes, from a few of its frames, and features in the shape of a view's."""
    framing = backbone.framing(frames)
    started = time.perf_counter()
    pixels = framing.resize(read_frames(job.video, framing.frames, job.segment))
    reading = (time.perf_counter() - started) / job.size
    if device.type == "cuda":
        tried = pixels.expand(max(1, GPU_BATCH // pixels[:, 0].numel()), *pixels.shape)
    else:
        tried = pixels[None, :TRIED_FRAMES] if isinstance(backbone, FrameBackbone) else pixels[None]
    outputs = []
    computing = seconds_of(lambda: outputs.append(backbone.encode(tried.to(device)).cpu()))
    computing *= len(pixels) / tried.shape[:2].numel()
    features = outputs[0][0]
    if isinstance(backbone, FrameBackbone):
        features = features[:1].expand(len(pixels), -1)
    threads = min(MOST_THREADS, os.cpu_count() or 1)
    preparing = (reading + seconds_of(lambda: augment(pixels, seed=0))) / threads
    return max(preparing, computing) if device.type == "cuda" else preparing + computing, features
