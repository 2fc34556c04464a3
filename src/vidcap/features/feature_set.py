"""All the features of a data set: fills the stores, and reads batches from them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from vidcap.core.clip import Clip
from vidcap.core.errors import require
from vidcap.core.files import digest, digest_files, locked
from vidcap.core.parts import Spec
from vidcap.core.paths import cache_dir
from vidcap.features.backbones import Backbone, Source
from vidcap.features.extraction import Job, extract
from vidcap.features.importers import FeatureFile
from vidcap.features.sources import build_source, import_files, make_recipes
from vidcap.features.store import Keys, Store, keys_of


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
        self, specs: Mapping[str, Spec], frames: int, clips: Sequence[Clip], views: Sequence[int], root: Path, rows: int
    ) -> None:
        self.frames, self.clips, self.views = frames, clips, np.array(views, dtype=int)
        self.recipes = make_recipes(specs, frames)
        self.problems: dict[int, str] = {}  # by a clip's index: why it has no features
        self.keys: dict[str, Keys] = {}  # by source: (clips, 1 + most views)
        self.stores: dict[str, Store] = {}
        self._files = {name: [root / file for file in import_files(spec)] for name, spec in specs.items()}
        self._root, self._rows = root, rows
        self._most = int(self.views.max(initial=0))
        self._video_names: list[str] = []
        for name, recipe in self.recipes.items():
            if self._files[name]:
                self.keys[name] = self._import_keys(name)
                recipe = recipe | {"imported_from": [file.name for file in self._files[name][:1]]}
            elif "parent" in recipe:
                self.keys[name] = self.keys[recipe["of"]]
            else:
                self.keys[name] = self._video_keys()
            self.stores[name] = Store.in_cache(recipe)

    def _video_keys(self) -> Keys:
        if not self._video_names:
            digests = digest_files(clip.video for clip in self.clips if clip.video)
            self._video_names = [digests[clip.video] if clip.video else "" for clip in self.clips]
            self.problems |= {i: "no video file" for i, clip in enumerate(self.clips) if not clip.video}
        return keys_of(self._video_names, self._most)

    def _import_keys(self, name: str) -> Keys:
        files = self._files[name]
        require(
            self._most < len(files),
            f"features '{name}' are imported with {len(files) - 1} `view_files`, but {self._most} views are needed; "
            "lower data.views, or use a method or augmentation that needs none",
        )
        keys = np.zeros((len(self.clips), self._most + 1), np.int64)
        for view, path in enumerate(files[: self._most + 1]):
            file = FeatureFile(path, self._rows)
            indices = np.flatnonzero(self.views >= view).tolist()
            names = file.content_names(file.locate([self.clips[i] for i in indices]))
            self.problems |= {i: f"not in {path}" for i in indices if self.clips[i].id not in names}
            keys[indices, view] = keys_of(names.get(self.clips[i].id, "") for i in indices)[:, 0]
        return keys

    def _lacking(self, name: str) -> NDArray[np.bool_]:
        """(clips, 1 + most views): wanted, and not yet in the store."""
        lacking = (np.arange(self._most + 1) <= self.views[:, None]) & ~self.stores[name].has(self.keys[name])
        lacking[list(self.problems)] = False
        return lacking

    def fill(self, worker: Worker, lighter: str | None = None) -> None:
        """Import or compute what the stores lack. Clips that cannot be read end up in `problems`."""
        derived = [name for name, recipe in self.recipes.items() if "parent" in recipe and not self._files[name]]
        computed = [name for name in self.recipes if name not in derived and not self._files[name]]
        causes = {}
        if any(self._lacking(name).any() for name in self.recipes):
            with self._turn(worker):
                for name in filter(self._files.get, self.recipes) if worker.rank == 0 else ():
                    self._import(name)
                causes = self._extract(computed, worker, lighter)
        self._meet(worker)
        for name in computed:
            for index in np.flatnonzero(self._lacking(name).any(1)).tolist():
                self.problems[index] = causes.get(self.clips[index].video or Path(), "the video cannot be read")
        if worker.rank == 0:
            for name in derived:
                self._derive(name, worker.device)
        self._meet(worker)

    @contextmanager
    def _turn(self, worker: Worker) -> Iterator[None]:
        """Wait for any other run that is filling in the same data set, rather than repeat its work."""
        if worker.count > 1:  # processes that wait for each other must not also wait for another run's
            yield
            return
        with locked(
            cache_dir() / "locks" / digest(str(self._root)), f"another run to finish the features of {self._root}"
        ):
            for store in self.stores.values():
                store.refresh()
            yield

    def _meet(self, worker: Worker) -> None:
        if worker.count > 1:
            worker.barrier()
            for store in self.stores.values():
                store.refresh()

    def _import(self, name: str) -> None:
        lacking = self._lacking(name)
        for view in np.flatnonzero(lacking.any(0)).tolist():
            file = FeatureFile(self._files[name][view], self._rows)
            indices = np.flatnonzero(lacking[:, view]).tolist()
            places = file.locate([self.clips[i] for i in indices])
            with self.stores[name] as store:
                for index in tqdm(indices, desc=f"Importing {file.path.name}", unit="clip", delay=2):
                    clip = self.clips[index].id
                    features = file.read(places[clip], clip, self.frames)
                    store.add(self.keys[name][index, view : view + 1], features[None], f"{file.path}, clip {clip}")

    def _extract(self, names: list[str], worker: Worker, lighter: str | None) -> dict[Path, str]:
        lacking = {name: self._lacking(name) for name in names}
        jobs = []
        for index in range(worker.rank, len(self.clips), worker.count):
            views = {
                name: np.flatnonzero(lacks[index]).tolist() for name, lacks in lacking.items() if lacks[index].any()
            }
            if views and (video := self.clips[index].video):
                jobs.append(Job(video, self._video_names[index], views))
        if not jobs:
            return {}
        backbones = {}
        for name in (name for name in names if any(name in job.views for job in jobs)):
            backbones[name] = backbone = self._load(name, worker.device)
            assert isinstance(backbone, Backbone)
        return extract(jobs, backbones, self.stores, self.frames, worker.device, lighter)  # type: ignore[arg-type]

    @torch.no_grad()
    def _derive(self, name: str, device: torch.device) -> None:
        keys = self.keys[name][self._lacking(name)]
        if len(keys):
            source, parent = self._load(name, device), self.stores[self.recipes[name]["of"]]
            with self.stores[name] as store:
                for key in tqdm(keys[:, None], desc=f"Deriving {name}", unit="view", delay=2):
                    store.add(key, source(parent.read(key)[0].to(device).float())[None], name)

    def _load(self, name: str, device: torch.device) -> Source:
        source = build_source(self.recipes[name])
        source.load()
        return source.to(device).eval()

    def read(self, indices: NDArray[np.int64], views: NDArray[np.int64]) -> dict[str, Tensor]:
        """For (C,) clips and the (C, V) views of each: (C, V, N, D) by source."""
        return {name: store.read(self.keys[name][indices[:, None], views]) for name, store in self.stores.items()}
