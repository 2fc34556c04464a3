"""The perplexity of held-out captions. On a small split it is far steadier than CIDEr."""

import math

import torch
from torch.nn import functional as F

from vidcap.core.batch import Batch, Captions
from vidcap.models.captioner import Captioner
from vidcap.models.decoder import Memory


class Perplexity:
    """Per token, the end token included, and over all decoders."""

    def __init__(self, captioner: Captioner) -> None:
        self.captioner = captioner
        self.clips: dict[str, tuple[float, int]] = {}  # by clip, as processes may be given the same batch

    def update(self, batch: Batch) -> None:
        captioner, memory = self.captioner, Memory(self.captioner.encode(batch.clips))
        sequences = [captioner.vocabulary.encode(text) for texts in batch.references for text in texts]
        owners = [clip for clip, texts in enumerate(batch.references) for _ in texts]
        captions = Captions.pack(sequences, owners).to(memory.values.device)
        clip, totals = captions.clip[captions.row], torch.zeros(len(batch.references), device=memory.values.device)
        for scores in captioner.word_scores(memory, captions):
            for chunk in scores.chunks():
                surprise = F.cross_entropy(scores[chunk][:, 0], captions.targets[chunk], reduction="none")
                totals.index_add_(0, clip[chunk], surprise)
        tokens = clip.bincount(minlength=len(totals)) * len(captioner.decoders)
        self.clips.update(zip(batch.clips.ids, zip(totals.tolist(), tokens.tolist(), strict=True), strict=True))

    def compute(self) -> float:
        shares = [self.clips]
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            shares *= torch.distributed.get_world_size()
            torch.distributed.all_gather_object(shares, self.clips)
        totals, tokens = zip(*{clip: pair for share in shares for clip, pair in share.items()}.values(), strict=True)
        return float(torch.tensor(math.fsum(totals) / sum(tokens)).exp())
