"""Joining what the processes of a DDP run have each computed."""

from typing import TypeVar

import torch

Share = TypeVar("Share")


def gather(share: Share) -> list[Share]:
    """Every process's share, by rank. All of them must call it."""
    shares = [share]
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        shares *= torch.distributed.get_world_size()
        torch.distributed.all_gather_object(shares, share)
    return shares
