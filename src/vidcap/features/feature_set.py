"""All the features of a data set: fills the stores, and reads batches from them."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vidcap.core.clip import Clip
from vidcap.core.files import cache_dir, digest, locked
from vidcap.core.parts import Spec
from vidcap.core.progress import progress
from vidcap.errors import require
from vidcap.features.backbones import Backbone, Source
from vidcap.features.extraction import Job, extract
from vidcap.features.importers import FeatureFile, ImportOptions
from vidcap.features.migrations import sound_store
from vidcap.features.sources import build_source, computes_absent, import_files, is_stored, make_recipes
from vidcap.features.store import Keys, Store, keys_of, readable_size, require_room
from vidcap.features.unstored import Unstored, unreadable
from vidcap.features.video_names import VideoNames

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Worker:
    """This process's part in work that several share."""

    device: torch.device
    rank: int = 0
    count: int = 1
    barrier: Callable[[], None] = lambda: None


class FeatureSet:
    """The features of some clips, each with its number of augmented views."""

    def __init__(
        self,
        specs: Mapping[str, Spec],
        frames: int,
        clips: Sequence[Clip],
        views: Sequence[int],
        root: Path,
        rows: int,
        *,
        device: torch.device | None = None,
        like: Mapping[str, dict] | None = None,
        numbered: bool = True,
    ) -> None:
        self.frames = frames
        self.clips = clips
        self.views = np.array(views, dtype=int)
        self.recipes = make_recipes(specs, frames)
        self.problems: dict[int, str] = {}  # by a clip's index: why it has no features
        self.stores: dict[str, Store] = {}
        self.keys: dict[str, Keys] = {}  # by source: (clips, 1 + most views)
        self.former_keys: dict[str, Keys] = {}  # the first release's, which differ where its features were wrong

        self._root = root
        self._rows = rows
        self._most = int(self.views.max(initial=0))
        self._files = {name: [root / file for file in import_files(spec)] for name, spec in specs.items()}
        self._options = {name: ImportOptions.of(spec) for name, spec in specs.items()}

        for name, recipe in self.recipes.items():
            if self._files[name]:
                self._open_imported(name, computes_absent(specs[name]))
            elif "parent" in recipe:
                self._open_derived(name)
            else:
                self._open_computed(name, is_stored(specs[name]))

    def identity(self) -> str:
        """A digest of what shaped the values and is not a setting."""
        return digest({name: recipe.get("weights") for name, recipe in self.recipes.items()})

    def _open_imported(self, name: str, computes_views: bool) -> None:
        files = len(self._files[name])
        require(
            self._most < files or computes_views,
            f"features '{name}' are imported with {files - 1} `view_files`, but {self._most} views are needed; "
            "lower data.views, or use a method or augmentation that needs none",
        )
        origin = {"imported_from": [self._files[name][0].name]}
        self.stores[name] = Store.in_cache(self.recipes[name] | origin | self._options[name].changing_values)
        self.keys[name] = self.former_keys[name] = self._import_keys(name)
        if self._most >= files:
            self.keys[name][:, files:] = keys_of(self._videos.current, self._most)[:, files:]
            self.problems |= {index: cause for index, cause in self._videos.problems.items() if self.views[index]}

    def _open_derived(self, name: str) -> None:
        parent = self.recipes[name]["of"]
        recipe = self.recipes[name]
        if not self._files[parent]:
            recipe = recipe | {"parent": self.stores[parent].recipe}  # which differs if that store was replaced
        self.stores[name] = Store.in_cache(recipe)
        self.keys[name] = self.keys[parent]
        self.former_keys[name] = self.former_keys[parent]

    def _open_computed(self, name: str, stored: bool) -> None:
        self.stores[name] = sound_store(self.recipes[name]) if stored else Unstored.in_cache(self.recipes[name])
        self.problems |= self._videos.problems
        self.keys[name] = keys_of(self._videos.current, self._most)
        self.former_keys[name] = keys_of(self._videos.former, self._most)

    @cached_property
    def _videos(self) -> VideoNames:
        return VideoNames(self.clips)

    def _import_keys(self, name: str) -> Keys:
        keys = np.zeros((len(self.clips), self._most + 1), np.int64)
        for view, path in enumerate(self._files[name][: self._most + 1]):
            file = FeatureFile(path, self._rows, self._options[name])
            indices = np.flatnonzero(self.views >= view).tolist()
            clips = [self.clips[index] for index in indices]
            names = file.content_names(file.locate(clips))
            keys[indices, view] = keys_of(names.get(clip.id, "") for clip in clips)[:, 0]
            for index, clip in zip(indices, clips, strict=True):
                if clip.id not in names:
                    self.problems[index] = f"not in {path}"
        return keys

    def _lacking(self, name: str) -> NDArray[np.bool_]:
        """(clips, 1 + most views): wanted, and not yet in the store."""
        wanted = np.arange(self._most + 1) <= self.views[:, None]
        wanted[list(self.problems)] = False
        return wanted & ~self.stores[name].has(self.keys[name])

    def fill(self, worker: Worker, lighter: str | None = None) -> None:
        """Import or compute what the stores lack. Clips that cannot be read end up in `problems`."""
        imported = [name for name in self.recipes if self._files[name]]
        derived = [name for name in self.recipes if name not in imported and "parent" in self.recipes[name]]
        unstored = [name for name, store in self.stores.items() if isinstance(store, Unstored)]
        computed = [name for name in self.recipes if name not in imported + derived + unstored]
        computed += [name for name in imported if len(self._files[name]) <= self._most]  # their further views

        causes = {}
        if unfinished := [name for name in imported + computed + derived if self._lacking(name).any()]:
            with self._turn(worker, unfinished):
                if worker.rank == 0:
                    for name in imported:
                        self._import(name)
                causes = self._extract(computed, worker, lighter)
        self._meet(worker)

        for name in computed:
            for index in np.flatnonzero(self._lacking(name).any(1)).tolist():
                self.problems[index] = causes.get(self._videos.current[index], "the video cannot be read")

        for name in unstored:
            self._connect(name, worker.device)

        if worker.rank == 0:
            for name in derived:
                self._derive(name, worker.device)
        self._meet(worker)

    @contextmanager
    def _turn(self, worker: Worker, names: list[str]) -> Iterator[None]:
        """Wait for any other run that is filling in these features of the data set, rather than repeat its work."""
        if worker.count > 1:  # processes that wait for each other must not also wait for another run's
            yield
            return

        locks = {digest([str(self._root), self.stores[name].folder.name]) for name in names}
        with ExitStack() as stack:
            for lock in sorted(locks):  # in one order, so that no two runs wait for each other
                path = cache_dir() / "locks" / lock
                stack.enter_context(locked(path, f"another run to finish the features of {self._root}"))
            for store in self.stores.values():
                store.refresh()
            yield

    def _meet(self, worker: Worker) -> None:
        if worker.count > 1:
            worker.barrier()
            for store in self.stores.values():
                store.refresh()

    def _import(self, name: str) -> None:
        lacking = self._lacking(name)[:, : len(self._files[name])]
        size = None
        for view in np.flatnonzero(lacking.any(0)).tolist():
            file = FeatureFile(self._files[name][view], self._rows, self._options[name])
            indices = np.flatnonzero(lacking[:, view]).tolist()
            places = file.locate([self.clips[index] for index in indices])

            with self.stores[name] as store:
                for index in progress(indices, f"Importing {file.path.name}", "clip"):
                    clip = self.clips[index].id
                    features = file.read(places[clip], clip, self.frames)
                    if size is None:
                        size = int(lacking.sum()) * features.half().nbytes
                        log.info("Features '%s': importing %d clip views, %s", name, lacking.sum(), readable_size(size))
                        require_room(store.folder, size)
                    store.add(self.keys[name][index, view : view + 1], features[None], f"{file.path}, clip {clip}")

    def _extract(self, names: list[str], worker: Worker, lighter: str | None) -> dict[str, str]:
        jobs = self._jobs(names, worker) if names else []
        if not jobs:
            return {}

        backbones = {}
        for name in names:
            if any(name in job.views for job in jobs):
                backbone = self._load(name, worker.device)
                assert isinstance(backbone, Backbone)
                backbones[name] = backbone
        return extract(jobs, backbones, self.stores, self.frames, worker.device, lighter, worker.count)

    def _jobs(self, names: list[str], worker: Worker) -> list[Job]:
        """This worker's share of what is lacking. Clips with the same content make one job."""
        copies: dict[str, list[int]] = {}
        for index, content in enumerate(self._videos.current):
            copies.setdefault(content, []).append(index)

        lacking = {name: self._lacking(name) for name in names}
        for name in names:
            lacking[name][:, : len(self._files[name])] = False  # those are imported
        jobs = []
        for content, indices in list(copies.items())[worker.rank :: worker.count]:
            views = {}
            for name in names:
                numbers = np.flatnonzero(lacking[name][indices].any(0)).tolist()
                if numbers:
                    views[name] = numbers

            clip = self.clips[indices[0]]
            if views and clip.video:
                jobs.append(Job(clip.video, content, views, clip.segment))
        return jobs

    def _connect(self, name: str, device: torch.device) -> None:
        names = self._videos.current
        clips = {names[index]: clip for index, clip in enumerate(self.clips) if index not in self.problems}
        causes = unreadable(clips)
        for index, content in enumerate(names):
            if content in causes:
                self.problems[index] = causes[content]
                clips.pop(content, None)

        store, backbone = self.stores[name], self._load(name, device)
        assert isinstance(store, Unstored) and isinstance(backbone, Backbone)
        store.connect(backbone, self.frames, device, clips, self._most)

    @torch.no_grad()
    def _derive(self, name: str, device: torch.device) -> None:
        keys = self.keys[name][self._lacking(name)]
        if not len(keys):
            return

        source = self._load(name, device)
        parent = self.stores[self.recipes[name]["of"]]
        with self.stores[name] as store:
            for key in progress(keys[:, None], f"Deriving {name}", "view"):
                features = parent.read(key)[0].to(device).float()
                store.add(key, source(features)[None], name)

    def _load(self, name: str, device: torch.device) -> Source:
        source = build_source(self.recipes[name])
        source.load()
        return source.to(device).eval()

    def read(self, indices: NDArray[np.int64], views: NDArray[np.int64]) -> dict[str, Tensor]:
        """For (C,) clips and the (C, V) views of each: (C, V, N, D) by source."""
        return {name: store.read(self.keys[name][indices[:, None], views]) for name, store in self.stores.items()}
