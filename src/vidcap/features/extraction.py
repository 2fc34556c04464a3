"""Running backbones over video files: one decode a clip, for all sources and views."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from tqdm import tqdm

from vidcap.core.ahead import map_ahead
from vidcap.core.progress import progress
from vidcap.features.backbones import Backbone
from vidcap.features.batching import Batcher, Cost, View
from vidcap.features.store import Store, keys_of, readable_size, require_room
from vidcap.video.reader import Segment, UnreadableVideo, read_frames
from vidcap.video.views import Framing, augment

log = logging.getLogger(__name__)


@dataclass
class Job:
    video: Path
    name: str  # a hash of the clip, which keys its features and seeds its augmentations
    views: dict[str, list[int]]  # by source: the views to compute, where 0 is the plain one
    segment: Segment | None = None


@torch.no_grad()
def extract(
    jobs: Sequence[Job],
    backbones: Mapping[str, Backbone],
    stores: Mapping[str, Store],
    frames: int,
    device: torch.device,
    lighter: str | None = None,
    processes: int = 1,
) -> dict[str, str]:
    """Add the jobs' features to the stores, and return the cause for each job, by name, that cannot be read.

    `lighter` is a cheaper command to suggest, and `processes` the number that have such a share of the work.
    """
    framings = {source: backbone.framing(frames) for source, backbone in backbones.items()}
    forecast = _Forecast(jobs, device, lighter, processes)
    failures = {}
    with ExitStack() as stack:
        batchers = {}
        for source, backbone in backbones.items():
            store = stack.enter_context(stores[source])
            batchers[source] = Batcher(backbone, store, device, partial(forecast.add, source, store))

        decoded = map_ahead(partial(views_of, framings=framings), jobs)
        shown = stack.enter_context(progress(decoded, "Extracting features", "clip", total=len(jobs)))
        for job, sources in zip(jobs, shown, strict=True):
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


class _Forecast:
    """Says what each source will cost, from its first batch, and stops at once if the disk is too small."""

    def __init__(self, jobs: Sequence[Job], device: torch.device, lighter: str | None, processes: int) -> None:
        self.device = device
        self.lighter = lighter
        self.processes = processes
        self.size = 0
        self.views: Counter[str] = Counter()
        for job in jobs:
            self.views.update({source: len(numbers) for source, numbers in job.views.items()})

    def add(self, source: str, store: Store, cost: Cost) -> None:
        views = self.views.pop(source)
        size = self.processes * views * cost.size
        log.info(
            "Features '%s': %d clip views, %s, about %s on %s",
            source,
            self.processes * views,
            readable_size(size),
            tqdm.format_interval(views * cost.seconds),
            self.device,
        )

        self.size += size
        require_room(store.folder, self.size)
        if self.lighter and not self.views:
            log.info("For less work, stop now and run %s; finished features are kept", self.lighter)
