"""What a model's frame masks do on held-out clips."""

import torch
from torch import Tensor

from vidcap.core.batch import Batch
from vidcap.models.masking import Mask


def mask_accuracy(mask: Mask, described: Tensor) -> tuple[Tensor, Tensor]:
    """For each caption, the share of suppressed frames that it is not about, and that share by chance."""
    suppressed = (1 - mask.weights()).relu()
    right = (suppressed * ~described).sum(1) / suppressed.sum(1).clamp(min=1e-12)
    return right, (~described).float().mean(1)


@torch.no_grad()
def frame_weights(mask: Mask, batch: Batch) -> dict[str, list[float]]:
    """How each clip's frames are masked for its first caption: 0 is hidden, and 1 untouched."""
    assert batch.captions is not None
    rows = batch.captions.order.argsort()  # the captions in the order that the data gave them
    by_clip: dict[str, list[float]] = {}
    for clip, weights in zip(batch.captions.clip[rows].tolist(), mask.weights()[rows].tolist(), strict=True):
        by_clip.setdefault(batch.clips.ids[clip], [round(weight, 3) for weight in weights])
    return by_clip
