"""Eq. 3 to 6 of "Augmented Partial Mutual Learning with Frame Masking for Video Captioning".

`model.closed_form=false` trains with this file. The default, `apml_closed_form.py`, is faster and tested against it.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F


@dataclass(frozen=True)
class Weights:
    mimicry: float  # lambda 1
    intrinsic: float  # lambda 2
    view: float = 1.0  # of each augmented view: K / k, when k of the K were drawn
    label_smoothing: float = 0.0


def kl(log_target: Tensor, log_p: Tensor) -> Tensor:
    """KL(target || p), summed over tokens and views. The target gets no gradient."""
    return F.kl_div(log_p, log_target.detach(), reduction="sum", log_target=True)


def apml_loss(logits: Sequence[Tensor], targets: Tensor, weights: Weights) -> Tensor:
    """The loss, then its three unweighted terms, from each decoder's (P, V, Y) logits. View 0 is the plain one."""
    plain = [each[:, :1].log_softmax(-1) for each in logits]
    augmented = [each[:, 1:].log_softmax(-1) for each in logits]
    cross_entropy = mimicry = intrinsic = logits[0].new_zeros(())

    for i in range(len(logits)):
        # Eq. 3: a decoder learns the caption from the plain view.
        cross_entropy = cross_entropy + F.cross_entropy(
            logits[i][:, 0], targets, reduction="sum", label_smoothing=weights.label_smoothing
        )
        # Eq. 5: on each augmented view, it imitates itself on the plain one.
        intrinsic = intrinsic + weights.view * kl(plain[i].expand_as(augmented[i]), augmented[i])

    for i, j in itertools.permutations(range(len(logits)), 2):
        # Eq. 4: decoder i imitates decoder j. Eq. 6: it does so on each augmented view too.
        mimicry = mimicry + kl(plain[j], plain[i]) + weights.view * kl(augmented[j], augmented[i])

    loss = cross_entropy + weights.mimicry * mimicry + weights.intrinsic * intrinsic
    return torch.stack([loss, cross_entropy, mimicry, intrinsic])
