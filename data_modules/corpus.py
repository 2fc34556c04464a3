"""The clips that a run really uses: those with features, by split, and an account of the rest."""

import logging
from collections import Counter
from collections.abc import Collection, Sequence

from vidcap.core.clip import Clip
from vidcap.core.files import digest, digest_files
from vidcap.data_modules.account import SPLITS
from vidcap.data_modules.batches import Split
from vidcap.errors import VidcapError, require, some
from vidcap.features.feature_set import FeatureSet, Worker
from vidcap.features.sources import check_same_features

Member = tuple[FeatureSet, int]  # a clip, by its index in a set

log = logging.getLogger(__name__)


class Corpus:
    def __init__(
        self, sets: Sequence[tuple[str, FeatureSet]], max_missing: float, worker: Worker, lighter: str | None
    ) -> None:
        """`sets` has the data set itself, then any unlabelled pools, each under a name for messages."""
        self.sets = sets
        self.name, self.main = sets[0]
        self.max_missing = max_missing
        self.listed: Counter[str] = Counter()
        for _, features in sets:
            self.listed.update(clip.split for clip in features.clips)

        for name, pool in sets[1:]:
            check_same_features(self.main.recipes, pool.recipes, self.name, f"the pool {name}")
        self._check_missing()  # absent files are known before any long work
        for _, features in sets:
            features.fill(worker, lighter)
        self._check_shapes()

        self.missing = self._check_missing()
        for split, problems in self.missing.items():
            log.warning(
                "%d of %d %s clips left out: %s", len(problems), self.listed[split], split, _listing(problems, 10)
            )
        self.splits = self._splits()

    def _check_shapes(self) -> None:
        for name, pool in self.sets[1:]:
            for source, store in pool.stores.items():
                ours = self.main.stores[source].shape
                require(
                    store.shape in (ours, None), f"features '{source}' are {store.shape} in the pool {name}, not {ours}"
                )

    def _check_missing(self) -> dict[str, dict[str, str]]:
        """For each split, why each clip that has no features has none."""
        missing: dict[str, dict[str, str]] = {}
        for name, features in self.sets:
            for index, cause in sorted(features.problems.items()):
                clip = features.clips[index]
                problems = missing.setdefault(clip.split, {})
                label = f"{name}: {clip.id}" if clip.id in problems else clip.id  # pools may reuse names
                problems[label] = cause

        for split, problems in missing.items():
            share = len(problems) / self.listed[split]
            message = (
                f"{self.name}: {len(problems):,} of {self.listed[split]:,} {split} clips are missing: "
                f"{_listing(problems, 3)}"
            )
            if share == 1:
                raise VidcapError(message)
            if share > self.max_missing:
                raise VidcapError(f"{message}; to run on the rest, raise data.max_missing from {self.max_missing} to 1")
        return missing

    def _splits(self) -> dict[str, Split]:
        members: dict[str, list[Member]] = {split: [] for split in SPLITS}
        for _, features in self.sets:
            for index, clip in enumerate(features.clips):
                if index not in features.problems:
                    members[clip.split].append((features, index))

        # A file may also be a held-out clip under another name.
        held_out = members["val"] + members["test"]
        contents = set(map(_content, held_out))
        twins = [_clip(member).id for member in members["train"] if _content(member) in contents]
        if twins:
            log.warning("%d training clips are copies of validation or test files: %s", len(twins), some(twins))

        pooled = [member for member in members["unlabelled"] if _content(member) not in contents]
        pooled = _without_videos_of_segments(pooled, held_out)
        self.copies_left_out = len(members["unlabelled"]) - len(pooled)
        members["unlabelled"] = pooled
        return {split: Split(found) for split, found in members.items()}

    def fingerprints(self) -> dict[str, str]:
        """For each split, a hash of its clips, captions and features."""
        return self._fingerprints(former=False, without=())

    def former_fingerprints(self, without: Collection[str] = ()) -> dict[str, str]:
        """Those that the first release recorded, if it could not read the clips `without`."""
        return self._fingerprints(former=True, without=without)

    def _fingerprints(self, former: bool, without: Collection[str]) -> dict[str, str]:
        fingerprints = {}
        for name, split in self.splits.items():
            entries = []
            for features, index in split.members:
                clip = features.clips[index]
                by_source = features.former_keys if former else features.keys
                keys = [each[index, : 1 + features.views[index]].tolist() for each in by_source.values()]
                if clip.id not in without:
                    entries.append([clip.id, clip.captions, keys])
            if entries:
                fingerprints[name] = digest(entries)
        return fingerprints


def _clip(member: Member) -> Clip:
    features, index = member
    return features.clips[index]


def _content(member: Member) -> int:
    features, index = member
    first_source = next(iter(features.keys.values()))
    return int(first_source[index, 0])


def _without_videos_of_segments(pooled: list[Member], held_out: list[Member]) -> list[Member]:
    """Drop the copies of a long video that a held-out segment is part of."""
    clips = map(_clip, held_out)
    cut = {clip.video for clip in clips if clip.segment and clip.video and clip.video.is_file()}
    if not cut or not pooled:
        return pooled

    videos = [_clip(member).video for member in pooled]
    digests = digest_files(cut | {video for video in videos if video and video.is_file()})
    taken = {digests[video] for video in cut}
    copies = {video for video, content in digests.items() if content in taken}
    return [member for member, video in zip(pooled, videos, strict=True) if video not in copies]


def _listing(problems: dict[str, str], limit: int) -> str:
    return some([f"{clip} ({cause})" for clip, cause in problems.items()], limit)
