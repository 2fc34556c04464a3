"""Which clips a model has learned from, so that a score on them is never taken for a test."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch


@dataclass(frozen=True)
class TrainingClips:
    """Hashes of the clips' content, so a renamed copy is still known."""

    hashes: frozenset[int] = frozenset()
    complete: bool = True  # False if some of the training is on no record, as in a checkpoint of format 1

    @classmethod
    def of(cls, clips: Iterable[Iterable[int]]) -> Self:
        """From each clip's hashes."""
        return cls(frozenset().union(*clips))

    def __or__(self, other: Self) -> Self:
        return type(self)(self.hashes | other.hashes, self.complete and other.complete)

    def seen_among(self, clips: Mapping[str, Iterable[int]]) -> set[str]:
        """Which of these clips, each given with its hashes, the model is known to have seen."""
        return {clip for clip, hashes in clips.items() if not self.hashes.isdisjoint(hashes)}

    def state(self) -> dict[str, Any]:
        return {"hashes": torch.tensor(sorted(self.hashes), dtype=torch.int64), "complete": self.complete}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        return cls(frozenset(state["hashes"].tolist()), state["complete"])
