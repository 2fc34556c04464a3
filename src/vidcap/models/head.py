"""From a decoder's states to logits."""

import torch
from torch import Tensor, nn

from vidcap.core.precision import widen


class Head(nn.Module):
    """`output(states)`, plus `gate(states) * evidence` in a grounded model."""

    def __init__(self, output: nn.Module, gate: nn.Module | None = None) -> None:
        super().__init__()
        self.output, self.gate = output, gate

    def forward(self, states: Tensor, evidence: Tensor | None = None) -> Tensor:
        """(..., W) states and (..., Y) evidence give (..., Y) logits, in float32 or better."""
        logits = widen(self.output(states))
        if self.gate is None or evidence is None:
            return logits
        return torch.addcmul(logits, widen(self.gate(states)), evidence)
