"""Captioning a split with each decoder and with their ensemble, and scoring the results."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import torch

from vidcap.core.batch import Batch, Clips
from vidcap.decoding.ensemble import members_of
from vidcap.decoding.search import Search
from vidcap.evaluation.perplexity import Perplexity
from vidcap.metrics import METRICS
from vidcap.metrics.caption_scores import CaptionScores
from vidcap.models.captioner import Captioner
from vidcap.trained.model import ENSEMBLE, TrainedModel
from vidcap.trained.training_clips import TrainingClips

SPLIT_METRICS = {"val": tuple(name for name in METRICS if name != "METEOR"), "test": METRICS}  # METEOR starts slowly


@dataclass
class Outcome:
    """Captions and scores are by system, which is `decoder0`, `decoder1`, ... or `ensemble`."""

    chosen: str  # the system whose scores are the model's
    references: dict[str, list[str]]
    captions: dict[str, dict[str, str]]
    scores: dict[str, dict[str, float]] = field(default_factory=dict)
    perplexity: float | None = None


class Evaluator:
    """Give it batches with `update` and then call `compute`, or do both with `evaluate`.

    Args:
        captioner: In evaluation mode, and on the device of the batches.
        search: How to find a caption.
        chosen: The system whose scores are the model's. None chooses the decoder with the best CIDEr.
        metrics: The scores to compute.
        partners: Other models, whose decoders join the ensemble.
        all_systems: Also caption with the systems that were not chosen.
        perplexity: Also measures the references' perplexity, if given.
    """

    def __init__(
        self,
        captioner: Captioner,
        search: Search,
        chosen: str | None = None,
        metrics: Sequence[str] = METRICS,
        partners: Sequence[TrainedModel] = (),
        all_systems: bool = True,
        perplexity: Perplexity | None = None,
    ) -> None:
        search.check()
        self.captioner, self.search, self.partners, self.perplexity = captioner, search, partners, perplexity
        self.device = captioner.forbidden.device
        for partner in partners:
            partner.check_ensemble(captioner)
            partner.captioner.to(self.device)
        self.decoders = [f"decoder{index}" for index in range(len(captioner.decoders))]
        systems = [*self.decoders, ENSEMBLE] if len(self.decoders) + len(partners) > 1 else self.decoders
        self.chosen = chosen if chosen is None or chosen in systems else self.decoders[0]
        if not all_systems:
            systems = [self.chosen] if self.chosen else self.decoders
        # Published scores, which have METEOR among them, come from pycocoevalcap's own CIDEr.
        options = {"language": captioner.data.language, "fast_cider": "METEOR" not in metrics}
        self.scores = {name: CaptionScores(metrics, **options).to(self.device) for name in systems}  # type: ignore[arg-type]

    @torch.no_grad()
    def caption(self, clips: Clips, systems: Iterable[str]) -> dict[str, list[str]]:
        members = members_of(self.captioner, range(len(self.decoders)), clips)
        teams = {name: [member] for name, member in zip(self.decoders, members, strict=True)}
        teams[ENSEMBLE] = members + [member for partner in self.partners for member in partner.members(clips)]
        return {name: self.search(teams[name]) for name in systems}

    def update(self, batch: Batch) -> None:
        for name, captions in self.caption(batch.clips, self.scores).items():
            self.scores[name].update(batch.clips.ids, captions, batch.references)
        if self.perplexity:
            self.perplexity.update(batch)

    def predictions(self) -> Outcome:
        """The captions of all processes, not yet scored. Every process must call this."""
        captions = {}
        for name, scores in self.scores.items():
            captions[name], references = scores.gathered()
        return Outcome(self.chosen or self.decoders[0], references, captions)

    def compute(self) -> Outcome:
        outcome = self.predictions()
        for name, scores in self.scores.items():
            outcome.scores[name] = {metric: float(value) for metric, value in scores.compute().items()}
        if self.chosen is None:
            outcome.chosen = self._best_decoder(outcome.scores)
        if self.perplexity:
            outcome.perplexity = self.perplexity.compute()
        return outcome

    def evaluate(self, batches: Iterable[Batch]) -> Outcome:
        for batch in batches:
            self.update(batch.to(self.device))
        return self.compute()

    def partners_trained_on(self) -> TrainingClips:
        clips = TrainingClips()
        for partner in self.partners:
            clips |= partner.trained_on
        return clips

    def _best_decoder(self, scores: Mapping[str, Mapping[str, float]]) -> str:
        return max(self.decoders, key=lambda name: scores[name]["CIDEr"])
