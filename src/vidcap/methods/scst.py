"""SCST, from "Self-critical Sequence Training for Image Captioning"."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from vidcap.core.batch import Batch
from vidcap.decoding import sampling
from vidcap.decoding.ensemble import Member
from vidcap.decoding.search import reference_words
from vidcap.errors import require_at_least
from vidcap.losses.chunked import Terms
from vidcap.losses.cross_entropy import policy_loss
from vidcap.methods.base import CaptionModule
from vidcap.metrics.cider import CiderD
from vidcap.models.captioner import Captioner, without_dropout
from vidcap.models.decoder import Memory


class SCST(CaptionModule):
    """Policy gradient on CIDEr-D, for each decoder of a model that is already trained; see `init_from`.

    A sample's baseline is the mean reward of its clip's other samples.

    Args:
        samples: Captions drawn for each clip.
        cross_entropy_weight: Of the ordinary loss beside the reward, which keeps captions fluent.
        learning_rate: Of Adam.
    """

    fits_references = False

    def __init__(
        self, samples: int = 5, cross_entropy_weight: float = 0.0, learning_rate: float = 5e-5, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        require_at_least(2, samples=samples)
        require_at_least(0, cross_entropy_weight=cross_entropy_weight)
        self.samples, self.cross_entropy_weight = samples, cross_entropy_weight

    @functools.cached_property
    def cider(self) -> CiderD:
        return CiderD(reference_words(self.data.references, self.captioner.tokenizer))

    @functools.cached_property
    def clip_numbers(self) -> dict[str, int]:
        return {clip: number for number, clip in enumerate(self.data.references)}

    def objective(self, batch: Batch) -> Terms:
        assert batch.captions is not None
        numbers = [self.clip_numbers[clip] for clip in batch.clips.ids]
        losses, rewards = [], []
        with without_dropout(self.captioner):
            memory = Memory(self.captioner.encode(batch.clips))
            for decoder in range(len(self.captioner.decoders)):
                loss, reward = self_critical_loss(self.captioner, decoder, memory, self.samples, self.cider, numbers)
                losses.append(loss)
                rewards.append(reward)
        terms = {"policy": torch.stack(losses).sum() / len(numbers), "reward": torch.stack(rewards).mean()}
        if not (self.cross_entropy_weight or self.masker):
            return {"loss": terms["policy"], **terms}

        memory, mask = self.encode(batch.clips, batch.captions)
        terms |= {"cross_entropy": self.cross_entropy(memory, batch.captions), **mask.terms}
        return {"loss": terms["policy"] + self.cross_entropy_weight * (terms["cross_entropy"] + mask.loss), **terms}


def self_critical_loss(
    captioner: Captioner, decoder: int, memory: Memory, samples: int, cider: CiderD, numbers: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """The loss, summed over the clips of `memory`, and the mean reward. `numbers` are their places in `cider`."""
    tokenizer = captioner.tokenizer
    sampled = sampling.sample([Member(captioner, decoder, memory.values[:, 0])], samples)
    clips = [place // samples for place in range(len(sampled))]
    scores = cider([tokenizer.generated_words(tokens) for tokens in sampled], [numbers[clip] for clip in clips])
    reward = torch.from_numpy(scores).float().view(-1, samples).to(memory.values.device, non_blocking=True)

    # A reward less the mean of the clip's other rewards, and divided by the number of samples.
    advantage = (reward - reward.mean(1, keepdim=True)).flatten() / (samples - 1)
    captions = captioner.pack(sampled, clips)
    (policy,) = captioner(memory, captions, [decoder])
    return policy_loss(policy, captions, advantage, captioner.forbidden, tokenizer.end), reward.mean()
