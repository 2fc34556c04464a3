"""How well captions match their clips' frames.

It follows "CLIPScore: A Reference-free Evaluation Metric for Image Captioning".
It is on torchmetrics' scale, but takes any image-text model, and keeps the frames' features in the store.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from vidcap.core.clip import Clip
from vidcap.core.progress import progress
from vidcap.errors import require, some
from vidcap.features.feature_set import FeatureSet, Worker
from vidcap.features.texts import TextEncoder, check_reads_text

FRAMES = 3


@torch.no_grad()
def clip_score(
    model: str, systems: Sequence[Sequence[str]], clips: Sequence[Clip], device: torch.device
) -> NDArray[np.float64]:
    """(systems, clips): 100 times the mean cosine of a caption with its clip's frames, or 0 if that is negative."""
    check_reads_text(model, "CLIPScore")
    frames = _frames(model, clips, device)

    texts = sorted({text for captions in systems for text in captions})
    encoder = TextEncoder(model, device)
    embedded: dict[str, Tensor] = {}
    for batch in progress(encoder.batches(texts), "CLIPScore", "batch"):
        chosen = [texts[index] for index in batch]
        embedded |= zip(chosen, encoder(chosen).cpu(), strict=True)

    captions = torch.stack([torch.stack([embedded[text] for text in each]) for each in systems])  # (systems, clips, D)
    return 100 * (captions * frames).sum(-1).clamp(min=0).double().numpy()


def _frames(model: str, clips: Sequence[Clip], device: torch.device) -> Tensor:
    """(clips, D): the mean of each clip's unit vectors."""
    source = {"type": "image", "model": model, "precision": "auto"}
    features = FeatureSet({"frames": source}, FRAMES, clips, [0] * len(clips), Path.cwd(), len(clips))
    if not features.problems:
        features.fill(Worker(device))
    problems = [f"{clips[index].id} ({cause})" for index, cause in features.problems.items()]
    require(not problems, f"CLIPScore needs every clip's video: {some(problems)}; name their folder with --videos")
    values = features.read(np.arange(len(clips)), np.zeros((len(clips), 1), np.int64))["frames"]
    return F.normalize(values[:, 0].float(), dim=-1).mean(1)
