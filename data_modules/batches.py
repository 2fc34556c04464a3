"""Batches as pure functions of their number, so that threads, processes and restarts all agree."""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import Dataset, DistributedSampler

from vidcap.core.batch import Batch, Captions, Clips, Needs
from vidcap.core.clip import Clip
from vidcap.features.backbones.visual_tokens import KINDS
from vidcap.features.feature_set import FeatureSet
from vidcap.features.store import Store, keys_of
from vidcap.text.tokenizer import Tokenizer
from vidcap.video.reader import declared_seconds

Indices = NDArray[np.int64]


class Split:
    """Clips that have features, possibly from several data sets."""

    def __init__(self, members: Sequence[tuple[FeatureSet, int]]) -> None:
        self.members = members
        self.clips: list[Clip] = [features.clips[index] for features, index in members]

    def __len__(self) -> int:
        return len(self.members)

    def without(self, places: Collection[int]) -> "Split":
        return Split([member for place, member in enumerate(self.members) if place not in places])

    def read(self, indices: Indices, views: Indices | None = None) -> Clips:
        """The plain view of the given clips, then the (C, k) augmented `views`."""
        plain = np.zeros((len(indices), 1), np.int64)
        views = plain if views is None else np.concatenate([plain, views], 1)
        owners = [self.members[index][0] for index in indices]
        rows = np.array([self.members[index][1] for index in indices])
        changes = [place for place in range(1, len(owners)) if owners[place] is not owners[place - 1]]
        runs = itertools.pairwise([0, *changes, len(owners)])  # of clips from one data set
        parts = [owners[start].read(rows[start:stop], views[start:stop]) for start, stop in runs]
        features = parts[0]
        if len(parts) > 1:
            features = {name: torch.cat([part[name] for part in parts]) for name in features}
        chosen = [self.clips[index] for index in indices]
        clips = Clips([clip.id for clip in chosen], features, places=indices.tolist())
        if any(recipe["type"] in KINDS for recipe in owners[0].recipes.values()):
            clips.prompts = [next(iter(clip.prompts), "") for clip in chosen]
            clips.seconds = [declared_seconds(clip.video, clip.segment) if clip.video else 0.0 for clip in chosen]
        return clips


@dataclass
class CaptionPacker:
    tokenizer: Tokenizer
    sentences: Store | None
    frames: int

    def __call__(self, clips: Sequence[Clip], samples: Sequence[tuple[int, int]]) -> Captions:
        """Pack each (clip, caption) pair, given as places in `clips` and in that clip's captions."""
        texts = [clips[clip].captions[caption] for clip, caption in samples]
        sequences = [self.tokenizer.encode(text) for text in texts]
        captions = Captions.pack(sequences, [clip for clip, _ in samples], self.tokenizer.start)
        if self.sentences:
            captions.embeddings = self.sentences.read(keys_of(texts)[captions.order.numpy(), 0])[:, 0]
        if all(clip.spans for clip in clips):
            spans = torch.tensor([(clips[clip].spans or [])[caption] for clip, caption in samples])[captions.order]
            middles = (torch.arange(self.frames) + 0.5) / self.frames
            captions.described = (spans[:, :1] <= middles) & (middles < spans[:, 1:])
        return captions


@dataclass
class Stream:
    """An endless series of passes over some items, each pass in its own order and cut into equal batches."""

    items: int
    batch_size: int  # on each process
    rank: int
    processes: int
    order: Callable[[int], Indices]  # of the items in a given pass

    def __post_init__(self) -> None:
        self.batch_size = min(self.batch_size, math.ceil(self.items / self.processes))
        self.length = math.ceil(self.items / (self.batch_size * self.processes))
        self._pass: tuple[int, Indices] | None = None

    def batch(self, number: int) -> Indices:
        """This process's share. The last batch of a pass is filled up from the first."""
        pass_number, position = divmod(number, self.length)
        current = self._pass  # which another thread may replace
        if current is None or current[0] != pass_number:
            current = self._pass = pass_number, self.order(pass_number)
        start = (position * self.processes + self.rank) * self.batch_size
        return current[1].take(np.arange(start, start + self.batch_size), mode="wrap")


def _shuffle(items: int, seed: int, pass_number: int) -> Indices:
    return np.random.default_rng([seed, 1, pass_number]).permutation(items)


def _shuffle_in_groups(clip_of: Indices, group: int, seed: int, pass_number: int) -> Indices:
    """Shuffle captions so that they stay in runs of `group` from one clip."""
    random = np.random.default_rng([seed, 0, pass_number])
    within = np.lexsort((random.random(len(clip_of)), clip_of))
    starts_run = (np.arange(len(clip_of)) - np.searchsorted(clip_of, clip_of)) % group == 0
    run = np.cumsum(starts_run) - 1
    return within[np.argsort(random.permutation(run[-1] + 1)[run], kind="stable")]


