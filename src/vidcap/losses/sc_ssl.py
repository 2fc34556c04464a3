"""The pieces of SC-SSL's Algorithm 1."""

import torch
from torch import Tensor

from vidcap.core.batch import Captions
from vidcap.losses.logits import LazyLogits


@torch.no_grad()
def consistency_distance(logits: LazyLogits) -> Tensor:
    """Eq. 2 for each token: KL from the plain view to an augmented one, averaged over those. (P,)"""
    distances = []
    for tokens in logits.chunks():
        log_probs = logits.compute(tokens).log_softmax(-1)
        plain, augmented = log_probs[:, 0], log_probs[:, 1:]
        distances.append((plain.exp() * (plain - augmented.mean(1))).sum(-1))
    return torch.cat(distances)


def temporal_weights(captions: Captions, max_words: int) -> Tensor:
    """T / t for each token (Eq. 10)."""
    return max_words / (captions.position + 1)


def annealed_cross_entropy(
    logits: Tensor, targets: Tensor, progress: float, label_smoothing: float = 0.0
) -> tuple[Tensor, Tensor]:
    """Eq. 12 and 13: the sum over tokens that the model is not yet sure of, and their share of all."""
    chance = 1 / logits.shape[-1]
    threshold = progress * (1 - chance) + chance
    log_probs = logits.log_softmax(-1)
    surprise = -log_probs.gather(1, targets[:, None])[:, 0]
    kept = (-surprise).exp() < threshold
    if label_smoothing:
        surprise = (1 - label_smoothing) * surprise - label_smoothing * log_probs.mean(1)
    return (surprise * kept).sum(), kept.float().mean()
