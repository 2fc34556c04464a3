"""The perplexity of held-out captions. On a small split it is far steadier than CIDEr."""

import math

import torch
from torch.nn import functional as F

from vidcap.core.batch import Batch
from vidcap.core.devices import gather
from vidcap.models.captioner import Captioner


class Perplexity:
    """Per token, the end token included, and over all decoders. `captions` limits it to each clip's first ones."""

    def __init__(self, captioner: Captioner, captions: int | None = None) -> None:
        self.captioner, self.captions = captioner, captions
        self.clips: dict[str, tuple[float, int]] = {}  # by clip, as processes may be given the same batch

    @torch.no_grad()
    def update(self, batch: Batch) -> None:
        sequences, owners = [], []
        for place, texts in enumerate(batch.references):
            for text in texts[: self.captions]:
                sequences.append(self.captioner.tokenizer.encode(text))
                owners.append(place)
        captions = self.captioner.pack(sequences, owners)
        clip = captions.clip[captions.row]  # each token's
        totals = torch.zeros(len(batch.references), device=clip.device)
        for logits in self.captioner(batch.clips, captions):
            for chunk in logits.chunks():
                surprise = F.cross_entropy(logits.compute(chunk)[:, 0], captions.targets[chunk], reduction="none")
                totals.index_add_(0, clip[chunk], surprise.to(totals.dtype))
        tokens = clip.bincount(minlength=len(totals)) * len(self.captioner.decoders)
        for name, total, count in zip(batch.clips.ids, totals.tolist(), tokens.tolist(), strict=True):
            self.clips[name] = total, count

    def compute(self) -> float:
        clips = {name: pair for share in gather(self.clips) for name, pair in share.items()}
        totals, tokens = zip(*clips.values(), strict=True)
        return float(torch.tensor(math.fsum(totals) / sum(tokens)).exp())
