"""A decoder's word scores, kept in factors so that vocabulary-sized work can be done a few tokens at a time."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

CPU_LOGITS = 3 << 20  # enough rows for an efficient matmul, few enough for the allocator to reuse
GPU_LOGITS = 64 << 20


@dataclass
class Evidence:
    """How well each word fits what a token's caption sees. It has no gradient."""

    scores: Tensor  # (rows, V, Y)
    row: Tensor  # (P,) each token's

    def __getitem__(self, tokens: slice) -> Tensor:
        return self.scores.index_select(0, self.row[tokens])


@dataclass
class WordScores:
    """`states @ weight.T + bias`, plus `gate * evidence` in a grounded model."""

    states: Tensor  # (P, V, W)
    weight: Tensor
    bias: Tensor
    gate: Tensor | None = None  # (P, V, 1)
    evidence: Evidence | None = None

    def __getitem__(self, tokens: slice) -> Tensor:
        """(tokens, V, Y) logits, in float32."""
        logits = F.linear(self.states[tokens], self.weight, self.bias).float()
        if self.gate is None or self.evidence is None:
            return logits
        return torch.addcmul(logits, self.gate[tokens].float(), self.evidence[tokens])

    def chunks(self) -> list[slice]:
        """Equal runs of the tokens, each with a bounded number of logits."""
        tokens, views = self.states.shape[:2]
        limit = CPU_LOGITS if self.states.device.type == "cpu" else GPU_LOGITS
        count = -(-tokens * views * len(self.bias) // limit)
        size = -(-tokens // count)
        return [slice(start, start + size) for start in range(0, tokens, size)]
