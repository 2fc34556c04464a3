"""The clips that a run really uses: those with features, by split, and an account of the rest."""

import logging
from collections import Counter
from collections.abc import Sequence

from vidcap.core.errors import VidcapError, require, some
from vidcap.core.files import digest
from vidcap.data_modules.batches import Split
from vidcap.features.feature_set import FeatureSet, Worker
from vidcap.features.sources import check_same_features

SPLITS = ("train", "val", "test", "unlabelled")

log = logging.getLogger(__name__)


class Corpus:
    def __init__(
        self, sets: Sequence[tuple[str, FeatureSet]], max_missing: float, worker: Worker, lighter: str | None
    ) -> None:
        """`sets` has the data set itself, then any unlabelled pools, each under a name for messages."""
        (self.name, self.main), self.sets, self.max_missing = sets[0], sets, max_missing
        for name, pool in sets[1:]:
            check_same_features(self.main.recipes, pool.recipes, self.name, f"the pool {name}")
        self.listed = Counter(clip.split for _, features in sets for clip in features.clips)
        self._check_missing()  # absent files are known before any long work
        for _, features in sets:
            features.fill(worker, lighter)
        self.missing = self._check_missing()
        for split, problems in self.missing.items():
            log.warning(
                "%d of %d %s clips left out: %s", len(problems), self.listed[split], split, _listing(problems, 10)
            )
        for name, pool in sets[1:]:
            for source, store in pool.stores.items():
                ours = self.main.stores[source].shape
                require(
                    store.shape in (ours, None), f"features '{source}' are {store.shape} in the pool {name}, not {ours}"
                )
        self.splits = self._splits()

    def _check_missing(self) -> dict[str, dict[str, str]]:
        missing: dict[str, dict[str, str]] = {}
        for _, features in self.sets:
            for index, cause in sorted(features.problems.items()):
                missing.setdefault(features.clips[index].split, {})[features.clips[index].id] = cause
        for split, problems in missing.items():
            share = len(problems) / self.listed[split]
            if share > self.max_missing or share == 1:
                remedy = (
                    "" if share == 1 else f"; to run on the rest, raise data.max_missing from {self.max_missing} to 1"
                )
                raise VidcapError(
                    f"{self.name}: {len(problems):,} of {self.listed[split]:,} {split} clips are missing: "
                    f"{_listing(problems, 3)}{remedy}"
                )
        return missing

    def _splits(self) -> dict[str, Split]:
        members: dict[str, list[tuple[FeatureSet, int]]] = {split: [] for split in SPLITS}
        for _, features in self.sets:
            for index, clip in enumerate(features.clips):
                if index not in features.problems:
                    members[clip.split].append((features, index))
        # A file may also be a held-out clip under another name.
        held_out = {_content(*member) for member in members["val"] + members["test"]}
        twins = [f.clips[i].id for f, i in members["train"] if _content(f, i) in held_out]
        if twins:
            log.warning("%d training clips are copies of validation or test files: %s", len(twins), some(twins))
        pooled = [member for member in members["unlabelled"] if _content(*member) not in held_out]
        self.copies_left_out = len(members["unlabelled"]) - len(pooled)
        return {split: Split(pooled if split == "unlabelled" else found) for split, found in members.items()}

    def fingerprints(self) -> dict[str, str]:
        """For each split, a hash of its clips, captions and features."""
        return {
            name: digest(
                [
                    [f.clips[i].id, f.clips[i].captions, [k[i].tolist()[: 1 + f.views[i]] for k in f.keys.values()]]
                    for f, i in split.members
                ]
            )
            for name, split in self.splits.items()
            if split.members
        }


def _content(features: FeatureSet, index: int) -> int:
    return int(next(iter(features.keys.values()))[index, 0])


def _listing(problems: dict[str, str], limit: int) -> str:
    return some([f"{clip} ({cause})" for clip, cause in problems.items()], limit)
