"""The cross-entropy of captions on the plain view."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from vidcap.losses.logits import LazyLogits, sum_over_chunks


def cross_entropy(decoders: Sequence[LazyLogits], targets: Tensor, label_smoothing: float = 0.0) -> Tensor:
    """Summed over tokens and decoders."""

    def of_chunk(logits: list[Tensor], tokens: slice) -> Tensor:
        losses = [
            F.cross_entropy(_plain(each), targets[tokens], reduction="sum", label_smoothing=label_smoothing)
            for each in logits
        ]
        return torch.stack(losses).sum(0, keepdim=True)

    return sum_over_chunks(of_chunk, decoders)[0]


def _plain(logits: Tensor) -> Tensor:
    return logits.squeeze(1) if logits.shape[1] == 1 else logits[:, 0]  # the gradient of an index is a copy
