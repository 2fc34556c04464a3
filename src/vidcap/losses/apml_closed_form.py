"""The loss of `apml.py`, with its gradient in closed form.

The first argument of every KL is a target with no gradient. All terms of one decoder and view are then a
cross-entropy against one mixed target, whose gradient in the logits is `weight * softmax - mixed target`.
That takes one softmax for each decoder and view, however many terms there are.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from vidcap.losses.apml import Weights


def apml_loss(logits: Sequence[Tensor], targets: Tensor, weights: Weights) -> Tensor:
    """As `vidcap.losses.apml.apml_loss`. Only the loss has a gradient, and only one backward pass may ask for it."""
    return _ClosedForm.apply(targets, weights, *logits)


def _terms(log_p: Tensor, p: Tensor, shortfall: Tensor, targets: Tensor, weights: Weights) -> Tensor:
    """One decoder's share of the cross-entropy, mimicry and intrinsic terms."""
    plain, log_plain = p[:, 0], log_p[:, 0]
    cross_entropy = -log_plain.gather(1, targets[:, None]).sum()
    if weights.label_smoothing:
        cross_entropy = cross_entropy.lerp(-log_plain.mean(1).sum(), weights.label_smoothing)

    # Summed over decoders, `-log_p * shortfall` is the KL between every ordered pair of them.
    on_all_views = log_p.flatten() @ shortfall.flatten()
    on_plain = (log_plain * shortfall[:, 0]).sum()
    mimicry = -on_plain - weights.view * (on_all_views - on_plain)

    log_ratios = torch.sub(log_p.sum(1), log_plain, alpha=log_p.shape[1])  # augmented less plain, summed over views
    intrinsic = -weights.view * log_ratios.mul_(plain).sum()
    return torch.stack([cross_entropy, mimicry, intrinsic])


def _gradient(p: Tensor, shortfall: Tensor, targets: Tensor, weights: Weights, scale: Tensor) -> Tensor:
    """Of `scale` times the loss, in one decoder's logits. It overwrites `shortfall`."""
    tokens, _, vocabulary_size = p.shape
    plain, augmented = p[:, :1], p[:, 1:]
    on_plain, on_augmented = shortfall[:, :1], shortfall[:, 1:]

    on_augmented.mul_(-weights.mimicry * weights.view * scale)
    on_augmented.addcmul_(augmented, scale, value=weights.intrinsic * weights.view)
    on_augmented.addcmul_(plain, scale, value=-weights.intrinsic * weights.view)

    on_plain.mul_(-weights.mimicry * scale).addcmul_(plain, scale)
    on_plain.scatter_add_(2, targets[:, None, None], ((weights.label_smoothing - 1) * scale).expand(tokens, 1, 1))
    if weights.label_smoothing:
        on_plain.sub_(scale * weights.label_smoothing / vocabulary_size)
    return shortfall


class _ClosedForm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, targets: Tensor, weights: Weights, *logits: Tensor) -> Tensor:
        log_probs = [each.log_softmax(-1) for each in logits]  # (P, V, Y) for each decoder
        probs = [each.exp() for each in log_probs]
        total = sum(probs[1:], probs[0])
        # By how much a decoder falls short of its peers: the sum over them of `p_peer - p`.
        shortfalls = [torch.sub(total, p, alpha=len(probs)) for p in probs]
        ctx.decoders = list(zip(probs, shortfalls, strict=True))
        ctx.targets, ctx.weights = targets, weights

        terms = [_terms(*decoder, targets, weights) for decoder in zip(log_probs, probs, shortfalls, strict=True)]
        cross_entropy, mimicry, intrinsic = torch.stack(terms).sum(0)
        loss = cross_entropy + weights.mimicry * mimicry + weights.intrinsic * intrinsic
        return torch.stack([loss, cross_entropy, mimicry, intrinsic])

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [_gradient(p, shortfall, ctx.targets, ctx.weights, upstream[0][0]) for p, shortfall in ctx.decoders]
        del ctx.decoders
        return None, None, *gradients
