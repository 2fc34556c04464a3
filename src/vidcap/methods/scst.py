"""SCST, from "Self-critical Sequence Training for Image Captioning"."""

from typing import Any

import torch

from vidcap.batch import Batch, Captions
from vidcap.errors import require_at_least
from vidcap.losses.policy import policy_loss
from vidcap.methods.base import CaptionModule, Terms
from vidcap.methods.captioning import reward_words
from vidcap.metrics.cider import CiderD
from vidcap.models import search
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
        captioner, words, count = self.captioner, self.vocabulary.words, len(batch.clips.ids)
        clips = [index for index in range(count) for _ in range(self.samples)]
        numbers = [self.clip_numbers[batch.clips.ids[index]] for index in clips]
        losses, rewards = [], []
        with without_dropout(captioner):
            memory = Memory(captioner.encode(batch.clips))
            for decoder in range(len(captioner.decoders)):
                sampled = search.sample([search.Member(captioner, decoder, memory.values[:, 0])], self.samples)
                scores = self.cider([[words[token] for token in tokens] for tokens in sampled], numbers)
                reward = torch.from_numpy(scores).float().view(count, self.samples).to(self.device)
                advantage = (reward - reward.mean(1, keepdim=True)).flatten() / (self.samples - 1)
                captions = Captions.pack(sampled, clips).to(self.device)
                losses.append(
                    policy_loss(captioner.logits(memory, captions, decoder)[:, 0], captions, advantage) / count
                )
                rewards.append(reward.mean())
        terms = {"policy": torch.stack(losses).sum(), "reward": torch.stack(rewards).mean()}
        if not (self.cross_entropy_weight or self.masker):
            return {"loss": terms["policy"], **terms}
        memory, mask = self.watch(batch.clips, batch.captions)
        terms |= {"cross_entropy": self.cross_entropy(memory, batch.captions), **mask.terms}
        return {"loss": terms["policy"] + self.cross_entropy_weight * (terms["cross_entropy"] + mask.loss), **terms}