class TrainingBatches(Dataset):
    def __init__(
        self,
        splits: dict[str, Split],
        pack: CaptionPacker,
        needs: Needs,
        *,
        views: int,
        batch_size: int,
        unlabelled_batch_size: int,
        captions_per_clip: int,
        warmup: int,
        seed: int,
        rank: int,
        processes: int,
    ) -> None:
        self.labelled, self.unlabelled = splits["train"], splits["unlabelled"]
        self.pack, self.needs, self.views, self.warmup, self.seed = pack, needs, views, warmup, seed
        counts = [len(clip.captions) for clip in self.labelled.clips]
        self.clip_of = np.repeat(np.arange(len(counts)), counts)
        order = functools.partial(_shuffle_in_groups, self.clip_of, captions_per_clip, seed)
        self.samples = Stream(len(self.clip_of), batch_size, rank, processes, order)
        if needs.unlabelled:
            order = functools.partial(_shuffle, len(self.unlabelled), seed)
            self.pool = Stream(len(self.unlabelled), unlabelled_batch_size, rank, processes, order)

    def __getitem__(self, number: int) -> Batch:
        samples = self.samples.batch(number)
        indices, clip = np.unique(self.clip_of[samples], return_inverse=True)
        caption = samples - np.searchsorted(self.clip_of, self.clip_of[samples])
        chosen = [self.labelled.clips[index] for index in indices]
        batch = Batch(
            self._read(self.labelled, indices, self.needs.views, number),
            self.pack(chosen, list(zip(clip.tolist(), caption.tolist(), strict=True))),
        )
        batch.clips.labelled = True
        if self.needs.unlabelled and number >= self.warmup:
            pooled = np.sort(self.pool.batch(number - self.warmup))
            batch.unlabelled = self._read(self.unlabelled, pooled, self.needs.unlabelled_views, number)
        return batch

    def _read(self, split: Split, indices: Indices, wanted: int | None, number: int) -> Clips:
        if wanted == 0 or self.views == 0:
            return split.read(indices)
        if wanted is None or wanted >= self.views:
            return split.read(indices, np.tile(np.arange(1, self.views + 1), (len(indices), 1)))
        draws = [np.random.default_rng([self.seed, 2, number, i]).permutation(self.views)[:wanted] for i in indices]
        clips = split.read(indices, 1 + np.array(draws))
        clips.view_weight = self.views / wanted
        return clips


def shown(clip: Clip) -> list[str]:
    """The captions of a held-out clip to compute frame masks for: all, if the masks can be checked."""
    return clip.captions if clip.spans else clip.captions[:1]


class PlainBatches(Dataset):
    """Every clip of a split once, in order, with its references."""

    def __init__(self, split: Split, batch_size: int, pack: CaptionPacker | None = None) -> None:
        self.split, self.batch_size, self.pack = split, batch_size, pack

    def __len__(self) -> int:
        return math.ceil(len(self.split) / self.batch_size)

    def __getitem__(self, number: int) -> Batch:
        indices = np.arange(number * self.batch_size, min((number + 1) * self.batch_size, len(self.split)))
        clips = [self.split.clips[index] for index in indices]
        batch = Batch(self.split.read(indices), references=[clip.captions for clip in clips])
        if self.pack and clips[0].captions:  # unlabelled clips have none
            samples = [(place, caption) for place, clip in enumerate(clips) for caption in range(len(shown(clip)))]
            batch.captions = self.pack(clips, samples)
        return batch


class BatchCounter(DistributedSampler):
    """Batch numbers that run on from one epoch to the next, and from where a resumed run stopped.

    The batches are already divided among processes. Being a `DistributedSampler` tells Lightning so.
    """

    def __init__(self) -> None:
        self.epoch_length = 0
        self.next = 0

    def __len__(self) -> int:
        return self.epoch_length

    def __iter__(self) -> Iterator[int]:
        for _ in range(self.epoch_length):
            self.next += 1
            yield self.next - 1


class ReadAhead(Dataset):
    """Prepares the following batches in threads, while the device works on this one.

    A batch is mostly copied from memory-mapped files, which threads do in parallel. Unlike a DataLoader's worker
    processes, they need no shared memory, and do not die of a signal that is sent to the whole process group.
    """

    def __init__(self, batches: Dataset, epoch_length: int, threads: int, device: torch.device) -> None:
        self.batches, self.epoch_length, self.threads, self.device = batches, epoch_length, threads, device
        self._pool = ThreadPoolExecutor(threads) if threads else None
        self._pending: dict[int, Future[Batch]] = {}

    def __len__(self) -> int:
        return self.epoch_length

    def __getitem__(self, number: int) -> Batch:
        if self._pool is None:
            return self._prepare(number)
        coming = range(number, number + 1 + self.threads)
        self._pending = {each: self._pending.get(each) or self._pool.submit(self._prepare, each) for each in coming}
        return self._pending.pop(number).result()

    def _prepare(self, number: int) -> Batch:
        batch = self.batches[number]
        if self.device.type != "cuda":
            return batch
        with torch.cuda.device(self.device):  # or every process's threads would open the first GPU
            return batch.pin_memory()
