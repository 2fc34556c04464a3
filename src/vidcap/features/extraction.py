"""Running backbones over video files: one decode a clip, for all sources and views."""

import logging
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from vidcap.features.backbones import Backbone
from vidcap.features.store import Store, keys_of
from vidcap.video.reader import UnreadableVideo, read_frames
from vidcap.video.views import Framing, augment

log = logging.getLogger(__name__)


@dataclass
class Job:
    video: Path
    name: str  # a hash of the file, which keys its features and seeds its augmentations
    views: dict[str, list[int]]  # by source: the views to compute, where 0 is the plain one


class _Pixels(Dataset):
    """Decoding and augmentation, which loader workers can do while the device runs the backbones."""

    def __init__(self, jobs: Sequence[Job], framings: Mapping[str, Framing]) -> None:
        self.jobs, self.framings = jobs, framings

    def __len__(self) -> int:
        return len(self.jobs)

    def __getitem__(self, index: int) -> dict[str, list[Tensor]] | str:
        job = self.jobs[index]
        try:
            decoded = {n: read_frames(job.video, n) for n in {self.framings[name].frames for name in job.views}}
        except UnreadableVideo as error:
            return str(error)
        pixels = {}
        for source, views in job.views.items():
            plain = self.framings[source].resize(decoded[self.framings[source].frames])
            seeds = keys_of([job.name], max(views))[0] % (1 << 32)
            pixels[source] = [augment(plain, int(seeds[view])) if view else plain for view in views]
        return pixels


@torch.no_grad()
def extract(
    jobs: Sequence[Job],
    backbones: Mapping[str, Backbone],
    stores: Mapping[str, Store],
    frames: int,
    device: torch.device,
    lighter: str | None = None,
) -> dict[Path, str]:
    """Add the jobs' features to the stores, and return the cause for each video that cannot be read."""
    pixels = _Pixels(jobs, {name: backbone.framing(frames) for name, backbone in backbones.items()})
    workers = 0 if device.type == "cpu" else min(8, (os.cpu_count() or 1) - 1)
    loader = DataLoader(pixels, batch_size=None, num_workers=workers, generator=torch.Generator())
    failures, reported = {}, False
    seconds: dict[str, float] = {}
    with ExitStack() as stack:
        for store in stores.values():
            stack.enter_context(store)
        progress = stack.enter_context(tqdm(loader, desc="Extracting features", unit="clip", mininterval=2))
        for job, sources in zip(jobs, progress, strict=True):
            if isinstance(sources, str):
                failures[job.video] = sources
                continue
            for source, views in sources.items():
                features = []
                for view in views:
                    started = time.perf_counter()
                    features.append(backbones[source](view.to(device)).cpu())
                    took = time.perf_counter() - started
                seconds.setdefault(source, took)
                wanted = np.array(job.views[source])
                stores[source].add(keys_of([job.name], wanted.max())[0, wanted], torch.stack(features), job.video)
            if len(seconds) == len(backbones) and not reported:
                _report_cost(jobs, seconds, device, lighter)
                reported = True
    return failures


def _report_cost(jobs: Sequence[Job], seconds: dict[str, float], device: torch.device, lighter: str | None) -> None:
    """Say what each source will cost, from the time that it took on the first clip."""
    for source, each in seconds.items():
        views = sum(len(job.views.get(source, ())) for job in jobs)
        log.info(
            "Features '%s': %d clip views, about %s on %s", source, views, tqdm.format_interval(views * each), device
        )
    if lighter:
        log.info("For less work, stop now and run %s; finished features are kept", lighter)
