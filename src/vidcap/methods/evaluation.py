"""Captioning a split with each decoder and with their ensemble, and scoring the results."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch

from vidcap.core.batch import Batch
from vidcap.methods.captioning import Search, members_of
from vidcap.methods.checkpoint import ENSEMBLE
from vidcap.metrics.caption_scores import CaptionScores
from vidcap.models.captioner import Captioner


@dataclass
class Outcome:
    """By system, which is `decoder0`, `decoder1`, ... or `ensemble`."""

    references: dict[str, list[str]]
    captions: dict[str, dict[str, str]]
    scores: dict[str, dict[str, float]] = field(default_factory=dict)


class Evaluation:
    def __init__(
        self,
        captioner: Captioner,
        guests: Sequence[tuple[Captioner, list[int]]],
        search: Search,
        metrics: Sequence[str],
        fast_cider: bool,
    ) -> None:
        """`guests` are other runs' decoders, which join the ensemble."""
        self.captioner, self.guests, self.search = captioner, guests, search
        self.decoders = [f"decoder{index}" for index in range(len(captioner.decoders))]
        systems = self.decoders + [ENSEMBLE] * (len(self.decoders) + len(guests) > 1)
        self.scores = {name: CaptionScores(metrics, captioner.data.language, fast_cider) for name in systems}

    def reset(self, device: torch.device) -> None:
        for scores in self.scores.values():
            scores.to(device).reset()

    def caption(self, batch: Batch, systems: Sequence[str]) -> dict[str, list[str]]:
        members = members_of(self.captioner, range(len(self.decoders)), batch.clips)
        teams = {name: [member] for name, member in zip(self.decoders, members, strict=True)}
        device = members[0].values.device
        teams[ENSEMBLE] = members + [
            m for guest, ours in self.guests for m in members_of(guest.to(device), ours, batch.clips)
        ]
        return {name: self.search(teams[name]) for name in systems}

    def update(self, batch: Batch) -> None:
        for name, captions in self.caption(batch, list(self.scores)).items():
            self.scores[name].update(batch.clips.ids, captions, batch.references)

    def gather(self) -> Outcome:
        """The captions of all processes, not yet scored."""
        gathered = {name: scores.gathered() for name, scores in self.scores.items()}
        return Outcome(gathered[self.decoders[0]][1], {name: pair[0] for name, pair in gathered.items()})

    def compute(self) -> dict[str, dict[str, float]]:
        return {name: {k: float(v) for k, v in scores.compute().items()} for name, scores in self.scores.items()}
