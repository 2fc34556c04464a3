"""The equations of "Semi-Supervised Learning for Video Captioning". Its policy gradient is in `cross_entropy.py`."""

from torch import Tensor

from vidcap.losses.chunked import Terms


def consistency_distance(logits: Tensor) -> Tensor:
    """Eq. 2: (P,) KL from the plain view to an augmented one, averaged over those, for (P, V, Y) logits."""
    log_probs = logits.log_softmax(-1)
    plain, augmented = log_probs[:, 0], log_probs[:, 1:]
    return (plain.exp() * (plain - augmented.mean(1))).sum(-1)


def temporal_weights(position: Tensor, max_words: int) -> Tensor:
    """Eq. 10: T / t, for positions that count from 0."""
    return max_words / (position + 1)


def annealed_cross_entropy(logits: Tensor, targets: Tensor, progress: float, label_smoothing: float = 0.0) -> Terms:
    """Eq. 12 and 13: the sum over the tokens that the model is not yet sure of, and how many they are."""
    chance = 1 / logits.shape[-1]
    threshold = progress * (1 - chance) + chance
    log_probs = logits.log_softmax(-1)
    surprise = -log_probs.gather(1, targets[:, None])[:, 0]
    kept = (-surprise).exp() < threshold
    if label_smoothing:
        surprise = (1 - label_smoothing) * surprise - label_smoothing * log_probs.mean(1)
    return {"loss": (surprise * kept).sum(), "kept": kept.float().sum()}
