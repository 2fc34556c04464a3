"""Frozen copies of a network, and exponential moving averages of its weights."""

import copy
from typing import TypeVar

from torch.optim.swa_utils import get_ema_multi_avg_fn

from vidcap.models.captioner import Captioner

Network = TypeVar("Network", bound=Captioner)


def frozen_copy(network: Network) -> Network:
    """Pretrained weights, which never change, are shared with the original."""
    shared = {id(weight): weight for weight in network.pretrained_weights()}
    return copy.deepcopy(network, shared).eval().requires_grad_(False)


def update_average(average: Captioner, network: Captioner, decay: float, updates: int) -> None:
    """Early on the decay is lower, so that the initial weights are soon forgotten."""
    averaged, current = [], []
    for ours, theirs in zip(average.parameters(), network.parameters(), strict=True):
        if theirs.requires_grad:
            averaged.append(ours)
            current.append(theirs)
    move = get_ema_multi_avg_fn(min(decay, updates / (updates + 9)))
    move(averaged, current, updates)
