"""The number type that losses and search work in."""

import torch
from torch import Tensor


def widen(values: Tensor) -> Tensor:
    """Half precision becomes float32, and double precision stays."""
    return values.to(torch.promote_types(values.dtype, torch.float32))
