"""APML's Eq. 3 to 6, with the gradient in closed form.

The first argument of every KL is a target with no gradient. All terms of one decoder and view are then a
cross-entropy against one mixed target, whose gradient in the logits is `weight * softmax - mixed target`.
So the output layers run forward and backward a few tokens at a time, and autograd never holds a tensor of
the vocabulary's size.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from vidcap.losses.word_scores import WordScores


@dataclass(frozen=True)
class Weights:
    mimicry: float  # lambda 1
    intrinsic: float  # lambda 2
    view: float = 1.0  # of each augmented view
    label_smoothing: float = 0.0


def apml_loss(scores: Sequence[WordScores], targets: Tensor, weights: Weights) -> tuple[Tensor, Tensor]:
    """The loss, summed over tokens, views and decoders; and its unweighted cross-entropy, mimicry and intrinsic terms.

    `scores` are each decoder's, with the plain view first.
    """
    return _Loss.apply(scores, targets, weights, *(factor for each in scores for factor in _factors(each)))


def _factors(scores: WordScores) -> list[Tensor]:
    """Those that have gradients."""
    return [scores.states, scores.weight, scores.bias, *([] if scores.gate is None else [scores.gate])]


def _terms_and_gradients(log_probs: list[Tensor], targets: Tensor, weights: Weights) -> tuple[Tensor, list[Tensor]]:
    """From each decoder's (tokens, V, Y) log-probabilities."""
    decoders, (_, views, words) = len(log_probs), log_probs[0].shape
    probs = [each.exp() for each in log_probs]
    total = sum(probs[1:], probs[0])
    terms, gradients, smoothing = log_probs[0].new_zeros(3), [], weights.label_smoothing
    for log_p, p in zip(log_probs, probs, strict=True):
        plain, log_plain = p[:, 0], log_p[:, 0]
        terms[0] -= (1 - smoothing) * log_plain.gather(1, targets[:, None]).sum() + smoothing * log_plain.mean(1).sum()
        # Summed over decoders, `log_p * -shortfall` is the KL between every ordered pair of them.
        shortfall = torch.sub(total, p, alpha=decoders)
        everywhere, on_plain = log_p.flatten() @ shortfall.flatten(), (log_plain * shortfall[:, 0]).sum()
        terms[1] -= on_plain + weights.view * (everywhere - on_plain)
        terms[2] += weights.view * (plain * ((views - 1) * log_plain - log_p[:, 1:].sum(1))).sum()

        gradient = shortfall.mul_(-weights.mimicry * weights.view)
        gradient[:, 1:].add_(p[:, 1:], alpha=weights.intrinsic * weights.view)
        gradient[:, 1:].sub_(plain[:, None], alpha=weights.intrinsic * weights.view)
        gradient[:, 0].div_(weights.view).add_(plain).sub_(smoothing / words)
        gradient[:, 0].scatter_add_(1, targets[:, None], p.new_full((len(p), 1), smoothing - 1))
        gradients.append(gradient)
    return terms, gradients


class _Loss(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, scores: Sequence[WordScores], targets: Tensor, weights: Weights, *_: Tensor
    ) -> tuple[Tensor, Tensor]:
        gradients = [[factor.new_zeros(factor.shape) for factor in _factors(each)] for each in scores]
        terms = torch.zeros(3, device=targets.device)
        for chunk in scores[0].chunks():
            log_probs = [each[chunk].log_softmax(-1) for each in scores]
            with torch.autocast(targets.device.type, enabled=False):
                chunk_terms, of_logits = _terms_and_gradients(log_probs, targets[chunk], weights)
            terms += chunk_terms
            for each, gradient, (of_states, of_weight, of_bias, *of_gate) in zip(
                scores, of_logits, gradients, strict=True
            ):
                of_states[chunk] = gradient @ each.weight
                of_weight.add_(gradient.flatten(0, 1).T @ each.states[chunk].flatten(0, 1))
                of_bias.add_(gradient.flatten(0, 1).sum(0))
                if each.evidence is not None:
                    of_gate[0][chunk] = gradient.mul_(each.evidence[chunk]).sum(-1, keepdim=True)
        ctx.save_for_backward(*(gradient for each in gradients for gradient in each))
        ctx.mark_non_differentiable(terms)
        return terms[0] + weights.mimicry * terms[1] + weights.intrinsic * terms[2], terms

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, None, *(gradient * upstream[0] for gradient in ctx.saved_tensors)
