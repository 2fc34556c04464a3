"""Logits that are computed a few tokens at a time, so that no tensor holds the vocabulary for every token."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

CPU_LOGITS = 3 << 20  # enough rows for an efficient matmul, few enough for the allocator to reuse
GPU_LOGITS = 64 << 20
LEAST_ROWS = 256  # with a language model's vocabulary, fewer would spend their time reading the head's weights

ALL = slice(None)


@dataclass
class Evidence:
    """How well each word fits what a token's caption sees. It has no gradient."""

    scores: Tensor  # (rows, V, Y)
    row: Tensor  # (P,) each token's

    def of(self, tokens: slice) -> Tensor:
        return self.scores.index_select(0, self.row[tokens])


@dataclass
class LazyLogits:
    """A decoder's states, with the head that will turn them into logits."""

    head: nn.Module
    vocabulary_size: int
    states: Tensor  # (P, V, W)
    evidence: Evidence | None = None

    def compute(self, tokens: slice = ALL) -> Tensor:
        """(tokens, V, Y)"""
        return self.of_states(self.states[tokens], tokens)

    def of_states(self, states: Tensor, tokens: slice) -> Tensor:
        return self.head(states, self.evidence.of(tokens) if self.evidence else None)

    def chunks(self) -> list[slice]:
        """Equal runs of the tokens, each with a bounded number of logits."""
        tokens, views = self.states.shape[:2]
        limit = CPU_LOGITS if self.states.device.type == "cpu" else GPU_LOGITS
        limit = max(limit, LEAST_ROWS * self.vocabulary_size)
        count = -(-tokens * views * self.vocabulary_size // limit)
        size = -(-tokens // count)
        return [slice(start, start + size) for start in range(0, tokens, size)]


ChunkLoss = Callable[[list[Tensor], slice], Tensor]


def sum_over_chunks(loss: ChunkLoss, decoders: Sequence[LazyLogits]) -> Tensor:
    """The sum of `loss(each decoder's logits, tokens)` over all tokens.

    `loss` returns a vector: the loss, and then any terms to log, which get no gradient. Each chunk is taken forward
    and backward through the heads at once, so autograd keeps nothing of the vocabulary's size.
    """
    states = [decoder.states for decoder in decoders]
    weights = [weight for decoder in decoders for weight in decoder.head.parameters() if weight.requires_grad]
    if not (torch.is_grad_enabled() and any(each.requires_grad for each in (*states, *weights))):
        totals = [loss([decoder.compute(tokens) for decoder in decoders], tokens) for tokens in decoders[0].chunks()]
        return torch.stack(totals).sum(0)
    return _SumOverChunks.apply(loss, decoders, *states, *weights)


class _SumOverChunks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, loss: ChunkLoss, decoders: Sequence[LazyLogits], *inputs: Tensor) -> Tensor:
        count = len(decoders)
        weights = inputs[count:]
        totals, state_gradients = [], []
        weight_gradients: list[Tensor] = []
        for tokens in decoders[0].chunks():
            states = [decoder.states[tokens].detach().requires_grad_() for decoder in decoders]
            with torch.enable_grad():
                states = [each.view_as(each) for each in states]  # FlopCounterMode's hooks cannot take leaves
                logits = [decoder.of_states(each, tokens) for decoder, each in zip(decoders, states, strict=True)]
                with torch.autocast(states[0].device.type, enabled=False):
                    terms = loss(logits, tokens)
                    gradients = torch.autograd.grad(terms[0], [*states, *weights])
            totals.append(terms.detach())
            state_gradients.append(gradients[:count])
            if weight_gradients:
                for total, gradient in zip(weight_gradients, gradients[count:], strict=True):
                    total.add_(gradient)
            else:
                weight_gradients = list(gradients[count:])
        ctx.save_for_backward(*map(torch.cat, zip(*state_gradients, strict=True)), *weight_gradients)
        return torch.stack(totals).sum(0)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(gradient * upstream[0][0] for gradient in ctx.saved_tensors)
