"""The policy-gradient loss of SC-SSL and SCST."""

import torch
from torch import Tensor
from torch.nn import functional as F

from vidcap.core.batch import Captions
from vidcap.text.vocabulary import END, UNKNOWN


def policy_loss(logits: Tensor, captions: Captions, rewards: Tensor) -> Tensor:
    """The sum of -reward * log p(caption), from (P, Y) logits, which it overwrites, and (B,) rewards.

    p is the distribution that search samples from, with no unknown word and no empty caption. With the
    model's own in its place, the gradient would be biased.
    """
    with torch.no_grad():  # a forbidden word's probability is 0, and so is its gradient
        logits[:, UNKNOWN] = -torch.inf
        logits[: len(captions), END] = -torch.inf
    return (captions.spread(rewards.detach()) * F.cross_entropy(logits, captions.targets, reduction="none")).sum()
