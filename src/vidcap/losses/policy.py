"""The policy-gradient loss of SC-SSL and SCST."""

import torch
from torch import Tensor
from torch.nn import functional as F

from vidcap.core.batch import Captions
from vidcap.losses.logits import LazyLogits, sum_over_chunks


def policy_loss(policy: LazyLogits, captions: Captions, rewards: Tensor, forbidden: Tensor, end: int) -> Tensor:
    """The sum of -reward * log p(caption), from logits of one view and (B,) rewards.

    p is the distribution that search samples from, with no `forbidden` token and no empty caption. With the
    model's own in its place, the gradient would be biased.
    """
    token_rewards = captions.spread(rewards.detach())

    def of_chunk(each: list[Tensor], tokens: slice) -> Tensor:
        logits = each[0].squeeze(1)
        with torch.no_grad():  # a forbidden token's probability is 0, and so is its gradient
            logits.index_fill_(1, forbidden, -torch.inf)
            logits[:, end].masked_fill_(captions.position[tokens] == 0, -torch.inf)
        surprise = F.cross_entropy(logits, captions.targets[tokens], reduction="none")
        return (token_rewards[tokens] * surprise).sum(0, keepdim=True)

    return sum_over_chunks(of_chunk, [policy])[0]
