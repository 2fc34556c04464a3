"""SCST, from "Self-critical Sequence Training for Image Captioning"."""

from typing import Any

import torch

from vidcap.core.batch import Batch
from vidcap.core.errors import require_at_least
from vidcap.methods.base import CaptionModule, Terms
from vidcap.methods.captioning import reward_words
from vidcap.methods.self_critical import cider_policy_loss
from vidcap.metrics.cider import CiderD
from vidcap.models.captioner import without_dropout
from vidcap.models.decoder import Memory


class SCST(CaptionModule):
    """Policy gradient on CIDEr-D, for each decoder of a model that is already trained; see `init_from`.

    A sample's baseline is the mean reward of its clip's other samples.

    Args:
        samples: Captions drawn for each clip.
        cross_entropy_weight: Of the ordinary loss beside the reward, which keeps captions fluent.
        learning_rate: Of Adam.
    """

    def __init__(
        self, samples: int = 5, cross_entropy_weight: float = 0.0, learning_rate: float = 5e-5, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        require_at_least(2, samples=samples)
        require_at_least(0, cross_entropy_weight=cross_entropy_weight)
        self.samples, self.cross_entropy_weight = samples, cross_entropy_weight

    def on_train_start(self) -> None:
        self.reward_against(self.data.training_references())

    def reward_against(self, references: dict[str, list[str]]) -> None:
        self.cider = CiderD(reward_words(references, self.vocabulary.language))
        self.clip_numbers = {clip: number for number, clip in enumerate(references)}

    def objective(self, batch: Batch) -> Terms:
        assert batch.captions is not None
        captioner, numbers = self.captioner, [self.clip_numbers[clip] for clip in batch.clips.ids]
        with without_dropout(captioner):
            memory = Memory(captioner.encode(batch.clips))
            each = [
                cider_policy_loss(captioner, index, memory, self.samples, self.cider, numbers)
                for index in range(len(captioner.decoders))
            ]
        losses, rewards = map(torch.stack, zip(*each, strict=True))
        terms = {"policy": losses.sum() / len(numbers), "reward": rewards.mean()}
        if not (self.cross_entropy_weight or self.masker):
            return {"loss": terms["policy"], **terms}
        memory, mask = self.watch(batch.clips, batch.captions)
        terms |= {"cross_entropy": self.cross_entropy(memory, batch.captions), **mask.terms}
        return {"loss": terms["policy"] + self.cross_entropy_weight * (terms["cross_entropy"] + mask.loss), **terms}
