"""Pseudo-Label, a baseline of SC-SSL."""

from torch.nn import functional as F

from vidcap.core.batch import Clips
from vidcap.methods.base import Terms
from vidcap.methods.semi_supervised import SemiSupervised


class PseudoLabel(SemiSupervised):
    """Cross-entropy against the model's own greedy caption."""

    def unlabelled_objective(self, clips: Clips) -> Terms:
        captions = self.greedy_captions(clips)
        logits = self.captioner.logits(self.encode_views(clips), captions)[:, 0]
        loss = F.cross_entropy(logits, captions.targets, reduction="sum")
        return {"unlabelled": loss, "caption_length": self.mean_length(captions)}
